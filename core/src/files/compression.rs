//! Reading gzip and zstd. A file's first bytes tell its compression; its name only hides its real extension.

use std::io::{self, BufReader, Cursor, Read};

use schemars::JsonSchema;
use serde::Deserialize;

use super::FileReader;
use crate::{Error, Result};

const BUFFER: usize = 128 << 10;
/// The bytes that tell a compression.
pub(super) const MAGIC_BYTES: u64 = 4;

/// Whether files are decompressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum Decompress {
    /// A file that starts as gzip or zstd does is decompressed, whatever its name.
    #[default]
    Detect,
    /// Every file is read as it is stored.
    None,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// A file's name without the extension of its compression, and that compression.
    pub(super) fn split(name: &str) -> (&str, Option<Self>) {
        match name.rsplit_once('.').map(|(stem, extension)| (stem, extension.to_ascii_lowercase())) {
            Some((stem, extension)) if extension == "gz" || extension == "gzip" => (stem, Some(Self::Gzip)),
            Some((stem, extension)) if extension == "zst" || extension == "zstd" => (stem, Some(Self::Zstd)),
            _ => (name, None),
        }
    }

    /// The compression of the file `name`, which starts with `head`.
    pub(super) fn of(name: &str, head: &[u8]) -> Option<Self> {
        match head {
            [0x1F, 0x8B, 8, 0..=0x1F] => Some(Self::Gzip),
            // The second is a skippable frame, with which pzstd starts.
            [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Some(Self::Zstd),
            // What is cut or damaged inside its magic number has only its name to show it.
            [0x1F | 0x28, ..] => Self::split(name).1,
            _ => None,
        }
    }
}

/// The content of the file `name`, with every member or frame. An archive that is cut short is an error.
pub(super) fn decompress(mut stored: FileReader, name: String) -> Result<FileReader> {
    let mut head = Vec::new();
    stored.by_ref().take(MAGIC_BYTES).read_to_end(&mut head)?;
    let compression = Compression::of(&name, &head);
    let stored = Cursor::new(head).chain(stored);
    let Some(compression) = compression else { return Ok(Box::new(stored)) };
    let stored = BufReader::with_capacity(BUFFER, stored);
    let decoder: FileReader = match compression {
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
    };
    Ok(Box::new(Archive { decoder, compression, file: name }))
}

struct Archive {
    decoder: FileReader,
    compression: Compression,
    file: String,
}

impl Read for Archive {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            let error = error.downcast::<Error>().unwrap_or_else(|error| {
                let format = match self.compression {
                    Compression::Gzip => "gzip",
                    Compression::Zstd => "zstd",
                };
                Error::data(format!("{} is cut short, or is not valid {format}: {error}", self.file)).with_hint(
                    "replace the file; if it is still being written, `min_age` makes runs wait for it; if it is not \
                     compressed at all, set `source.compression: none`",
                )
            });
            error.into()
        })
    }
}
