//! Code pages. Their tables are written by `tables/generate.py`.

use std::io::Read;
use std::sync::Arc;

use flate2::read::GzDecoder;
use highwater_core::{Error, Result};

const SINGLE_BYTE: &str = include_str!("../tables/single-byte.txt");

macro_rules! double_byte_tables {
    ($($page:literal)+) => { &[$(($page, include_bytes!(concat!("../tables/double-byte-", $page, ".gz")))),+] };
}

const DOUBLE_BYTE: &[(&str, &[u8])] = double_byte_tables!("930" "933" "935" "937" "1364" "1371" "1388" "1390");

const SHIFT_OUT: u8 = 0x0E;
const SHIFT_IN: u8 = 0x0F;
const LATIN_1: u32 = 819;
const UTF_8: u32 = 1208;

/// In [`CodePage::ascii`], a byte that is not one ASCII character.
pub(crate) const NOT_ASCII: u8 = 0x80;

/// A way to turn bytes into text.
#[derive(Debug)]
pub(crate) struct CodePage {
    /// As the user wrote it.
    pub name: String,
    /// The ASCII character of each byte, or [`NOT_ASCII`].
    pub ascii: [u8; 256],
    /// Hex 40 in EBCDIC, hex 20 otherwise.
    pub space: u8,
    characters: [Option<char>; 256],
    /// The text of each pair from 40 40 to FE FE, if the page has a double-byte half.
    pairs: Vec<Box<str>>,
    pub utf8: bool,
}

impl CodePage {
    /// The page called `cp037`, `IBM-1047`, `1140`, `ascii` or the like.
    pub fn named(name: &str) -> Result<Arc<Self>> {
        let unknown = || Error::config(format!("the code page `{name}` is not supported"));
        let number = number_of(name).ok_or_else(unknown)?;
        let table = if number == UTF_8 { LATIN_1 } else { number }.to_string();
        let line = SINGLE_BYTE.lines().find(|line| line.split(' ').next() == Some(&table)).ok_or_else(unknown)?;
        let mut words = line.split(' ').skip(1);
        let double_byte = words.next().and_then(|owner| DOUBLE_BYTE.iter().find(|(page, _)| *page == owner));
        let characters: [_; 256] =
            std::array::from_fn(|_| char::from_u32(u32::from_str_radix(words.next()?, 16).ok()?));
        let mut pairs = String::new();
        if let Some((_, compressed)) = double_byte {
            GzDecoder::new(*compressed).read_to_string(&mut pairs)?;
        }
        Ok(Arc::new(Self {
            name: name.to_owned(),
            ascii: characters.map(|character| character.filter(char::is_ascii).map_or(NOT_ASCII, |ascii| ascii as u8)),
            space: if characters[0x40] == Some(' ') { 0x40 } else { b' ' },
            characters,
            pairs: pairs.lines().map(Box::from).collect(),
            utf8: number == UTF_8,
        }))
    }

    /// The names that [`named`](Self::named) knows, for a hint.
    pub fn choices() -> String {
        let numbers = SINGLE_BYTE.lines().filter_map(|line| line.split(' ').next());
        let pages: Vec<_> = numbers.map(|number| format!("cp{number:0>3}")).collect();
        format!("use ascii, iso-8859-1, utf-8, {}", pages.join(", "))
    }

    pub fn is_ebcdic(&self) -> bool {
        self.space == 0x40
    }

    pub fn has_double_bytes(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// The character of a byte that stands alone.
    pub fn character(&self, byte: u8) -> Option<char> {
        self.characters[usize::from(byte)]
    }

    /// Appends `bytes` as UTF-8. `None` if they are not text in this page; `out` may then hold a part.
    pub fn decode(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        out.extend(bytes.iter().map(|&byte| self.ascii[usize::from(byte)]));
        if out[start..].is_ascii() {
            return Some(());
        }
        out.truncate(start);
        if self.utf8 {
            out.extend_from_slice(std::str::from_utf8(bytes).ok()?.as_bytes());
            return Some(());
        }
        let mut rest = bytes;
        while let Some((&byte, after)) = rest.split_first() {
            rest = after;
            match byte {
                SHIFT_OUT if self.has_double_bytes() => {
                    let pairs = rest.chunks(2).take_while(|pair| pair[0] != SHIFT_IN).count();
                    let (run, after) = rest.split_at_checked(pairs * 2)?;
                    self.decode_pairs(run, out)?;
                    rest = after;
                }
                SHIFT_IN if self.has_double_bytes() => {}
                _ => push(self.character(byte)?, out),
            }
        }
        Some(())
    }

    /// Like [`decode`](Self::decode), for double-byte text without shifts.
    pub fn decode_pairs(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        const SPAN: usize = 0xFF - 0x40;
        let place = |byte: u8| usize::from(byte).checked_sub(0x40).filter(|place| *place < SPAN);
        for pair in bytes.chunks(2) {
            let text =
                self.pairs.get(place(pair[0])? * SPAN + place(*pair.get(1)?)?).filter(|text| !text.is_empty())?;
            out.extend_from_slice(text.as_bytes());
        }
        Some(())
    }
}

/// Appends a character as UTF-8.
#[inline]
pub(crate) fn push(character: char, out: &mut Vec<u8>) {
    if character.is_ascii() {
        out.push(character as u8);
    } else {
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

fn number_of(name: &str) -> Option<u32> {
    let name = name.to_lowercase().replace(['-', '_', ' '], "");
    match name.as_str() {
        "ebcdic" => Some(37),
        "ascii" | "usascii" | "iso88591" | "latin1" => Some(LATIN_1),
        "iso88592" => Some(912),
        "iso88595" => Some(915),
        "iso88599" => Some(920),
        "utf8" => Some(UTF_8),
        _ => {
            let prefixes = ["cp", "ibm", "ccsid", "ebcdic", "windows"];
            prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).parse().ok()
        }
    }
}
