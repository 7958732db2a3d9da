//! Reads an access trace: one request a line, which is all key or has [fields](super::fields).
//!
//! Keys are compared as bytes, so that text in a legacy encoding keeps its keys apart.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::fields::{Fields, Picked, Picker};
use super::{input, rows};

/// The path that stands for standard input.
pub const STDIN: &str = "-";

const REPLACEMENT_CHARACTER: &[u8] = "\u{fffd}".as_bytes();

/// At least one request, with keys numbered from zero in order of first use.
#[derive(Debug)]
pub struct Trace {
    requests: Vec<u32>,
    distinct_keys: usize,
    /// Each has one number a request, or none at all.
    weights: Vec<f64>,
    costs: Vec<f64>,
}

/// The weight and the cost are one in a trace that has none.
#[derive(Clone, Copy)]
pub struct Request {
    pub key: u32,
    pub weight: u64,
    pub cost: f64,
}

/// The sums over some requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub requests: u64,
    pub weight: f64,
    pub cost: f64,
}

impl Trace {
    pub fn open(path: &Path, fields: &Fields) -> Result<Self> {
        if path == STDIN {
            return Self::read(io::stdin().lock(), fields).context("cannot read standard input");
        }
        File::open(path)
            .map_err(anyhow::Error::from)
            .and_then(|file| Self::read(file, fields))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn read(input: impl Read, fields: &Fields) -> Result<Self> {
        let mut numbers = HashMap::<Box<[u8]>, u32>::new();
        let (mut requests, mut weights, mut costs) = (Vec::new(), Vec::new(), Vec::new());
        let mut add = |Picked { key, weight, cost }: Picked| {
            requests.push(match numbers.get(key) {
                Some(&number) => number,
                None => {
                    check_key(key)?;
                    let number = u32::try_from(numbers.len()).context("too many keys")?;
                    numbers.insert(key.into(), number);
                    number
                }
            });
            weights.extend(fields.weight.as_ref().map(|_| weight));
            costs.extend(fields.cost.as_ref().map(|_| cost));
            Ok(())
        };
        let text = input::text(input)?;
        if fields.key.is_empty() {
            rows::lines(text, |key| add(Picked { key, weight: None, cost: None }))?;
        } else {
            let mut picker = Picker::new(fields)?;
            rows::rows(text, fields.separator, |row| picker.take(row, &mut add))?;
            picker.finish(&mut add)?;
        }
        ensure!(!requests.is_empty(), "the trace is empty: expected one request a line");
        let distinct_keys = numbers.len();
        let [weights, costs] = [weights, costs].map(|it| fill_gaps(it, &requests, distinct_keys));
        Ok(Self { requests, distinct_keys, weights, costs })
    }

    /// The key of each request.
    pub fn requests(&self) -> &[u32] {
        &self.requests
    }

    pub fn distinct_keys(&self) -> usize {
        self.distinct_keys
    }

    pub fn has_weights(&self) -> bool {
        !self.weights.is_empty()
    }

    pub fn has_costs(&self) -> bool {
        !self.costs.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Request> {
        self.requests.iter().enumerate().map(|(now, &key)| Request {
            key,
            weight: self.weights.get(now).map_or(1, |weight| (weight.ceil() as u64).max(1)),
            cost: self.costs.get(now).copied().unwrap_or(1.0),
        })
    }

    /// Shows `counts` each request in turn, with its position, and sums those that it accepts.
    pub fn total_of(&self, mut counts: impl FnMut(usize, Request) -> bool) -> Totals {
        let mut totals = Totals::default();
        for (_, request) in self.iter().enumerate().filter(|&(now, it)| counts(now, it)) {
            totals.requests += 1;
            totals.weight += request.weight as f64;
            totals.cost += request.cost;
        }
        totals
    }

    /// The weight of every key as it is first requested, which is the most that a cache can hold.
    pub fn distinct_weight(&self) -> u64 {
        let mut next = 0;
        let is_first = |_, request: Request| (request.key == next).then(|| next += 1).is_some();
        self.total_of(is_first).weight as u64
    }
}

/// A number that a log leaves out, as it does the size of a page that was not modified, is the last
/// one given for that key, or else the first.
fn fill_gaps(amounts: Vec<Option<f64>>, requests: &[u32], keys: usize) -> Vec<f64> {
    let mut known = vec![0.0; if amounts.is_empty() { 0 } else { keys }];
    let mut note = |(amount, &key): (&Option<f64>, &u32)| {
        known[key as usize] = amount.unwrap_or(known[key as usize]);
        known[key as usize]
    };
    amounts.iter().zip(requests).rev().for_each(|request| _ = note(request));
    amounts.iter().zip(requests).map(note).collect()
}

fn check_key(key: &[u8]) -> Result<()> {
    ensure!(
        !key.contains(&0),
        "a NUL byte, so this is not plain text (unpack any compression but gzip and zstd, \
         and convert UTF-16 that has no byte-order mark to UTF-8)"
    );
    // A decoder writes this one character for every malformed sequence.
    let mut windows = key.windows(REPLACEMENT_CHARACTER.len());
    ensure!(
        !windows.any(|bytes| bytes == REPLACEMENT_CHARACTER),
        "damaged or truncated text (U+FFFD), which could make different keys look alike"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(bytes: &[u8]) -> Vec<u32> {
        Trace::read(bytes, &Fields::default()).unwrap().requests
    }

    fn error(bytes: &[u8]) -> String {
        format!("{:#}", Trace::read(bytes, &Fields::default()).unwrap_err())
    }

    fn utf16(units: impl IntoIterator<Item = u16>, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        [0xFEFF].into_iter().chain(units).flat_map(order).collect()
    }

    fn compress(bytes: &[u8]) -> Vec<u8> {
        zstd::encode_all(bytes, 1).unwrap()
    }

    #[test]
    fn numbers_keys_by_first_use() {
        let trace = Trace::read(&b"GET /b\nGET /a\nGET /b\n"[..], &Fields::default()).unwrap();
        assert_eq!(trace.requests(), [0, 1, 0]);
        assert_eq!(trace.distinct_keys(), 2);
    }

    #[test]
    fn layout_changes_nothing() {
        for text in [
            "a\nb\na",
            "a\r\nb\r\na\r\n",
            "a\rb\ra\r",
            "\u{feff}a\nb\na\n",
            "\u{feff}a\nb\n\u{feff}a\n",
            "\n\na\n \t\nb\n\r\na\n\n",
            "  a\nb\t\na \n",
        ] {
            assert_eq!(requests(text.as_bytes()), [0, 1, 0], "{text:?}");
        }
    }

    #[test]
    fn reads_utf16_in_both_byte_orders() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes = utf16("é\r\n上\r\né".encode_utf16(), order);
            assert_eq!(requests(&bytes), [0, 1, 0]);
        }
    }

    #[test]
    fn similar_keys_stay_apart() {
        assert_eq!(requests(b"1\n01\n1.0\na\nA\na b\na  b"), [0, 1, 2, 3, 4, 5, 6]);
        assert_eq!(requests(b"caf\xE9\ncaf\xE8\ncaf\xE9"), [0, 1, 0]);
        assert_eq!(requests(b"\xEF\xBB\xBF\xE9\n\xE8\n\xE9"), [0, 1, 0]);
    }

    #[test]
    fn refuses_malformed_utf16() {
        let lone_surrogates = utf16([0x61, 0x0A, 0xD800, 0x0A, 0xD801], u16::to_le_bytes);
        assert!(error(&lone_surrogates).starts_with("line 2: damaged"));

        let whole = utf16("a\nbc".encode_utf16(), u16::to_le_bytes);
        assert!(error(&whole[..whole.len() - 1]).contains("truncated"));
    }

    #[test]
    fn refuses_binary_data() {
        assert!(error(b"a\nb\0c\n").starts_with("line 2: a NUL byte"));
    }

    #[test]
    fn refuses_a_trace_without_keys() {
        for bytes in [&b""[..], b" \r\n\n", "\u{feff}".as_bytes(), &compress(b"")] {
            assert!(error(bytes).contains("empty"), "{bytes:?}");
        }
    }

    #[test]
    fn reads_every_zstd_frame() {
        let skippable = b"\x50\x2A\x4D\x18\x01\0\0\0x".to_vec();
        let frames = [skippable, compress(b"a\nb\n"), compress(b"a\n")];
        assert_eq!(requests(&frames.concat()), [0, 1, 0]);
        assert_eq!(requests(&frames[1..].concat()), [0, 1, 0]);
    }

    #[test]
    fn refuses_zstd_cut_at_any_point() {
        let whole = compress("apple\npear\n".repeat(50).as_bytes());
        for length in 2..whole.len() {
            assert!(error(&whole[..length]).contains("truncated"), "{length}");
        }
    }
}
