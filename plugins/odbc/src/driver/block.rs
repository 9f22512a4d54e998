//! Fetching many rows at a time, column by column, with every value whole.

use std::ops::Range;

use highwater_core::arrow::buffer::MutableBuffer;
use highwater_core::{Error, Result};
use odbc_api::sys::{self, StatementAttribute};

use super::Wire;
use super::statement::Statement;
use super::wire::{UNWRITTEN, check_written};
use crate::dialect::Dialect;

/// A block stays in the processor's cache between the driver's writing it and our reading it.
const BLOCK_BYTES: usize = 256 << 10;
const MOST_ROWS: usize = 1024;

/// The room for a value without a limit, if its rest can be fetched afterwards.
const FIRST_PART: usize = 512;

const SQL_ROW_ERROR: u16 = 5;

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
    /// Bound to the driver. It is aligned for any type.
    values: MutableBuffer,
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
            length => Some(&self.values[row * self.stride..][..self.wire.fixed_size().unwrap_or(length as usize)]),
        }
    }

    fn overflows(&self, row: usize) -> bool {
        let (length, room) = (self.lengths[row], self.stride - self.wire.terminator());
        length != sys::NULL_DATA && length as usize > room && self.wire.fixed_size().is_none()
    }

    fn fetch_whole(&mut self, statement: &mut Statement, number: u16, row: usize) -> Result<()> {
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

/// Where the driver says how the fetch of a block went.
struct Outcome {
    /// One number: that of the rows.
    fetched: Vec<usize>,
    statuses: Vec<u16>,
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
            slot.wire.fixed_size().unwrap_or((width + 4).next_multiple_of(4))
        };
        let capacity = (BLOCK_BYTES / slots.iter().map(stride).sum::<usize>().max(1)).clamp(16, MOST_ROWS);
        let buffer = |slot: &Slot| Buffer {
            wire: slot.wire,
            stride: stride(slot),
            values: MutableBuffer::from_len_zeroed(stride(slot) * capacity),
            lengths: vec![sys::NULL_DATA; capacity],
            spill: Vec::new(),
            spans: vec![0..0; capacity],
        };
        Self { columns: slots.iter().map(buffer).collect(), method, capacity }
    }

    /// Gives `take` each block of the result. No block is empty.
    pub(crate) fn drain(&mut self, statement: Statement, mut take: impl FnMut(&[Cells]) -> Result<()>) -> Result<()> {
        let mut outcome = Outcome { fetched: vec![0], statuses: vec![0; self.capacity] };
        // Moved here so that it is freed before the buffers that it points into.
        let mut statement = statement;
        if self.method != Method::ValueByValue {
            self.bind(&statement, &mut outcome)?;
        }
        loop {
            self.columns.iter_mut().for_each(|column| column.spill.clear());
            let (rows, more) = if self.method == Method::ValueByValue {
                self.fetch_values(&mut statement)?
            } else {
                self.fetch_block(&mut statement, &outcome)?.map_or((0, false), |rows| (rows, true))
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

    /// Fetches a block into the bound buffers, and gives its number of rows. `None` at the end.
    fn fetch_block(&mut self, statement: &mut Statement, outcome: &Outcome) -> Result<Option<usize>> {
        self.columns.iter_mut().for_each(|column| column.lengths.fill(UNWRITTEN));
        let has_rows = statement.advance()?;
        // A driver may mark the row that failed without counting it as fetched.
        if outcome.statuses.contains(&SQL_ROW_ERROR) {
            return Err(statement.fault());
        }
        if !has_rows {
            return Ok(None);
        }
        let rows = outcome.fetched[0].min(self.capacity);
        self.complete(statement, rows)?;
        Ok(Some(rows))
    }

    fn bind(&mut self, statement: &Statement, outcome: &mut Outcome) -> Result<()> {
        let raw = statement.raw();
        // SAFETY: every buffer has room for `capacity` rows, and outlives the statement, which `drain` owns.
        unsafe {
            let set = |attribute, value| statement.check(sys::SQLSetStmtAttr(raw, attribute, value, 0));
            set(StatementAttribute::RowArraySize, self.capacity as sys::Pointer)?;
            set(StatementAttribute::RowsFetchedPtr, outcome.fetched.as_mut_ptr().cast())?;
            set(StatementAttribute::RowStatusPtr, outcome.statuses.as_mut_ptr().cast())?;
            for (number, column) in (1..).zip(&mut self.columns) {
                let (buffer, lengths) = (column.values.as_mut_ptr().cast(), column.lengths.as_mut_ptr());
                let c_type = column.wire.c_type();
                statement.check(sys::SQLBindCol(raw, number, c_type, buffer, column.stride as isize, lengths))?;
            }
        }
        Ok(())
    }

    /// Fetches the values that were cut, or fails.
    fn complete(&mut self, statement: &mut Statement, rows: usize) -> Result<()> {
        for (number, column) in (1..).zip(&mut self.columns) {
            // A driver with narrow indicators packs two into each of the first, and leaves the last unwritten.
            column.lengths[..rows].iter().copied().try_for_each(check_written)?;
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
    fn fetch_values(&mut self, statement: &mut Statement) -> Result<(usize, bool)> {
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
