//! UTF-8 whose layout counts characters, as programs outside the mainframe pad it.
//!
//! Records are narrowed to one byte for each character, so that offsets, counters and numbers work as they do for
//! bytes. Only text goes back to the real bytes.

use std::ops::Range;

use highwater_core::{Error, Result};

use super::Settings;
use crate::layout::{Float, Form, Number, Script, Storage};
use crate::options::{LengthsCount, RecordFormat};

/// Whether the layout counts characters. In a code page of single bytes that is the same as counting bytes.
pub(super) fn are_counted(settings: &Settings<'_>) -> Result<bool> {
    let Settings { options, layout, file_page, .. } = settings;
    if options.lengths_count != Some(LengthsCount::Characters) || !(file_page.utf8 || file_page.has_double_bytes()) {
        return Ok(false);
    }
    let obstacle = match layout.items.iter().find(|item| !item.storage.as_ref().is_none_or(is_printed)) {
        _ if !file_page.utf8 => format!("the code page {}", file_page.name),
        _ if options.record_format == RecordFormat::LengthField => "`record_format: length_field`".to_owned(),
        Some(item) => format!("`{}`, which is not plain text or digits", item.name()),
        None => return Ok(true),
    };
    Err(Error::config(format!("`lengths_count: characters` does not go with {obstacle}")).with_hint("remove it"))
}

/// Whether a field is stored as characters of the code page.
pub(crate) fn is_printed(storage: &Storage) -> bool {
    matches!(
        storage,
        Storage::Text(Script::CodePage)
            | Storage::Number(Number { form: Form::Zoned(_) | Form::Edited { .. }, national: false, .. })
            | Storage::Float(Float::Display { .. })
    )
}

fn starts_character(byte: u8) -> bool {
    !(0x80..0xC0).contains(&byte)
}

/// The bytes of the first `characters` of `text`. `None` if it has fewer, or ends inside the last.
pub(crate) fn length_of(text: &[u8], characters: usize) -> Option<usize> {
    let mut starts = text.iter().enumerate().filter(|(_, byte)| starts_character(**byte));
    let (at, lead) = starts.nth(characters.checked_sub(1)?)?;
    let end = at + lead.leading_ones().max(1) as usize;
    (end <= text.len()).then_some(end)
}

pub(super) struct Characters<'a> {
    /// The first byte of each character of each record, and a space after each record.
    pub narrow: Vec<u8>,
    /// Where each of those is in `text`.
    starts: Vec<u32>,
    text: &'a [u8],
}

impl<'a> Characters<'a> {
    /// Also gives the places of the records in [`narrow`](Self::narrow).
    pub fn of(text: &'a [u8], records: impl Iterator<Item = Range<usize>>) -> (Self, Vec<Range<usize>>) {
        let (mut narrow, mut starts, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for record in records {
            let first = narrow.len();
            for at in record.clone().filter(|&at| at == record.start || starts_character(text[at])) {
                narrow.push(text[at]);
                starts.push(at as u32);
            }
            places.push(first..narrow.len());
            narrow.push(b' ');
            starts.push(record.end as u32);
        }
        (Self { narrow, starts, text }, places)
    }

    /// The real bytes of `count` characters of one record, from `at` in [`narrow`](Self::narrow).
    pub fn text(&self, at: usize, count: usize) -> &'a [u8] {
        if count == 0 { &[] } else { &self.text[self.starts[at] as usize..self.starts[at + count] as usize] }
    }
}
