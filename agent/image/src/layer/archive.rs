//! Reads a layer's entries, whatever its compression, in bounded memory.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader, Read},
};

use crate::{Error, ErrorKind};

/// The tar reader holds an entry's long name and extended attributes in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Of one whole layer, unpacked. What is outside the package is not stored, but it takes as long to read past.
const MAX_BYTES: u64 = 128 << 30;
const MAX_ENTRIES: usize = 5_000_000;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub fn for_each(
    layer: impl BufRead,
    mut visit: impl FnMut(&mut tar::Entry<Metered<'_>>) -> Result<(), Error>,
) -> Result<(), Error> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    // Headers are read 512 bytes at a time; large reads bypass this buffer.
    let inner = Box::new(BufReader::with_capacity(32 << 10, decompressed(layer)?));
    let mut archive = tar::Archive::new(Metered {
        inner,
        allowance: &allowance,
    });
    let mut bytes = 0_u64;
    for (index, entry) in archive.entries()?.enumerate() {
        // The parser's words quote the bytes that it could not read.
        let mut entry = entry.map_err(|error| {
            Error::invalid(format!("not a tar archive: {:.120?}", error.to_string()))
        })?;
        bytes = bytes.saturating_add(entry.size());
        if bytes > MAX_BYTES || index >= MAX_ENTRIES {
            let message = format!(
                "it is over the limit of {} GiB or {MAX_ENTRIES} files",
                MAX_BYTES >> 30
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        allowance.set(u64::MAX);
        visit(&mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

/// Goes by content: media types are often wrong about compression.
fn decompressed<'a>(mut layer: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    layer.by_ref().take(4).read_to_end(&mut magic)?;
    let is_gzip = magic.starts_with(&GZIP);
    // A frame, or a skippable frame.
    let is_zstd = matches!(
        magic[..],
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]
    );
    let layer = io::Cursor::new(magic).chain(layer);
    Ok(if is_gzip {
        Box::new(flate2::bufread::MultiGzDecoder::new(layer))
    } else if is_zstd {
        Box::new(zstd::Decoder::with_buffer(layer)?)
    } else {
        Box::new(layer)
    })
}

pub struct Metered<'a> {
    inner: Box<dyn Read + 'a>,
    allowance: &'a Cell<u64>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance
            .set(left.ok_or_else(|| io::Error::other("an entry's header is over 1 MiB"))?);
        Ok(count)
    }
}
