//! The bytes of a snapshot: those of version 1, and faulty ones.

use cache_std::{BytesCache, Lifetime};
use test_support::SECOND;

use super::*;

/// Every later release must read these, so they are never written again.
const TYPED: &[u8] = include_bytes!("typed-v1.snapshot");
const BYTES: &[u8] = include_bytes!("bytes-v1.snapshot");

/// The contents of a snapshot's frames.
fn frames(bytes: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut frames) = (&bytes[12..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let (contents, after) = after[4..].split_at(u64::from_le_bytes(*length) as usize);
        frames.push(contents.to_vec());
        rest = &after[4..];
    }
    frames
}

/// A snapshot with right checksums, of frames that each state a length.
fn sealed<'a>(frames: impl IntoIterator<Item = (u64, &'a [u8])>) -> Vec<u8> {
    let (mut bytes, mut checksum) = (TYPED[..12].to_vec(), crc32fast::Hasher::new());
    checksum.update(&bytes);
    for (length, contents) in frames {
        for part in [&length.to_le_bytes(), contents] {
            checksum.update(part);
            bytes.extend([part, &checksum.clone().finalize().to_le_bytes()].concat());
        }
    }
    bytes
}

/// One with right checksums and this block.
fn with_block(block: &[u8]) -> Vec<u8> {
    let header = &frames(&save(&empty(0)))[0];
    sealed([header, block, &[]].map(|contents| (contents.len() as u64, contents)))
}

#[track_caller]
fn fault(bytes: &[u8]) -> String {
    let new = empty(5000);
    let error = new.restore_from(bytes, &at_once()).unwrap_err();
    assert!(new.iter().all(|(key, value)| key == value) && new.__validate() == 0);
    error.to_string()
}

/// A cache whose entries have every optional part, ten seconds after they were written.
fn typed_fixture() -> Numbers {
    let clock = ManualClock::new();
    let builder = seeded(1).clock(clock.clone()).max_weight(1000, |_, value| *value);
    let builder = builder.cost_by_load_time().tags(|key, _| [format!("rule:{key}")]).xfetch();
    let cache =
        builder.expire_after_write(100 * SECOND).expire_after_access(500 * SECOND).build().unwrap();
    cache.get_or_insert_with(&1, || (clock.advance(2 * SECOND), 10).1);
    cache.insert_tagged_for(2, 20, 1000 * SECOND, ["given"]);
    cache.insert_for(3, 300, Lifetime::new().refresh_after(50 * SECOND));
    cache.pin(&3);
    clock.advance(10 * SECOND);
    cache
}

#[test]
fn the_typed_fixture_is_read_in_full() {
    let new = seeded(2).max_weight(1000, |_, value| *value).cost_by_load_time();
    let new =
        new.expire_after_write(100 * SECOND).expire_after_access(500 * SECOND).build().unwrap();
    assert_eq!(counts(restore(&new, TYPED, after(5 * SECOND).version(7))), [3, 0, 0, 0]);
    assert_eq!(contents(&new), [(1, 10), (2, 20), (3, 300)]);
    let infos = [1, 2, 3].map(|key| new.entry_info(&key).unwrap());
    assert_eq!(infos.map(|it| it.expires_in.unwrap().as_secs()), [85, 485, 85]);
    assert_eq!(
        (infos.map(|it| it.pinned), infos[0].cost),
        ([false, false, true], Some(2_000_000_000))
    );
    assert_eq!(new.get_or_insert_with(&3, || 33), 33);
    assert_eq!(["rule:1", "given"].map(|tag| new.invalidate_tag(tag)), [1, 1]);
}

#[test]
fn the_same_cache_is_still_written_at_the_fixtures_size() {
    let mut bytes = Vec::new();
    typed_fixture().save_to(&mut bytes, &at_once().version(7)).unwrap();
    // The order of the entries follows their hashes, and their worth follows the policy.
    assert_eq!((&bytes[..12], frames(&bytes)[1].len()), (&TYPED[..12], frames(TYPED)[1].len()));
    assert_eq!(frames(&bytes)[0][..41], frames(TYPED)[0][..41]);
}

#[test]
fn the_fixture_of_bytes_is_read() {
    let new = BytesCache::new(1 << 20).unwrap();
    assert_eq!(new.restore_from(BYTES, &at_once()).unwrap().restored, 1);
    assert_eq!(new.get(b"key"), Some(b"\0\r\n\xff".to_vec()));
}

#[test]
fn a_snapshot_that_is_cut_anywhere_is_truncated() {
    let bytes = save(&filled(3));
    (0..bytes.len()).for_each(|end| assert_eq!(fault(&bytes[..end]), "the snapshot is truncated"));
}

#[test]
fn a_change_to_any_byte_is_noticed() {
    let bytes = save(&filled(3));
    for index in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[index] ^= 1 << (index % 8);
        let expected = match index {
            0..8 => "not a snapshot",
            8 => "format version is zero",
            9..12 => "newer than this library's 1",
            _ => "damaged: the checksum",
        };
        assert!(fault(&changed).contains(expected), "{index}: {}", fault(&changed));
    }
}

#[test]
fn other_files_are_foreign() {
    let as_text = String::from_utf8_lossy(TYPED).replace("\r\n", "\n");
    for bytes in [&b"{}"[..], b"REDIS0011", &[0; 4096], as_text.as_bytes()] {
        assert_eq!(fault(bytes), "this is not a snapshot of a cache");
    }
}

#[test]
fn a_block_cannot_go_missing() {
    let bytes = save(&filled(2000));
    let [header, first] = [0, 1].map(|index| frames(&bytes)[index].len() + 16);
    let without = [&bytes[..12 + header], &bytes[12 + header + first..]].concat();
    assert!(fault(&without).contains("damaged"));
}

#[test]
fn no_length_is_believed_even_with_a_right_checksum() {
    const HUGE: [u8; 9] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    let entry = [0, 1, 0, 0, 1, 1, 5, 1, 5];
    assert_eq!(counts(restore(&empty(5), &with_block(&entry), at_once())), [1, 0, 0, 0]);

    assert_eq!(fault(&sealed([(1 << 60, &[0; 100][..])])), "the snapshot is truncated");
    for (block, expected) in [
        ([&entry[..5], &HUGE].concat(), "runs past the end"),
        ([&[2], &entry[1..5], &HUGE].concat(), "runs past the end"),
        ([&entry[..4], &[0xff; 11]].concat(), "number is too long"),
        ([&[8], &entry[1..]].concat(), "not that of its write"),
        (entry.repeat(1025), "too many entries"),
        ([&entry[..7], &[5, 0xdd, 0xff, 0xff, 0xff, 0xff]].concat(), "ends too early"),
        ([&entry[..7], &[2, 5, 5]].concat(), "bytes after its end"),
        ([&entry[..7], &[0x80, 0x80, 0x08], &[0x91; 1 << 17]].concat(), "nests more than 256 deep"),
    ] {
        assert!(fault(&with_block(&block)).contains(expected), "{}", fault(&with_block(&block)));
    }
}
