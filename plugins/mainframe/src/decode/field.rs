//! What every elementary column does before and after its reader: finding the bytes, and judging what is wrong.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::Fault;
use super::characters::Characters;
use super::placement::{ABSENT, Placement, RECORD_FRAME, Slot};
use crate::options::NullIndicator;
use crate::value::{Reading, hex_excerpt, is_all};

/// Some records, and where their frames are.
pub(super) struct Block<'a> {
    pub data: &'a [u8],
    pub placement: &'a Placement,
    /// If the layout counts characters: the text, of which `data` is the narrow form.
    pub characters: Option<&'a Characters<'a>>,
}

/// What went wrong in a block.
#[derive(Debug, Default)]
pub(super) struct Findings {
    /// The first fault of each record, by its index in the block.
    pub faults: BTreeMap<u32, Fault>,
    /// The fields in which `on_invalid_number` put a NULL.
    pub nulled: BTreeSet<String>,
    /// The redefined items in which an invalid value became NULL.
    pub redefined: BTreeSet<String>,
}

/// What becomes of bytes that are not a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnInvalid {
    Malformed,
    NullAndWarn,
    /// It is in a view that may not be the live one.
    Null,
}

/// What becomes of a field that the record's end cuts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnShort {
    Malformed,
    /// It is in a view: text keeps what is there, and anything else is NULL.
    KeepText,
    /// It is read as if spaces followed.
    Pad,
}

/// What the bytes of a field are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// Text or raw bytes, of which a part is a value too.
    Text,
    /// A number in characters.
    Printed,
    Other,
}

/// An elementary item, ready to be read.
#[derive(Debug)]
pub(super) struct Field {
    pub path: String,
    /// Such as `packed decimal`.
    pub label: String,
    pub hint: &'static str,
    pub frame: usize,
    /// From the start of its frame.
    pub offset: usize,
    pub length: usize,
    pub content: Content,
    pub on_invalid: OnInvalid,
    /// The redefined item that it is a part of, if an invalid value there is worth a warning.
    pub redefined: Option<String>,
    pub on_short: OnShort,
    /// It is NULL if it consists of one of these bytes.
    pub null_fills: Vec<u8>,
    pub null_indicator: Option<NullMark>,
    pub space: u8,
}

/// The byte beside a field that says that it is NULL.
#[derive(Debug, Clone, Copy)]
pub(super) struct NullMark {
    pub side: NullIndicator,
    pub byte: u8,
}

impl NullMark {
    /// Whether it is set for the field that takes `length` bytes from `at`.
    pub fn is_set(&self, bytes: &[u8], at: usize, length: usize) -> bool {
        let at = if self.side == NullIndicator::Before { at.checked_sub(1) } else { Some(at + length) };
        at.and_then(|at| bytes.get(at)) == Some(&self.byte)
    }
}

impl Field {
    /// Whether valid bytes are always a value, so that a shortcut may read them.
    pub fn is_plain(&self) -> bool {
        self.null_fills.is_empty() && self.null_indicator.is_none()
    }

    /// Its position in the block, if the record has all its bytes.
    #[inline(always)]
    pub fn whole_at(&self, slot: &Slot) -> Option<usize> {
        let at = slot.start as usize + self.offset;
        (at + self.length <= slot.end as usize).then_some(at)
    }

    /// Its bytes, if the record has them all. A closure written inside a function with its own target features is not
    /// inlined, so those functions call this.
    #[inline(always)]
    pub fn whole<'a>(&self, data: &'a [u8], slot: &Slot) -> Option<&'a [u8]> {
        let at = self.whole_at(slot)?;
        data.get(at..at + self.length)
    }

    /// Its value in one slot. `None` is NULL, or else the record was found malformed.
    #[inline(never)]
    pub fn value<T>(
        &self,
        block: &Block<'_>,
        slot: &Slot,
        findings: &mut Findings,
        read: impl FnOnce(&[u8]) -> Reading<T>,
    ) -> Option<T> {
        let bytes = self.bytes(block, slot, findings)?;
        let is_cut = bytes.len() < self.length && self.content != Content::Text;
        let bytes = match block.characters {
            Some(characters) if self.content == Content::Text => {
                characters.text(slot.start as usize + self.offset, bytes.len()).into()
            }
            _ => bytes,
        };
        let value = if is_cut { None } else { read(&bytes).ok() };
        value.unwrap_or_else(|| {
            self.invalid(block, slot, &bytes, findings);
            None
        })
    }

    fn bytes<'a>(&self, block: &Block<'a>, slot: &Slot, findings: &mut Findings) -> Option<Cow<'a, [u8]>> {
        if slot.record == ABSENT {
            return None;
        }
        let (at, within) = (slot.start as usize + self.offset, &block.data[..slot.end as usize]);
        let is_marked = self.null_indicator.is_some_and(|mark| mark.is_set(within, at, self.length));
        let bytes = within.get(at..within.len().min(at + self.length)).unwrap_or_default();
        if is_marked || (!bytes.is_empty() && self.null_fills.iter().any(|&fill| is_all(bytes, fill))) {
            return None;
        }
        match (self.on_short, self.content) {
            _ if bytes.len() == self.length => Some(bytes.into()),
            (OnShort::Malformed, _) => {
                let (offset, length) = self.place_in_record(block, slot);
                findings.faults.entry(slot.record).or_insert_with(|| Fault::short(&self.path, offset, length));
                None
            }
            (OnShort::KeepText, Content::Text) => (!bytes.is_empty()).then(|| bytes.into()),
            (OnShort::KeepText, _) => None,
            (OnShort::Pad, _) if bytes.is_empty() && self.null_fills.contains(&self.space) => None,
            (OnShort::Pad, Content::Text) => Some(bytes.into()),
            (OnShort::Pad, Content::Printed) => {
                let mut padded = bytes.to_vec();
                padded.resize(self.length, self.space);
                Some(padded.into())
            }
            (OnShort::Pad, Content::Other) => (!bytes.is_empty()).then(|| bytes.into()),
        }
    }

    fn invalid(&self, block: &Block<'_>, slot: &Slot, bytes: &[u8], findings: &mut Findings) {
        match self.on_invalid {
            OnInvalid::Null => {
                let unreported = self.redefined.as_ref().filter(|item| !findings.redefined.contains(*item));
                findings.redefined.extend(unreported.cloned());
            }
            OnInvalid::NullAndWarn if findings.nulled.contains(&self.path) => {}
            OnInvalid::NullAndWarn => drop(findings.nulled.insert(self.path.clone())),
            OnInvalid::Malformed => {
                findings.faults.entry(slot.record).or_insert_with(|| {
                    let (Self { path, label, .. }, (offset, _)) = (self, self.place_in_record(block, slot));
                    let hex = hex_excerpt(bytes);
                    Fault::new(
                        format!("field {path} at offset {offset} holds hex {hex}, which is not {label}"),
                        self.hint,
                    )
                });
            }
        }
    }

    /// Its offset in the record, and the record's length.
    fn place_in_record(&self, block: &Block<'_>, slot: &Slot) -> (usize, usize) {
        let record = block.placement.slots[RECORD_FRAME][slot.record as usize];
        ((slot.start - record.start) as usize + self.offset, (record.end - record.start) as usize)
    }
}
