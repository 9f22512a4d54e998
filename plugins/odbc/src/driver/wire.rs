//! The forms in which a driver hands over values.

use highwater_core::{Error, Result};
use odbc_api::sys::{self, CDataType};
use serde::{Deserialize, Serialize};

/// The form in which a driver hands over the values of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wire {
    /// ASCII, or UTF-8 where the connection is known to use it.
    Text,
    /// UTF-16, which does not depend on the locale.
    Wide,
    /// UTF-32, from a driver whose wide characters have four bytes.
    Wide32,
    Bytes,
    /// Text of hex digits, which the statement makes of binary values.
    Hex,
    /// Text. After a byte 1 it is a JSON string, which can hold the NUL at which SQLite's driver stops.
    Escaped,
    Double,
    /// ODBC's `SQL_TIMESTAMP_STRUCT`.
    Timestamp,
}

impl Wire {
    pub(super) fn c_type(self) -> CDataType {
        match self {
            Self::Text | Self::Hex | Self::Escaped => CDataType::Char,
            Self::Wide | Self::Wide32 => CDataType::WChar,
            Self::Bytes => CDataType::Binary,
            Self::Double => CDataType::Double,
            Self::Timestamp => CDataType::TypeTimestamp,
        }
    }

    pub(super) fn terminator(self) -> usize {
        match self {
            Self::Text | Self::Hex | Self::Escaped => 1,
            Self::Wide => 2,
            Self::Wide32 => 4,
            Self::Bytes | Self::Double | Self::Timestamp => 0,
        }
    }

    /// The bytes to ask for first, of a value that is fetched by itself.
    pub(super) fn first_part(self) -> usize {
        match self {
            // Microsoft's driver drops a surrogate pair that straddles two parts of a UTF-8 `varchar`. This holds the
            // longest `varchar` that has a limit.
            Self::Wide | Self::Wide32 => 16 << 10,
            _ => self.fixed_size().unwrap_or(256),
        }
    }

    pub(super) fn fixed_size(self) -> Option<usize> {
        match self {
            Self::Double => Some(size_of::<f64>()),
            Self::Timestamp => Some(size_of::<sys::Timestamp>()),
            _ => None,
        }
    }
}

/// What an indicator, which takes a value's length, is set to before the driver writes it. It is still longer than any
/// value if only its low half is overwritten.
pub(super) const UNWRITTEN: isize = isize::MAX / 4 * 3;

/// Fails unless the driver wrote all of `indicator`. One that writes 32 of its 64 bits would pass NULL for a value.
pub(super) fn check_written(indicator: isize) -> Result<()> {
    if indicator <= isize::MAX / 2 {
        return Ok(());
    }
    Err(Error::config("the ODBC driver does not give the lengths of values in 64 bits, so NULLs cannot be told")
        .with_hint("use its build with a 64-bit SQLLEN. For Db2 that is libdb2o.so, not libdb2.so"))
}
