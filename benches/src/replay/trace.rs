//! Reads an access trace: one key a line, plain or compressed with zstd.
//!
//! Keys are compared as bytes, so that text in a legacy encoding keeps its keys apart.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The path that stands for standard input.
pub const STDIN: &str = "-";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const REPLACEMENT_CHARACTER: &[u8] = "\u{fffd}".as_bytes();

/// At least one request, with keys numbered from zero in order of first use.
#[derive(Debug)]
pub struct Trace {
    requests: Vec<u32>,
    distinct_keys: usize,
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self> {
        if path == STDIN {
            return Self::read(io::stdin().lock()).context("cannot read standard input");
        }
        File::open(path)
            .map_err(anyhow::Error::from)
            .and_then(Self::read)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn read(input: impl Read) -> Result<Self> {
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(decompressed(input)?);

        let mut numbers = HashMap::<Box<[u8]>, u32>::new();
        let mut requests = Vec::new();
        for (index, line) in BufReader::new(text).split(b'\n').enumerate() {
            for key in keys(&line?) {
                let number = match numbers.get(key) {
                    Some(&number) => number,
                    None => {
                        check_key(key).with_context(|| format!("line {}", index + 1))?;
                        let number = u32::try_from(numbers.len()).context("too many keys")?;
                        numbers.insert(key.into(), number);
                        number
                    }
                };
                requests.push(number);
            }
        }
        ensure!(!requests.is_empty(), "the trace is empty: expected one key a line");
        Ok(Self { requests, distinct_keys: numbers.len() })
    }

    pub fn requests(&self) -> &[u32] {
        &self.requests
    }

    pub fn distinct_keys(&self) -> usize {
        self.distinct_keys
    }
}

/// The keys up to one line feed: more than one only where lines end in a bare carriage return.
fn keys(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b'\r')
        // Joining files leaves their marks in the middle.
        .map(|key| key.strip_prefix(BYTE_ORDER_MARK).unwrap_or(key))
        .map(<[u8]>::trim_ascii)
        .filter(|key| !key.is_empty())
}

fn check_key(key: &[u8]) -> Result<()> {
    ensure!(
        !key.contains(&0),
        "a NUL byte, so this is not plain text (unpack any compression but zstd, \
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

/// Goes by the magic number, since a pipe has no file name.
fn decompressed<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(input);
    Ok(match magic[..] {
        // A frame, a frame cut short, or the skippable frame that pzstd starts with.
        [0x28, 0xB5, 0x2F, 0xFD]
        | [0x28, 0xB5]
        | [0x28, 0xB5, 0x2F]
        | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Box::new(Zstd(zstd::Decoder::new(whole)?)),
        _ => Box::new(whole),
    })
}

/// Says what zstd's terse errors, such as "incomplete frame", are about.
struct Zstd<R>(zstd::Decoder<'static, R>);

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::UnexpectedEof => "the zstd data is truncated",
                _ => "the zstd data cannot be decompressed",
            };
            io::Error::new(error.kind(), format!("{cause} ({error})"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(bytes: &[u8]) -> Vec<u32> {
        Trace::read(bytes).unwrap().requests
    }

    fn error(bytes: &[u8]) -> String {
        format!("{:#}", Trace::read(bytes).unwrap_err())
    }

    fn utf16(units: impl IntoIterator<Item = u16>, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        [0xFEFF].into_iter().chain(units).flat_map(order).collect()
    }

    fn compress(bytes: &[u8]) -> Vec<u8> {
        zstd::encode_all(bytes, 1).unwrap()
    }

    #[test]
    fn numbers_keys_by_first_use() {
        let trace = Trace::read(&b"GET /b\nGET /a\nGET /b\n"[..]).unwrap();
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
        for bytes in [&b""[..], b" \r\n\n", BYTE_ORDER_MARK, &compress(b"")] {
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
