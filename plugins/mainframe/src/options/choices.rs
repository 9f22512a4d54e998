//! The values of the keys that choose among a few.

use schemars::JsonSchema;
use serde::Deserialize;

/// Declares the values of a key. The first is the default.
macro_rules! choices {
    ($($name:ident { $(#[$first_doc:meta])* $first:ident, $($(#[$doc:meta])* $other:ident,)+ })+) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $name {
            $(#[$first_doc])*
            #[default]
            $first,
            $($(#[$doc])* $other,)+
        }
    )+};
}

choices! {
    LengthsCount {
        /// Bytes, as COBOL does.
        Bytes,
        /// Characters, however many bytes of UTF-8 each takes.
        Characters,
    }
    CopybookFormat {
        /// Told from the text.
        Auto,
        /// Code is in columns 8 to 72.
        Fixed,
        /// Code is in any column.
        Free,
    }
    RecordFormat {
        /// Records of one length, back to back (F, FB).
        Fixed,
        /// A length before each record (V).
        Variable,
        /// A length before each block and each record, which may span blocks (VB, VBS).
        VariableBlocked,
        /// A line end after each record.
        Lines,
        /// The record's own fields give its length.
        LengthField,
    }
    OdoStorage {
        /// Later fields follow the last entry in use.
        Actual,
        /// Room is kept for every entry.
        Maximum,
    }
    ByteOrder {
        /// The most significant byte first.
        Big,
        /// The least significant byte first.
        Little,
    }
    TrailerCounts {
        /// Those between header and trailer.
        Data,
        /// Header and trailer records too.
        All,
    }
    ShortRecords {
        /// It is malformed.
        Malformed,
        /// It is read as if spaces followed.
        Pad,
    }
    OnUnlisted {
        /// It is loaded with every listed group NULL, and a warning.
        Load,
        /// It is malformed.
        Malformed,
    }
    Trim {
        /// The end.
        Right,
        /// The start.
        Left,
        /// Both ends.
        Both,
        /// Neither.
        None,
    }
    InnerLowValues {
        /// U+0000.
        Keep,
        /// A space.
        Space,
    }
    Fill {
        /// The code page's space.
        Spaces,
        /// Hex 00.
        LowValues,
        /// Hex FF.
        HighValues,
    }
    Fillers {
        /// They are left out.
        Drop,
        /// They are named `FILLER_P1`, `FILLER_P2` and so on.
        Keep,
    }
    Numbers {
        /// Those that pass COBOL's NUMERIC test.
        Strict,
        /// Also digits with padding, a written sign or point, and a plus sign in an unsigned field.
        Lenient,
    }
    OnInvalidNumber {
        /// The record is malformed.
        Malformed,
        /// The field is NULL, with a warning.
        SetNull,
    }
    DecimalPoint {
        /// `1,234.50`
        Period,
        /// `1.234,50`
        Comma,
    }
    FloatFormat {
        /// Hexadecimal floating point, as z/OS COBOL writes it.
        Hex,
        /// IEEE 754.
        Ieee,
    }
    Varchar {
        /// As any other group: a struct of length and text.
        Group,
        /// As one text column, cut to its length. Room is kept for the longest text.
        Padded,
        /// As one text column. Later fields follow the text directly.
        Unpadded,
    }
    NullIndicator {
        /// The byte before the field is hex FF, as Db2's UNLOAD writes it.
        Before,
        /// The byte after the field is `?`, as DSNTIAUL writes it.
        After,
    }
}
