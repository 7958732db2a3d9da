//! Splits text into rows of fields.

use std::io::{BufRead, Cursor, Read};

use anyhow::{Context, Result};
use clap::ValueEnum;
use csv::ByteRecord;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How much of the start of the text the separator is guessed from.
const SAMPLE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Separator {
    /// Runs of blanks, as in an access log
    Space,
    Tab,
    Semicolon,
    Comma,
}

impl Separator {
    fn delimiter(self) -> Option<u8> {
        match self {
            Self::Space => None,
            Self::Tab => Some(b'\t'),
            Self::Semicolon => Some(b';'),
            Self::Comma => Some(b','),
        }
    }

    /// The first delimiter that most lines have outside quotes, unless they are an access log's.
    fn guess(sample: &[u8]) -> Self {
        let lines = sample.split(|byte| b"\r\n".contains(byte));
        let lines = Vec::from_iter(lines.filter(|line| !line.trim_ascii().is_empty()));
        let most = |have: &dyn Fn(&[u8]) -> bool| {
            2 * lines.iter().filter(|line| have(line)).count() > lines.len()
        };
        if most(&|line| request_in(line).is_some()) {
            return Self::Space;
        }
        let splits = |separator: &Self| {
            most(&|line| {
                let unquoted = line.split(|&byte| byte == b'"').step_by(2).flatten();
                unquoted.copied().any(|byte| Some(byte) == separator.delimiter())
            })
        };
        [Self::Tab, Self::Semicolon, Self::Comma].into_iter().find(splits).unwrap_or(Self::Space)
    }
}

/// Shows `each` every line that is not blank, trimmed. An error gains the line's number.
pub fn lines(text: impl BufRead, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut number = 0u64;
    for chunk in text.split(b'\n') {
        let chunk = chunk?;
        // A bare carriage return ends a line too.
        for line in chunk.trim_ascii_end().split(|&byte| byte == b'\r') {
            number += 1;
            let line = clean(line);
            if !line.is_empty() {
                each(line).with_context(|| format!("line {number}"))?;
            }
        }
    }
    Ok(())
}

/// Shows `each` the fields of every row that is not blank. An error gains the row's line.
pub fn rows(
    mut text: impl BufRead,
    separator: Option<Separator>,
    mut each: impl FnMut(&[&[u8]]) -> Result<()>,
) -> Result<()> {
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let separator = separator.unwrap_or_else(|| Separator::guess(&sample));
    let text = Cursor::new(sample).chain(text);
    let Some(delimiter) = separator.delimiter() else {
        return lines(text, |line| each(&split_on_blanks(line)));
    };
    // The reader gives the place where it began to look for a row, which is before any blank lines.
    // With line feeds alone as terminators, and no line empty, that is the row's own.
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true);
    let (mut reader, mut row) = (reader.from_reader(Padded::new(text)), ByteRecord::new());
    while reader.read_byte_record(&mut row)? {
        let fields = Vec::from_iter(row.iter().map(clean));
        if fields.iter().any(|field| !field.is_empty()) {
            let line = row.position().map_or(0, csv::Position::line);
            each(&fields).with_context(|| format!("line {line}"))?;
        }
    }
    Ok(())
}

/// Text in which every line ends in one line feed, and an empty one holds a blank.
struct Padded<R> {
    text: R,
    chunk: Cursor<Vec<u8>>,
}

impl<R> Padded<R> {
    fn new(text: R) -> Self {
        Self { text, chunk: Cursor::default() }
    }
}

impl<R: BufRead> Read for Padded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() {
            let mut raw = Vec::new();
            if self.text.read_until(b'\n', &mut raw)? == 0 {
                return Ok(0);
            }
            let end = raw.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |at| at + 1);
            let lines = raw[..end].split(|&byte| byte == b'\r');
            let padded = lines.flat_map(|line| [if line.is_empty() { b" " } else { line }, b"\n"]);
            self.chunk = Cursor::new(padded.flatten().copied().collect());
        }
        self.chunk.read(buffer)
    }
}

/// Joining files leaves their byte-order marks in the middle.
fn clean(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii()
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Numbers fields as awk does. An access log's request is always three, method, path and protocol,
/// so that one with no protocol, or with blanks in its path, does not move the fields after it.
fn split_on_blanks(line: &[u8]) -> Vec<&[u8]> {
    let Some([before, request, after]) = request_in(line) else { return words(line).collect() };
    let blank = |byte: &u8| *byte == b' ';
    let (method, rest) = request.split_at(request.iter().position(blank).unwrap_or(0));
    let protocol_at = rest.iter().rposition(blank).filter(|&at| rest[at..].starts_with(b" HTTP/"));
    let (path, protocol) = rest.split_at(protocol_at.unwrap_or(rest.len()));
    let request = [method, path, protocol].map(|part| match part.trim_ascii() {
        b"" => b"-",
        part => part,
    });
    words(before).chain(request).chain(words(after)).collect()
}

/// The text before, inside and after the quotes of `[time] "request" status`.
fn request_in(line: &[u8]) -> Option<[&[u8]; 3]> {
    let start = line.windows(3).position(|bytes| bytes == b"] \"")? + 3;
    let is_end = |bytes: &[u8]| bytes.starts_with(b"\" ") && bytes[2].is_ascii_digit();
    let end = start + line[start..].windows(3).position(is_end)?;
    Some([&line[..start - 1], &line[start..end], &line[end + 1..]])
}
