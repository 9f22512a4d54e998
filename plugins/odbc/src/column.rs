//! A column of a result: how it is selected, fetched and typed.

use highwater_core::arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::driver::{Slot, Wire};

/// What the values of a column are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    /// Precision and scale.
    Decimal(u8, i8),
    /// A decimal that has no fixed scale, or more digits than Delta holds. Only text keeps every such value whole.
    Digits,
    Text,
    Binary,
    Date,
    /// A zoned one is selected in UTC.
    Timestamp {
        zoned: bool,
    },
    /// A column of SQLite that has neither a declared type nor a value yet.
    Untyped,
}

impl Kind {
    /// The kind of `DECIMAL(precision, scale)`.
    pub(crate) fn decimal(precision: usize, scale: i16) -> Self {
        match (u8::try_from(precision), u8::try_from(scale)) {
            (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => Self::Decimal(precision, scale as i8),
            _ => Self::Digits,
        }
    }

    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(precision, scale),
            Self::Digits | Self::Text => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp { zoned } => DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| "UTC".into())),
            Self::Untyped => DataType::Null,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub(crate) fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp { .. })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// The quoted name, or an expression in brackets.
    pub(crate) sql: String,
    /// What is selected, with `{}` for [`sql`](Self::sql).
    pub(crate) template: String,
    /// A `?` inside whatever makes its text a value that an index on the column can be searched for.
    pub(crate) marker: String,
    pub(crate) kind: Kind,
    pub(crate) wire: Wire,
    /// The most bytes of a value on the wire, if there is a limit.
    pub(crate) width: Option<usize>,
    /// The digits that a timestamp may have after the second.
    pub(crate) fraction: u8,
    pub(crate) nullable: bool,
    /// Batches carry the text of the values, for the engine to convert.
    pub(crate) as_written: bool,
    /// SQL Server's counter of changes.
    pub(crate) is_rowversion: bool,
}

impl Column {
    pub(crate) fn field(&self) -> Field {
        Field::new(&self.name, self.kind.data_type(), true)
    }

    pub(crate) fn slot(&self) -> Slot {
        Slot { wire: self.wire, width: self.width }
    }

    /// Selects `sql`, which has this column's type, in the form that is fetched.
    pub(crate) fn select(&self, sql: &str) -> String {
        self.template.replace("{}", sql)
    }
}
