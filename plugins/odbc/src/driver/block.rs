//! Fetching many rows at a time, column by column, with every value whole.

use std::ops::Range;

use highwater_core::{Error, Result};
use odbc_api::sys::{self, CDataType, HandleType, StatementAttribute};
use serde::{Deserialize, Serialize};

use super::statement::Statement;
use crate::dialect::Dialect;

/// A block stays in the processor's cache between the driver's writing it and our reading it.
const BLOCK_BYTES: usize = 256 << 10;
const MOST_ROWS: usize = 1024;

/// The room for a value without a limit, if its rest can be fetched afterwards.
const FIRST_PART: usize = 512;

const SQL_ROW_ERROR: u16 = 5;

/// The form in which a driver hands over the values of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wire {
    /// ASCII, or UTF-8 where the connection is known to use it.
    Text,
    /// UTF-16, which does not depend on the locale.
    Wide,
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
            Self::Wide => CDataType::WChar,
            Self::Bytes => CDataType::Binary,
            Self::Double => CDataType::Double,
            Self::Timestamp => CDataType::TypeTimestamp,
        }
    }

    pub(super) fn terminator(self) -> usize {
        match self {
            Self::Text | Self::Hex | Self::Escaped => 1,
            Self::Wide => 2,
            Self::Bytes | Self::Double | Self::Timestamp => 0,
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

/// What a column needs of a block.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) wire: Wire,
    /// The most bytes of a value, if there is a limit.
    pub(crate) width: Option<usize>,
}

/// The values of one column of a block, as they are on the wire.
pub(crate) type Cells<'a> = Vec<Option<&'a [u8]>>;

/// Where the driver puts the values of one column.
struct Buffer {
    wire: Wire,
    stride: usize,
    /// Bound to the driver. Words, so that doubles and structs are aligned.
    words: Vec<u64>,
    lengths: Vec<isize>,
    /// The values that were fetched one by one, and where in `spill` each row has its own.
    spill: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Buffer {
    /// A length that says that the value is in `spill`. ODBC has no such indicator.
    const SPILLED: isize = isize::MIN;

    #[inline]
    fn get(&self, row: usize) -> Option<&[u8]> {
        match self.lengths[row] {
            sys::NULL_DATA => None,
            Self::SPILLED => Some(&self.spill[self.spans[row].clone()]),
            length => {
                // SAFETY: any initialised words are valid bytes.
                let bytes = unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.words.len() * 8) };
                Some(&bytes[row * self.stride..][..self.wire.fixed_size().unwrap_or(length as usize)])
            }
        }
    }

    fn overflows(&self, row: usize) -> bool {
        let (length, room) = (self.lengths[row], self.stride - self.wire.terminator());
        length != sys::NULL_DATA && length as usize > room && self.wire.fixed_size().is_none()
    }

    fn fetch_whole(&mut self, statement: &Statement, number: u16, row: usize) -> Result<()> {
        let start = self.spill.len();
        let present = statement.value(number, self.wire, &mut self.spill)?;
        self.lengths[row] = if present { Self::SPILLED } else { sys::NULL_DATA };
        self.spans[row] = start..self.spill.len();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Every value fits its slot.
    Bound,
    /// A value that overflows its slot is fetched again.
    BoundThenWhole,
    /// Some column has no limit, and the driver cannot go back to a row of a block.
    ValueByValue,
}

/// The buffers of a result. They can serve one statement after another.
pub(crate) struct Block {
    columns: Vec<Buffer>,
    method: Method,
    capacity: usize,
}

impl Block {
    pub(crate) fn new(slots: &[Slot], dialect: Dialect) -> Self {
        let method = match dialect.can_fetch_again() {
            true => Method::BoundThenWhole,
            false if slots.iter().all(|slot| slot.width.is_some()) => Method::Bound,
            false => Method::ValueByValue,
        };
        let stride = |slot: &Slot| {
            let width = match method {
                Method::Bound => slot.width.unwrap_or_default(),
                Method::BoundThenWhole => slot.width.unwrap_or(FIRST_PART),
                Method::ValueByValue => 0,
            };
            slot.wire.fixed_size().unwrap_or((width + 2).next_multiple_of(2))
        };
        let capacity = (BLOCK_BYTES / slots.iter().map(stride).sum::<usize>().max(1)).clamp(16, MOST_ROWS);
        let buffer = |slot: &Slot| Buffer {
            wire: slot.wire,
            stride: stride(slot),
            words: vec![0; (stride(slot) * capacity).div_ceil(8)],
            lengths: vec![sys::NULL_DATA; capacity],
            spill: Vec::new(),
            spans: vec![0..0; capacity],
        };
        Self { columns: slots.iter().map(buffer).collect(), method, capacity }
    }

    /// Gives `take` each block of the result. No block is empty.
    pub(crate) fn drain(&mut self, statement: Statement, mut take: impl FnMut(&[Cells]) -> Result<()>) -> Result<()> {
        let (mut fetched, mut statuses) = (vec![0_usize], vec![0_u16; self.capacity]);
        // Moved here so that it is freed before the buffers that it points into.
        let statement = statement;
        if self.method != Method::ValueByValue {
            self.bind(&statement, fetched.as_mut_ptr(), statuses.as_mut_ptr())?;
        }
        loop {
            self.columns.iter_mut().for_each(|column| column.spill.clear());
            let (rows, more) = if self.method == Method::ValueByValue {
                self.fetch_values(&statement)?
            } else if statement.advance()? {
                let rows = fetched[0].min(self.capacity);
                if statuses[..rows].contains(&SQL_ROW_ERROR) {
                    return Err(statement.session.fault(HandleType::Stmt, statement.raw().as_handle()));
                }
                self.complete(&statement, rows)?;
                (rows, true)
            } else {
                (0, false)
            };
            if rows > 0 {
                let cells = |column| (0..rows).map(|row| Buffer::get(column, row)).collect();
                take(&self.columns.iter().map(cells).collect::<Vec<Cells>>())?;
            }
            if !more {
                return Ok(());
            }
        }
    }

    fn bind(&mut self, statement: &Statement, fetched: *mut usize, statuses: *mut u16) -> Result<()> {
        let raw = statement.raw();
        // SAFETY: every buffer has room for `capacity` rows, and outlives the statement, which `drain` owns.
        unsafe {
            let set = |attribute, value| statement.check(sys::SQLSetStmtAttr(raw, attribute, value, 0));
            set(StatementAttribute::RowArraySize, self.capacity as sys::Pointer)?;
            set(StatementAttribute::RowsFetchedPtr, fetched.cast())?;
            set(StatementAttribute::RowStatusPtr, statuses.cast())?;
            for (number, column) in (1..).zip(&mut self.columns) {
                let (buffer, lengths) = (column.words.as_mut_ptr().cast(), column.lengths.as_mut_ptr());
                let c_type = column.wire.c_type();
                statement.check(sys::SQLBindCol(raw, number, c_type, buffer, column.stride as isize, lengths))?;
            }
        }
        Ok(())
    }

    /// Fetches the values that were cut, or fails.
    fn complete(&mut self, statement: &Statement, rows: usize) -> Result<()> {
        for (number, column) in (1..).zip(&mut self.columns) {
            for row in 0..rows {
                if !column.overflows(row) {
                    continue;
                }
                if self.method == Method::Bound {
                    return Err(Error::data(format!("a value in column {number} is longer than its type allows"))
                        .with_hint("cast the column to a long text or binary type in a `query`"));
                }
                let (position, unlocked) = (sys::Operation::POSITION, sys::Lock::NO_CHANGE);
                // SAFETY: the row is in the current block.
                statement.check(unsafe { sys::SQLSetPos(statement.raw(), (row + 1) as _, position, unlocked) })?;
                column.fetch_whole(statement, number, row)?;
            }
        }
        Ok(())
    }

    /// The number of rows fetched, and whether there may be more.
    fn fetch_values(&mut self, statement: &Statement) -> Result<(usize, bool)> {
        for row in 0..self.capacity {
            if !statement.advance()? {
                return Ok((row, false));
            }
            for (number, column) in (1..).zip(&mut self.columns) {
                column.fetch_whole(statement, number, row)?;
            }
            if self.columns.iter().map(|column| column.spill.len()).sum::<usize>() > BLOCK_BYTES {
                return Ok((row + 1, true));
            }
        }
        Ok((self.capacity, true))
    }
}
