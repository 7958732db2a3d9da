//! Turns a file's bytes into text: unpacks gzip and zstd, and decodes UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// Text in a legacy encoding passes through as it is.
pub fn text<'a>(input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(decompressed(input)?)))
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
        | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Box::new(Unpacked("zstd", zstd::Decoder::new(whole)?)),
        [0x1F, 0x8B, ..] => Box::new(Unpacked("gzip", MultiGzDecoder::new(whole))),
        _ => Box::new(whole),
    })
}

/// Says what a format's terse errors, such as "incomplete frame", are about.
struct Unpacked<R>(&'static str, R);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| {
            let problem = match error.kind() {
                io::ErrorKind::UnexpectedEof => "is truncated",
                _ => "cannot be decompressed",
            };
            io::Error::new(error.kind(), format!("the {} data {problem} ({error})", self.0))
        })
    }
}
