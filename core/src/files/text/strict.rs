//! Decoding a known encoding, with an error where the library would put U+FFFD for a bad byte.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Lines;
use crate::Error;
use crate::files::FileReader;

const PIECE_BYTES: u64 = 64 << 10;

pub(super) fn decode(mut bytes: FileReader, encoding: &'static Encoding) -> FileReader {
    let written = Arc::new(AtomicIsize::new(0));
    if encoding == UTF_16LE || encoding == UTF_16BE {
        let spelling = if encoding == UTF_16LE { [0xFD, 0xFF] } else { [0xFF, 0xFD] };
        let written = written.clone();
        bytes = in_pieces(bytes, move |piece| {
            let count = piece.as_chunks().0.iter().filter(|unit| **unit == spelling).count();
            written.fetch_add(count as isize, Ordering::Relaxed);
            Ok(piece)
        });
    }
    let text = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes);
    let (mut lines, mut last) = (Lines::default(), [0; 2]);
    in_pieces(Box::new(text), move |piece| {
        // A piece may start inside the character.
        let joined = [&last[..], &piece].concat();
        for at in memchr::memmem::find_iter(&joined, "\u{fffd}") {
            // UTF-16 may hold the character itself, so only one more than was written marks a bad byte.
            if written.fetch_sub(1, Ordering::Relaxed) <= 0 {
                return Err(invalid(lines.after(&piece[..at]), encoding.name()));
            }
        }
        last = joined.last_chunk().copied().unwrap_or_default();
        lines = lines.after(&piece);
        Ok(piece)
    })
}

/// The library knows only the encodings of the web, which UTF-32 is not among.
pub(super) fn decode_utf32(bytes: FileReader, big_endian: bool) -> FileReader {
    let mut lines = Lines::default();
    in_pieces(bytes, move |piece| {
        let mut text = String::new();
        for unit in piece.chunks(4) {
            let code = unit.try_into().map(if big_endian { u32::from_be_bytes } else { u32::from_le_bytes });
            let character = code.ok().and_then(char::from_u32);
            text.push(character.ok_or_else(|| invalid(lines.after(text.as_bytes()), "UTF-32"))?);
        }
        lines = lines.after(text.as_bytes());
        Ok(text.into_bytes())
    })
}

fn invalid(lines: Lines, encoding: &str) -> Error {
    Error::data(format!("line {} is not valid {encoding}", lines.current()))
        .with_hint("check the file's encoding, and that it is whole")
}

/// Passes `input` through `convert`, in pieces that all but the last have [`PIECE_BYTES`].
fn in_pieces(input: FileReader, convert: impl FnMut(Vec<u8>) -> Result<Vec<u8>, Error> + Send + 'static) -> FileReader {
    Box::new(Pieces { input, convert, ready: Ok(Cursor::default()) })
}

struct Pieces<F> {
    input: FileReader,
    convert: F,
    /// An error stays, so that a later read cannot skip the bad piece.
    ready: Result<Cursor<Vec<u8>>, Error>,
}

impl<F: FnMut(Vec<u8>) -> Result<Vec<u8>, Error>> Read for Pieces<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.as_ref().is_ok_and(|ready| ready.position() == ready.get_ref().len() as u64) {
            let mut piece = Vec::new();
            self.ready = match self.input.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
                Ok(_) => (self.convert)(piece).map(Cursor::new),
                Err(error) => Err(error.into()),
            };
        }
        self.ready.as_mut().map_err(|error| error.clone())?.read(buffer)
    }
}
