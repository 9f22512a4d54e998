//! One statement and its result.

use std::ptr::{null, null_mut};

use highwater_core::{Error, Result};
use odbc_api::sys::{self, HStmt, Handle, HandleType, SqlDataType, SqlReturn};
use serde::{Deserialize, Serialize};

use super::session::terminated;
use super::{Session, Wire};
use crate::dialect::TableName;

// odbc-sys does not declare this one.
unsafe extern "system" {
    fn SQLStatistics(
        statement: HStmt,
        catalog: *const u8,
        catalog_length: i16,
        schema: *const u8,
        schema_length: i16,
        table: *const u8,
        table_length: i16,
        unique: u16,
        accuracy: u16,
    ) -> SqlReturn;
}

/// The most bytes that one value may have. Arrow counts a column's bytes in 31 bits.
const LONGEST_VALUE: usize = 1 << 30;

/// SQL, and the text that is bound to each `?` in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sql {
    pub(crate) text: String,
    pub(crate) parameters: Vec<String>,
}

impl Sql {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parameters: Vec::new() }
    }

    pub(crate) fn bind(mut self, parameter: impl Into<String>) -> Self {
        self.parameters.push(parameter.into());
        self
    }

    /// Puts text before and after.
    pub(crate) fn between(self, before: &str, after: &str) -> Self {
        Self { text: format!("{before}{}{after}", self.text), ..self }
    }

    /// Joins those of `parts` that are not empty.
    pub(crate) fn join(parts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let join = |mut left: Self, right: Self| {
            left.parameters.extend(right.parameters);
            left.between("", &format!("{separator}{}", right.text))
        };
        parts.into_iter().filter(|part| !part.text.is_empty()).reduce(join).unwrap_or_default()
    }
}

/// A row of a catalog or of another small result. NULL is empty.
pub(crate) type Row = Vec<String>;

/// What a driver says of a column of a result.
#[derive(Debug, Clone)]
pub(crate) struct Described {
    pub(crate) name: String,
    pub(crate) sql_type: i16,
    /// The database's name for the type, in lower case.
    pub(crate) type_name: String,
    /// Characters, bytes or digits. 0 if unknown.
    pub(crate) size: usize,
    pub(crate) scale: i16,
    pub(crate) unsigned: bool,
    pub(crate) nullable: bool,
}

pub(crate) struct Statement<'a> {
    pub(super) session: &'a Session,
    handle: Handle,
    /// The driver may point into these for as long as the statement lives.
    parameters: Vec<(String, isize)>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(session: &'a Session, handle: Handle) -> Self {
        Self { session, handle, parameters: Vec::new() }
    }

    pub(super) fn raw(&self) -> HStmt {
        self.handle.as_hstmt()
    }

    pub(super) fn check(&self, outcome: SqlReturn) -> Result<()> {
        self.session.check(outcome, HandleType::Stmt, self.handle)
    }

    pub(super) fn execute(mut self, sql: &Sql) -> Result<Self> {
        let raw = self.raw();
        self.parameters = sql.parameters.iter().map(|text| (format!("{text}\0"), text.len() as isize)).collect();
        for (number, (text, length)) in (1..).zip(&mut self.parameters) {
            // SAFETY: the text and its length are on the heap, and outlive the handle. The driver only reads them.
            let outcome = unsafe {
                let (input, value) = (sys::ParamType::Input, text.as_ptr().cast_mut().cast());
                let (from, to) = (sys::CDataType::Char, SqlDataType::VARCHAR);
                sys::SQLBindParameter(raw, number, input, from, to, text.len(), 0, value, *length, length)
            };
            self.session.check(outcome, HandleType::Stmt, self.handle)?;
        }
        let length = i32::try_from(sql.text.len()).map_err(|_| Error::config("the query is too long"))?;
        // Some drivers look for the terminator, whatever length they are given.
        let text = format!("{}\0", sql.text);
        // SAFETY: the text has `length` bytes, and every bound parameter is live.
        let execute = || unsafe { sys::SQLExecDirect(raw, text.as_ptr(), length) };
        self.check(self.session.interrupt.during(self.handle, execute)?)?;
        Ok(self)
    }

    /// The rows of `SQLPrimaryKeys`.
    pub(crate) fn primary_keys(self, table: &TableName) -> Result<Vec<Row>> {
        let [c, s, t] = [table.catalog(), table.schema(), Some(table.table())].map(name);
        // SAFETY: each name is null, or has at least its length.
        self.check(unsafe { sys::SQLPrimaryKeys(self.raw(), c.0, c.1, s.0, s.1, t.0, t.1) })?;
        self.rows()
    }

    /// The rows of `SQLStatistics`, for all indexes.
    pub(crate) fn indexes(self, table: &TableName) -> Result<Vec<Row>> {
        let [c, s, t] = [table.catalog(), table.schema(), Some(table.table())].map(name);
        // SAFETY: each name is null, or has at least its length.
        self.check(unsafe { SQLStatistics(self.raw(), c.0, c.1, s.0, s.1, t.0, t.1, 1, 0) })?;
        self.rows()
    }

    fn width(&self) -> Result<u16> {
        let mut count = 0;
        // SAFETY: the handle is live.
        self.check(unsafe { sys::SQLNumResultCols(self.raw(), &mut count) })?;
        Ok(count.unsigned_abs())
    }

    pub(crate) fn describe(&self) -> Result<Vec<Described>> {
        (1..=self.width()?).map(|number| self.describe_column(number)).collect()
    }

    fn describe_column(&self, number: u16) -> Result<Described> {
        let (mut name, mut type_name) = ([0_u8; 2048], [0_u8; 256]);
        let (mut sql_type, mut nullable) = (SqlDataType::UNKNOWN_TYPE, sys::Nullability::UNKNOWN);
        let (mut size, mut scale, mut unsigned) = (0, 0, 0);
        let (raw, text) = (self.raw(), name.as_mut_ptr());
        // SAFETY: the buffers have the lengths that are given.
        unsafe {
            let outcome = sys::SQLDescribeCol(
                raw,
                number,
                text,
                2047,
                &mut 0,
                &mut sql_type,
                &mut size,
                &mut scale,
                &mut nullable,
            );
            self.check(outcome)?;
            let text = type_name.as_mut_ptr().cast();
            self.check(sys::SQLColAttribute(raw, number, sys::Desc::TypeName, text, 255, &mut 0, &mut 0))?;
            self.check(sys::SQLColAttribute(raw, number, sys::Desc::Unsigned, null_mut(), 0, &mut 0, &mut unsigned))?;
        }
        Ok(Described {
            name: terminated(&name),
            sql_type: sql_type.0,
            type_name: terminated(&type_name).to_lowercase(),
            size,
            scale,
            unsigned: unsigned == 1,
            nullable: nullable != sys::Nullability::NO_NULLS,
        })
    }

    /// Moves to the next row or block. False at the end.
    pub(super) fn advance(&self) -> Result<bool> {
        self.session.interrupt.check()?;
        // SAFETY: `Block::drain`, which alone binds columns, keeps their buffers alive until the handle is freed.
        let outcome = unsafe { sys::SQLFetch(self.raw()) };
        self.check(outcome)?;
        Ok(outcome != SqlReturn::NO_DATA)
    }

    /// Appends the whole of a value of the current row to `out`. False if it is NULL.
    pub(super) fn value(&self, number: u16, wire: Wire, out: &mut Vec<u8>) -> Result<bool> {
        let (start, terminator) = (out.len(), wire.terminator());
        let mut room = wire.fixed_size().unwrap_or(256);
        loop {
            let at = out.len();
            out.resize(at + room + terminator, 0);
            let mut left = 0;
            // SAFETY: the buffer has the length that is given.
            let outcome = unsafe {
                let (buffer, length) = (out[at..].as_mut_ptr().cast(), (room + terminator) as isize);
                sys::SQLGetData(self.raw(), number, wire.c_type(), buffer, length, &mut left)
            };
            self.check(outcome)?;
            if outcome == SqlReturn::NO_DATA || left == sys::NULL_DATA {
                out.truncate(at);
                return Ok(left != sys::NULL_DATA);
            }
            match wire.fixed_size().or(usize::try_from(left).ok()) {
                Some(left) if left <= room => {
                    out.truncate(at + left);
                    return Ok(true);
                }
                left => {
                    out.truncate(at + room);
                    room = left.map_or(room * 2, |left| left - room);
                }
            }
            if out.len() - start + room > LONGEST_VALUE {
                return Err(Error::data(format!("a value in column {number} is longer than 1 GiB"))
                    .with_hint("leave the column out with a `query`"));
            }
        }
    }

    pub(super) fn rows(self) -> Result<Vec<Row>> {
        let (width, mut rows) = (self.width()?, Vec::new());
        while self.advance()? {
            let cell = |number| {
                let mut bytes = Vec::new();
                self.value(number, Wire::Text, &mut bytes)?;
                Ok(String::from_utf8_lossy(&bytes).into_owned())
            };
            rows.push((1..=width).map(cell).collect::<Result<_>>()?);
        }
        Ok(rows)
    }
}

impl Drop for Statement<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        let _ = unsafe { sys::SQLFreeHandle(HandleType::Stmt, self.handle) };
    }
}

fn name(name: Option<&str>) -> (*const u8, i16) {
    name.map_or((null(), 0), |name| (name.as_ptr(), i16::try_from(name.len()).unwrap_or(i16::MAX)))
}
