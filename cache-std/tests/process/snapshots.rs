//! A snapshot takes memory for a block, however large the cache.

use std::io::{self, Read};

use cache_std::{Cache, SnapshotOptions};

use crate::allocator::turnover;

fn filled(keys: u64) -> Cache<u64, u64> {
    let cache = Cache::new(keys);
    (0..keys).for_each(|key| _ = cache.insert(key, key));
    cache
}

#[test]
fn ten_times_the_entries_are_saved_in_the_same_memory() {
    let [few, many] = [2000, 20_000]
        .map(filled)
        .map(|cache| turnover(|| _ = cache.save_to(io::sink(), &SnapshotOptions::new()).unwrap()));
    assert!(many < 2 * few && many < 200 << 10, "{few} and {many} bytes");
}

#[test]
fn a_restore_stores_each_block_before_it_reads_the_next() {
    /// Checks that the entries read so far are in the cache, but for two blocks.
    struct Watching<'a>(&'a [u8], usize, &'a Cache<u64, u64>);

    impl Read for Watching<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let read = 10_000 * (self.1 - self.0.len()) / self.1;
            assert!(self.2.len() + 2048 > read, "{} of {read}", self.2.len());
            self.0.read(buffer)
        }
    }

    let (mut bytes, new, options) = (Vec::new(), Cache::new(10_000), SnapshotOptions::new());
    filled(10_000).save_to(&mut bytes, &options).unwrap();
    let report = new.restore_from(Watching(&bytes, bytes.len(), &new), &options).unwrap();
    assert_eq!(report.restored, 10_000);
}
