//! Gives the reader a real snapshot that has been edited.
//!
//! Edits inside the frames get right checksums, so they reach the parser, the decoder and the engine.
//! Whatever they say, a restore must not panic or break the cache, and what it stored must survive
//! another save. Edits of the finished bytes stand for damage, and must never give a wrong value.
//! `scripts/fuzz` caps the memory, which finds any length that is believed.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use arbitrary::Arbitrary;
use cache_std::{Cache, DefaultHashBuilder, Lifetime, ManualClock, SnapshotOptions};

/// The signature and the format's version.
const PREAMBLE: usize = 12;
const KEYS: u8 = 6;
const TTL: Duration = Duration::from_secs(100);

/// It has each kind of length that MessagePack has, and needs no derive macro.
type Value = (String, Vec<Result<Option<i64>, BTreeMap<u8, f32>>>);

#[derive(Arbitrary, Debug)]
pub struct Input {
    settings: Settings,
    uptime_seconds: u8,
    downtime_seconds: u8,
    /// Each with its frame: the header, or the block.
    contents: Vec<(bool, Edit)>,
    /// A frame, and the length that it claims.
    false_length: Option<(u8, u64)>,
    damage: Option<Edit>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Settings {
    capacity: u8,
    weighs: bool,
    by_recency: bool,
    expires: bool,
    keeps_stale: bool,
}

#[derive(Arbitrary, Debug)]
enum Edit {
    Set(u16, u8),
    Splice {
        at: u16,
        remove: u8,
        insert: Vec<u8>,
    },
    /// Makes the number there nearly as large as any can be.
    Widen(u16),
    Cut(u16),
}

impl Edit {
    fn apply(&self, bytes: &mut Vec<u8>) {
        let (at, remove, insert) = match self {
            Self::Set(at, byte) => (at, 1, std::slice::from_ref(byte)),
            Self::Splice { at, remove, insert } => (at, usize::from(*remove), &insert[..]),
            Self::Widen(at) => (at, 0, &[0xff; 8][..]),
            Self::Cut(at) => (at, bytes.len(), &[][..]),
        };
        let start = usize::from(*at) % (bytes.len() + 1);
        bytes.splice(start..bytes.len().min(start + remove), insert.iter().copied());
    }
}

fn value(key: u8) -> Value {
    ("v".repeat(key.into()), vec![Ok(Some(-1 << key)), Err([(key, 0.5)].into())])
}

fn options(downtime_seconds: u8) -> SnapshotOptions {
    SnapshotOptions::new().system_time(UNIX_EPOCH + Duration::from_secs(downtime_seconds.into()))
}

fn build(settings: Settings, clock: &ManualClock) -> Cache<u8, Value> {
    let capacity = settings.capacity.into();
    let mut builder =
        Cache::builder().hasher(DefaultHashBuilder::with_seed(1)).clock(clock.clone());
    builder = match settings.weighs {
        true => builder.max_weight(capacity, |_, value: &Value| value.0.len() as u64),
        false => builder.max_entries(capacity),
    };
    builder =
        if settings.by_recency { builder.evict_by_recency() } else { builder.cost_by_load_time() };
    if settings.expires {
        builder = builder.expire_after_write(TTL).expire_after_access(2 * TTL).xfetch();
    }
    if settings.keeps_stale {
        builder = builder.stale_if_error(TTL).refresh_after_write(TTL / 2);
    }
    builder.build().unwrap()
}

/// A snapshot whose entries have every optional part between them.
static ORIGINAL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let settings = Settings {
        capacity: 100,
        weighs: true,
        by_recency: false,
        expires: true,
        keeps_stale: true,
    };
    let (clock, mut bytes) = (ManualClock::new(), Vec::new());
    let cache = build(settings, &clock);
    for key in 0..KEYS {
        let lifetime = Lifetime::new().expire_after(TTL * u32::from(key) / 3);
        cache.insert_tagged_for(key, value(key), lifetime, (0..key % 3).map(|tag| tag.to_string()));
    }
    cache.insert(0, value(0));
    cache.pin(&2);
    clock.advance(TTL / 2);
    cache.save_to(&mut bytes, &options(0)).unwrap();
    bytes
});

fn frames(snapshot: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut frames) = (&snapshot[PREAMBLE..], Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let (contents, after) = after[4..].split_at(u64::from_le_bytes(*length) as usize);
        frames.push(contents.to_vec());
        rest = &after[4..];
    }
    frames
}

fn seal(frames: &[Vec<u8>], false_length: Option<(u8, u64)>) -> Vec<u8> {
    let (mut bytes, mut checksum) = (ORIGINAL[..PREAMBLE].to_vec(), crc32fast::Hasher::new());
    checksum.update(&bytes);
    for (index, contents) in (0..).zip(frames) {
        let claimed = false_length.filter(|&(frame, _)| frame == index).map(|(_, length)| length);
        for part in [&claimed.unwrap_or(contents.len() as u64).to_le_bytes(), &contents[..]] {
            checksum.update(part);
            bytes.extend([part, &checksum.clone().finalize().to_le_bytes()].concat());
        }
    }
    bytes
}

pub fn run(input: Input) {
    let mut frames = frames(&ORIGINAL);
    input.contents.iter().for_each(|(block, edit)| edit.apply(&mut frames[usize::from(*block)]));
    let mut bytes = seal(&frames, input.false_length);
    let is_forged = bytes != *ORIGINAL;
    input.damage.iter().for_each(|edit| edit.apply(&mut bytes));

    let clock = ManualClock::new();
    clock.advance(Duration::from_secs(input.uptime_seconds.into()));
    let (cache, options) = (build(input.settings, &clock), options(input.downtime_seconds));
    let restored = cache.restore_from(&bytes[..], &options);
    cache.__validate();
    if !is_forged {
        assert_eq!(restored.is_ok(), bytes.starts_with(&ORIGINAL), "{restored:?}");
        assert!(cache.iter().all(|(key, found)| key < KEYS && found == value(key)));
    }

    let (mut again, copy) = (Vec::new(), build(input.settings, &clock));
    let saved = cache.save_to(&mut again, &options).unwrap().saved;
    let report = copy.restore_from(&again[..], &options).unwrap();
    // A stale value that expired before the clock's origin does not survive a second restart.
    assert_eq!(report.restored + report.expired, saved);
    assert_eq!(copy.iter().count(), cache.iter().count());

    // Every time and standing that was read must also be safe to use.
    for key in 0..KEYS {
        cache.get(&key);
        cache.insert(key + 100, value(key));
        clock.advance(TTL / 2);
    }
    cache.run_maintenance();
    cache.__validate();
}
