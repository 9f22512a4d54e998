//! A column whose values the database can be asked for by range.

use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::array::{ArrayRef, Decimal128Array, Int64Array, StringArray};
use highwater_core::arrow::compute::cast;
use highwater_core::arrow::datatypes::{DataType, TimeUnit};
use highwater_core::watermark::Window;

use crate::column::{Column, Kind};
use crate::decode::Form;
use crate::decode::text::{self, FIRST_SECOND, LAST_SECOND, NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::dialect::Dialect;
use crate::driver::{Block, Session, Sql};
use crate::relation::Relation;

const MILLISECOND: i128 = 1_000_000;

/// Stored values from `from` up to but not including `below`: a number, days, or a timestamp's units since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) from: Option<i128>,
    pub(crate) below: Option<i128>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum End {
    Lowest,
    Highest,
}

#[derive(Debug, Clone)]
pub(crate) struct Axis {
    dialect: Dialect,
    pub(crate) column: Column,
}

impl Axis {
    /// `None` unless the column is a whole number, a date or a timestamp.
    pub(crate) fn of(dialect: Dialect, column: &Column) -> Option<Self> {
        let is_ranged =
            column.kind.is_integer() || column.kind.is_temporal() || matches!(column.kind, Kind::Decimal(_, 0));
        is_ranged.then(|| Self { dialect, column: column.clone() })
    }

    /// SQLite keeps times as text in any layout. They can be filtered through a function, but have no order.
    pub(crate) fn is_ordered(&self) -> bool {
        !(self.dialect == Dialect::Sqlite && self.column.kind.is_temporal())
    }

    /// The nanoseconds in a stored unit of a date or timestamp.
    fn unit(&self) -> i128 {
        match self.column.kind {
            Kind::Date => NANOS_PER_DAY,
            _ if self.column.fraction > 6 => 1,
            _ => 1000,
        }
    }

    /// The least difference between two values that a bound can tell apart.
    pub(super) fn tick(&self) -> i128 {
        match self.column.kind {
            Kind::Timestamp { .. } => (10_i128.pow(9 - u32::from(self.fraction())) / self.unit()).max(1),
            _ => 1,
        }
    }

    /// The digits after the second that the database compares.
    fn fraction(&self) -> u8 {
        if self.is_ordered() { self.column.fraction } else { 3 }
    }

    /// The type whose stored values a [`Span`] counts.
    pub(crate) fn data_type(&self) -> DataType {
        match self.column.kind.data_type() {
            DataType::Timestamp(_, zone) if self.unit() == 1 => DataType::Timestamp(TimeUnit::Nanosecond, zone),
            other => other,
        }
    }

    /// The lowest and highest value that can be bound.
    fn limits(&self) -> (i128, i128) {
        match self.column.kind {
            // It is compared as bytes, by which a negative number is the highest.
            _ if self.column.is_rowversion => (0, i64::MAX.into()),
            Kind::Decimal(..) if self.dialect == Dialect::Sqlite => (i64::MIN.into(), i64::MAX.into()),
            Kind::Decimal(precision, _) => (1 - 10_i128.pow(precision.into()), 10_i128.pow(precision.into()) - 1),
            kind if kind.is_integer() => (i64::MIN.into(), i64::MAX.into()),
            _ => {
                let units = |second: i64| (i128::from(second) * NANOS_PER_SECOND).div_euclid(self.unit());
                (units(FIRST_SECOND), units(LAST_SECOND + 1) - 1)
            }
        }
    }

    /// How far the value that the database compares may be from the one that arrives.
    fn slack(&self, window: &Window) -> i128 {
        let by_day = self.column.kind == Kind::Date || window.watermark_type.as_deref() == Some("date");
        let nanos = match (self.dialect, self.column.kind) {
            // `julianday` takes an offset away and takes text without one as UTC. It rounds to the millisecond.
            _ if !self.is_ordered() && (by_day || window.timezone.is_some()) => 2 * NANOS_PER_DAY,
            _ if !self.is_ordered() => 2 * MILLISECOND,
            (Dialect::Postgres | Dialect::MySql, _) => 0,
            // SQL Server's `datetime` counts 300ths of a second, and a bound is cut to the column's digits.
            (_, Kind::Timestamp { .. }) => 4 * MILLISECOND + 10_i128.pow(9 - u32::from(self.column.fraction)),
            _ => 0,
        };
        nanos / self.unit()
    }

    /// The values that can be inside `window`, rounded outward. `None` if their order is not the watermark's.
    pub(crate) fn span(&self, window: &Window) -> Option<Span> {
        self.widened_span(window, self.slack(window))
    }

    /// Like [`span`](Self::span), with `slack` at each end.
    pub(super) fn widened_span(&self, window: &Window, slack: i128) -> Option<Span> {
        let (start, end) = window.stored_range(&self.data_type())?.into_inner();
        let (least, most) = self.limits();
        let (from, below) = (start.saturating_sub(slack), end.saturating_add(slack + 1));
        Some(Span {
            from: (from > least).then(|| from.min(most)),
            below: (below <= most).then(|| below.max(least + 1)),
        })
    }

    fn bound(&self, operator: &str, value: i128) -> Sql {
        let Column { sql, marker, kind, .. } = &self.column;
        let text = match kind {
            Kind::Date => text::timestamp_text(value * NANOS_PER_DAY, 0)[..10].to_owned(),
            Kind::Timestamp { .. } => text::timestamp_text(value * self.unit(), self.fraction()),
            _ => value.to_string(),
        };
        match self.is_ordered() {
            true => self.dialect.parameter(marker, &text).between(&format!("{sql} {operator} "), ""),
            false => Sql::new(format!("julianday({sql}) {operator} julianday('{text}')")),
        }
    }

    /// MySQL's zero date is lower than every date, and arrives as NULL.
    fn has_zero_date(&self) -> bool {
        self.dialect == Dialect::MySql && self.column.kind.is_temporal()
    }

    /// The rows in `span`, and none of those that are [missing](Self::missing).
    pub(crate) fn within(&self, span: Span) -> Sql {
        let from = span.from.or_else(|| self.has_zero_date().then(|| self.limits().0));
        let bounds = [from.map(|from| self.bound(">=", from)), span.below.map(|below| self.bound("<", below))];
        let within = Sql::join(bounds.into_iter().flatten(), " AND ");
        if within.text.is_empty() { Sql::new(format!("{} IS NOT NULL", self.column.sql)) } else { within }
    }

    /// The rows whose value is NULL, or is nothing that the database can place.
    pub(crate) fn missing(&self) -> Sql {
        let sql = &self.column.sql;
        if !self.is_ordered() {
            // `julianday` also takes a number, or a time of day alone.
            Sql::new(format!("(julianday({sql}) IS NULL OR {sql} NOT LIKE '____-__-__%')"))
        } else if self.has_zero_date() {
            self.bound("<", self.limits().0).between(&format!("({sql} IS NULL OR "), ")")
        } else {
            Sql::new(format!("{sql} IS NULL"))
        }
    }

    /// The rows in `span` and the missing ones, as one condition.
    pub(crate) fn within_or_missing(&self, span: Span) -> Sql {
        if span == Span::default() {
            return Sql::default();
        }
        Sql::join([self.within(span), self.missing()], " OR ").between("(", ")")
    }

    /// The text of the value at one end of `span`, if there is any. It is near the end only, unless the axis is ordered.
    pub(crate) fn end(&self, session: &Session, relation: &Relation, end: End, span: Span) -> Result<Option<String>> {
        let sql = &self.column.sql;
        let function = match end {
            End::Lowest => "MIN",
            End::Highest => "MAX",
        };
        let (value, usable) = match self.dialect {
            Dialect::Sqlite if !self.is_ordered() => (
                format!("strftime('%Y-%m-%d %H:%M:%f', {function}(julianday({sql})))"),
                format!("NOT {}", self.missing().text),
            ),
            Dialect::Sqlite => (format!("{function}({sql})"), format!("typeof({sql}) = 'integer'")),
            _ => (self.column.select(&format!("{function}({sql})")), String::new()),
        };
        let filter = Sql::join([self.within(span), Sql::new(usable)], " AND ");
        let statement = session.execute(&relation.filtered(filter).between(&format!("SELECT {value} "), ""))?;
        let mut found = None;
        Block::new(&[self.column.slot()], self.dialect).drain(statement, |cells| {
            found = cells[0][0].map(|bytes| Form::of(&self.column).show(bytes));
            Ok(())
        })?;
        Ok(found)
    }

    /// The stored value of what [`end`](Self::end) found.
    pub(crate) fn value(&self, found: &str) -> Option<i128> {
        match found {
            _ if !self.column.kind.is_temporal() => text::decimal(found.as_bytes(), 38, 0),
            "-infinity" => Some(self.limits().0),
            "infinity" => Some(self.limits().1),
            _ => text::timestamp(found.as_bytes()).map(|(seconds, nanos)| {
                (i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos)).div_euclid(self.unit())
            }),
        }
    }

    /// A column of one stored value, as a batch would deliver it.
    pub(crate) fn array(&self, value: i128) -> Result<ArrayRef> {
        let zone = if self.column.kind == (Kind::Timestamp { zoned: true }) { "Z" } else { "" };
        Ok(match self.column.kind {
            Kind::Timestamp { .. } if self.unit() == 1 => {
                Arc::new(StringArray::from(vec![text::timestamp_text(value, 9) + zone]))
            }
            kind if kind.is_temporal() => cast(&Int64Array::from(vec![value as i64]), &self.data_type())?,
            _ => Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(38, 0)?),
        })
    }
}
