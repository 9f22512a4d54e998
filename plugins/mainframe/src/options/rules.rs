//! The limits of the keys, and the rules between them.

use super::{Options, RecordFormat};
use crate::layout::MAX_RECORD_BYTES;

const MAX_TRAILER_RECORDS: usize = 1000;

impl Options {
    /// The first key at fault, and what is wrong with it.
    pub(super) fn broken_rule(&self) -> Option<(&'static str, String)> {
        let sizes = [
            ("record_length", self.record_length.unwrap_or(0)),
            ("trailer_bytes", self.trailer_bytes),
            ("record_prefix_bytes", self.record_prefix_bytes),
            ("record_suffix_bytes", self.record_suffix_bytes),
        ];
        if let Some((key, _)) = sizes.iter().find(|(_, bytes)| *bytes > MAX_RECORD_BYTES) {
            return Some((key, format!("`{key}` may be at most {MAX_RECORD_BYTES}")));
        }
        if self.trailer_records > MAX_TRAILER_RECORDS {
            return Some(("trailer_records", format!("`trailer_records` may be at most {MAX_TRAILER_RECORDS}")));
        }
        let rules = [
            (
                self.copybook.is_none() && self.copybook_text.is_none(),
                "copybook",
                "a mainframe source needs `copybook`, the file that describes its records",
            ),
            (
                self.copybook.is_some() && self.copybook_text.is_some(),
                "copybook_text",
                "set `copybook` or `copybook_text`, not both",
            ),
            (
                self.record_length.is_some_and(|length| length <= self.margin_bytes()),
                "record_length",
                "`record_length` leaves no room for data",
            ),
            (
                self.length_field.is_some() && self.record_format != RecordFormat::LengthField,
                "length_field",
                "`length_field` goes with `record_format: length_field`",
            ),
            (
                self.trailer_count.is_some() && self.trailer_records == 0 && self.trailer_bytes == 0,
                "trailer_count",
                "`trailer_count` needs a trailer: set `trailer_records` or `trailer_bytes`",
            ),
            (
                self.segments.as_ref().is_some_and(|segments| segments.groups.is_empty()),
                "segments",
                "`segments.groups` lists no group",
            ),
            (
                self.segments.as_ref().is_some_and(|segments| segments.field.is_empty()),
                "segments",
                "`segments.field` lists no field",
            ),
            (![4, 8].contains(&self.pointer_bytes), "pointer_bytes", "`pointer_bytes` is 4 or 8"),
            (self.split_bytes == 0, "split_bytes", "`split_bytes` must be above 0"),
        ];
        rules.into_iter().find(|(broken, ..)| *broken).map(|(_, key, message)| (key, message.to_owned()))
    }
}
