//! Data description entries: a level, a name and clauses.

use super::Place;

/// One item of a record, as it is written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    pub place: Place,
    pub level: u8,
    /// `None` for FILLER.
    pub name: Option<String>,
    pub picture: Option<(String, Place)>,
    pub usage: Option<Usage>,
    pub sign: Option<Sign>,
    pub redefines: Option<(String, Place)>,
    pub occurs: Option<Occurs>,
    pub synchronized: bool,
    pub blank_when_zero: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Display,
    DoubleByte,
    National,
    Utf8,
    Binary,
    /// COMP-5: in the byte order of the machine.
    Native,
    /// COMP-X: as few bytes as hold the picture.
    Compact,
    /// COMP-9, which Cobrix has for little-endian numbers.
    LittleEndian,
    /// BINARY-LONG and its kin, which have no picture.
    Sized {
        bytes: usize,
        signed: bool,
    },
    Packed,
    /// COMP-6: packed without a sign.
    PackedUnsigned,
    Float {
        bytes: usize,
    },
    Pointer,
    ProcedurePointer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Sign {
    pub leading: bool,
    pub separate: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Occurs {
    pub min: usize,
    pub max: usize,
    /// The counter's name after those that qualify it, with dots between.
    pub depending_on: Option<(String, Place)>,
}

impl Usage {
    /// The usage that a word in upper case names.
    pub(super) fn named(word: &str) -> Option<Self> {
        let sized = |bytes| Self::Sized { bytes, signed: true };
        Some(match word.replace("COMPUTATIONAL", "COMP").as_str() {
            "DISPLAY" => Self::Display,
            "DISPLAY-1" => Self::DoubleByte,
            "NATIONAL" => Self::National,
            "UTF-8" => Self::Utf8,
            "BINARY" | "COMP" | "COMP-0" | "COMP-4" => Self::Binary,
            "COMP-5" => Self::Native,
            "COMP-X" => Self::Compact,
            "COMP-9" => Self::LittleEndian,
            "BINARY-CHAR" => sized(1),
            "BINARY-SHORT" => sized(2),
            "BINARY-LONG" => sized(4),
            "BINARY-DOUBLE" => sized(8),
            "COMP-3" | "PACKED-DECIMAL" => Self::Packed,
            "COMP-6" | "COMP-3U" => Self::PackedUnsigned,
            "COMP-1" | "FLOAT-SHORT" => Self::Float { bytes: 4 },
            "COMP-2" | "FLOAT-LONG" => Self::Float { bytes: 8 },
            "POINTER" | "INDEX" | "FUNCTION-POINTER" => Self::Pointer,
            "POINTER-32" => Self::Sized { bytes: 4, signed: false },
            "PROCEDURE-POINTER" => Self::ProcedurePointer,
            _ => return None,
        })
    }
}
