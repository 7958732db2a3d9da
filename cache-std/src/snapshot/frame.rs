//! A snapshot's outer layer: a signature, the format's version, and checksummed frames.
//!
//! ```text
//! frame: | length: u64 | checksum: u32 | contents | checksum: u32 |
//! ```
//!
//! Each checksum covers every byte before it but the other checksums, so frames cannot be swapped, lost
//! or taken from another snapshot. A length is checked before it is used, and even then a buffer grows
//! only with the bytes that arrive.

use std::io::{ErrorKind, Read, Write};

use crc32fast::Hasher;

use super::SnapshotError;

/// Its first and last bytes do not survive a transfer as text.
const SIGNATURE: [u8; 8] = *b"\x89CACHE\r\n";
pub(super) const FORMAT_VERSION: u32 = 1;

pub(super) struct FrameWriter<'a> {
    stream: &'a mut dyn Write,
    checksum: Hasher,
    written: u64,
}

impl<'a> FrameWriter<'a> {
    pub(super) fn begin(stream: &'a mut dyn Write) -> Result<Self, SnapshotError> {
        let mut writer = Self { stream, checksum: Hasher::new(), written: 0 };
        writer.put(&SIGNATURE)?;
        writer.put(&FORMAT_VERSION.to_le_bytes())?;
        Ok(writer)
    }

    pub(super) fn write(&mut self, contents: &[u8]) -> Result<(), SnapshotError> {
        for part in [&(contents.len() as u64).to_le_bytes(), contents] {
            self.put(part)?;
            let checksum = self.checksum.clone().finalize().to_le_bytes();
            self.stream.write_all(&checksum)?;
            self.written += checksum.len() as u64;
        }
        Ok(())
    }

    /// Writes the empty frame that ends a snapshot, and returns the size of the whole.
    pub(super) fn end(mut self) -> Result<u64, SnapshotError> {
        self.write(&[])?;
        self.stream.flush()?;
        Ok(self.written)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), SnapshotError> {
        self.checksum.update(bytes);
        self.written += bytes.len() as u64;
        Ok(self.stream.write_all(bytes)?)
    }
}

/// Reads nothing past the frame that it is asked for.
pub(super) struct FrameReader<'a> {
    stream: &'a mut dyn Read,
    checksum: Hasher,
    contents: Vec<u8>,
}

impl<'a> FrameReader<'a> {
    pub(super) fn begin(stream: &'a mut dyn Read) -> Result<Self, SnapshotError> {
        let mut reader = Self { stream, checksum: Hasher::new(), contents: Vec::new() };
        let whole = reader.fill(SIGNATURE.len() as u64);
        if !SIGNATURE.starts_with(&reader.contents) {
            return Err(SnapshotError::Foreign);
        }
        whole?;
        let version = reader.array()?;
        reader.checksum.update(&version);
        match u32::from_le_bytes(version) {
            FORMAT_VERSION => Ok(reader),
            0 => Err(SnapshotError::Damaged("its format version is zero")),
            newer => Err(SnapshotError::NewerFormat(newer)),
        }
    }

    /// The next frame's contents, which are empty at the end of the snapshot.
    pub(super) fn read(&mut self) -> Result<&[u8], SnapshotError> {
        let length = self.array()?;
        self.checksum.update(&length);
        self.verify("the checksum of a length is wrong")?;
        self.fill(u64::from_le_bytes(length))?;
        self.verify("the checksum of a block is wrong")?;
        Ok(&self.contents)
    }

    fn fill(&mut self, length: u64) -> Result<(), SnapshotError> {
        self.contents.clear();
        let read = self.stream.take(length).read_to_end(&mut self.contents).map_err(cut_short)?;
        self.checksum.update(&self.contents);
        if (read as u64) < length { Err(SnapshotError::Truncated) } else { Ok(()) }
    }

    fn verify(&mut self, fault: &'static str) -> Result<(), SnapshotError> {
        let is_right = u32::from_le_bytes(self.array()?) == self.checksum.clone().finalize();
        is_right.then_some(()).ok_or(SnapshotError::Damaged(fault))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], SnapshotError> {
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes).map_err(cut_short)?;
        Ok(bytes)
    }
}

fn cut_short(error: std::io::Error) -> SnapshotError {
    if error.kind() == ErrorKind::UnexpectedEof { SnapshotError::Truncated } else { error.into() }
}
