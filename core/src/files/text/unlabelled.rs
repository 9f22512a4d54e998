//! Text whose encoding nothing names. All of it is UTF-8, or all of it is Windows-1252.
//!
//! The two agree on ASCII, so a file is undecided until it shows a sign of one. Signs of both are an error, so the
//! result never depends on where in the file they lie.

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, WINDOWS_1252};

use super::Lines;
use crate::Error;
use crate::files::FileReader;

const PIECE_BYTES: u64 = 256 << 10;
/// The marks of Windows-1252 that follow a word: `…‘’“”–—™`, the no-break space, and `«®°´»`.
const MARKS: &[u8] = b"\x85\x91\x92\x93\x94\x96\x97\x99\xA0\xAB\xAE\xB0\xB4\xBB";
/// What ends a line, or commonly a field.
const SEPARATORS: &[u8] = b"\n\r\t,;|";

pub(super) struct Unlabelled {
    input: FileReader,
    /// The end of the last piece, if that may be the start of a field.
    carried: Vec<u8>,
    ready: Cursor<Vec<u8>>,
    lines: Lines,
    /// The first line that is read as UTF-8, and the first that cannot be.
    utf8_line: Option<usize>,
    other_line: Option<usize>,
}

impl Unlabelled {
    pub fn new(input: FileReader) -> Self {
        let (carried, ready, lines) = Default::default();
        Self { input, carried, ready, lines, utf8_line: None, other_line: None }
    }

    /// The bytes as they are. Nothing may have been read.
    pub fn into_bytes(self) -> FileReader {
        self.input
    }

    pub fn is_windows_1252(&self) -> bool {
        self.other_line.is_some()
    }

    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = std::mem::take(&mut self.carried);
        let is_last = (self.input.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? as u64) < PIECE_BYTES;
        if !is_last {
            self.carried = piece.split_off(unfinished_from(&piece));
        }
        self.look_for_signs(&piece, is_last);
        self.lines = self.lines.after(&piece);
        if self.is_windows_1252() {
            piece = WINDOWS_1252.decode_without_bom_handling(&piece).0.into_owned().into_bytes();
        }
        Ok(piece)
    }

    fn look_for_signs(&mut self, piece: &[u8], is_last: bool) {
        let lines = self.lines;
        let line_at = |at: usize| lines.after(&piece[..at]).current();
        let valid = Encoding::utf8_valid_up_to(piece);
        if self.other_line.is_none() && valid == piece.len() {
            if self.utf8_line.is_none() && !piece.is_ascii() {
                self.utf8_line = Some(line_at(Encoding::ascii_valid_up_to(piece)));
            }
            return;
        }
        if self.utf8_line.is_none() {
            self.utf8_line = first_utf8_field(piece).map(line_at);
        }
        // UTF-8 that ends inside a character is still being written, which its reader reports.
        let is_cut = is_last && std::str::from_utf8(&piece[valid..]).is_err_and(|error| error.error_len().is_none());
        if self.other_line.is_none() && !(is_cut && self.utf8_line.is_some()) {
            self.other_line = Some(line_at(valid));
        }
    }

    fn check_unmixed(&self) -> Result<(), Error> {
        let (Some(utf8), Some(other)) = (self.utf8_line, self.other_line) else { return Ok(()) };
        let message =
            format!("the file mixes encodings: line {other} has a byte that is not UTF-8, but line {utf8} has UTF-8");
        Err(Error::data(message).with_hint(
            "correct the line, or set `source.encoding` to the file's real encoding; with `utf-8`, only the rows that \
             are not UTF-8 are malformed",
        ))
    }
}

impl Read for Unlabelled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            self.ready = Cursor::new(self.next_piece()?);
        }
        self.check_unmixed()?;
        self.ready.read(buffer)
    }
}

/// Where the end of `piece` starts that cannot be judged without what follows: its last field, or of one endless field
/// the last character, with the byte before it, which `is_accident` looks at.
fn unfinished_from(piece: &[u8]) -> usize {
    if let Some(at) = piece.iter().rposition(|byte| SEPARATORS.contains(byte)) {
        return at + 1;
    }
    let tail = piece.len() - 4;
    let start = piece[tail..].iter().rposition(|byte| *byte >= 0xC0).map_or(piece.len(), |at| tail + at);
    start - usize::from(piece[start - 1].is_ascii())
}

/// Where the first field is that has a character of several bytes which can only be meant as UTF-8.
fn first_utf8_field(piece: &[u8]) -> Option<usize> {
    let mut start = 0;
    for field in piece.split(|byte| SEPARATORS.contains(byte)) {
        if !field.is_ascii() && has_utf8(field) {
            return Some(start);
        }
        start += field.len() + 1;
    }
    None
}

fn has_utf8(field: &[u8]) -> bool {
    field.utf8_chunks().any(|chunk| {
        let text = chunk.valid();
        let is_whole_field = text.len() == field.len();
        let mut wide = text.char_indices().filter(|(_, character)| !character.is_ascii());
        wide.any(|(at, character)| {
            let (before, rest) = text.as_bytes().split_at(at);
            (is_whole_field && is_latin_letter(character)) || !is_accident(before, &rest[..character.len_utf8()])
        })
    })
}

/// The letters of European languages, Turkish and Vietnamese that `is_accident` could take for two characters, as in
/// `KOŠICE`. They are far likelier than the accident, unless their own field has a byte that is not UTF-8.
fn is_latin_letter(character: char) -> bool {
    matches!(character, 'Ā'..='ſ' | 'Ơ' | 'ư' | 'ș')
}

/// Whether Windows-1252 spells this valid UTF-8 by chance, with a word's last letter and marks: `Gruß“`, `CAFÉ’S`.
fn is_accident(before: &[u8], character: &[u8]) -> bool {
    let ends_word = match character[0] {
        // These start the accented letters and the punctuation of UTF-8, and hardly ever end a word.
        0xC2 | 0xC3 | 0xE2 => false,
        0xC4..=0xDE => before.last().is_some_and(u8::is_ascii_uppercase),
        _ => true,
    };
    ends_word && character[1..].iter().all(|byte| MARKS.contains(byte))
}
