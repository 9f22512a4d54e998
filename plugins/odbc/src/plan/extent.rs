//! The highest and lowest watermark that the database holds now.

use highwater_core::Result;
use highwater_core::watermark::{Mark, Window};

use super::axis::{Axis, End, Span};
use crate::decode::fractional;
use crate::driver::Session;
use crate::relation::Relation;

/// Bounds are rounded outward, so the value at an end may be outside the window. This many are stepped over.
const MOST_STEPS: usize = 8;

/// A ceiling that is below every mark.
pub(super) const NO_MARK: Mark = 1 - 10_i128.pow(38);

/// The highest watermark, as the database stores it and as a mark.
#[derive(Debug, Clone, Copy)]
pub(super) struct Highest {
    pub(super) stored: i128,
    pub(super) mark: Mark,
}

pub(super) struct Extent<'a> {
    pub(super) session: &'a Session,
    pub(super) relation: &'a Relation,
    pub(super) axis: &'a Axis,
    pub(super) window: &'a Window,
}

impl Extent<'_> {
    /// The values above `after`, up to `through`. It needs no slack: a missed end costs time, but no rows.
    fn span(&self, after: Option<Mark>, through: Option<Mark>) -> Span {
        let mut window = self.window.clone();
        (window.after, window.through) = (after, through);
        self.axis.widened_span(&window, 0).unwrap_or_default()
    }

    /// The stored value at one end of `span`, and its mark.
    fn end(&self, end: End, span: Span) -> Result<Option<(i128, Option<Mark>)>> {
        let Some(found) = self.axis.end(self.session, self.relation, end, span)? else { return Ok(None) };
        let Some(value) = self.axis.value(&found) else {
            // A date that cannot be delivered is reported with its row.
            return if self.axis.column.kind.is_temporal() { Ok(None) } else { Err(fractional(&found)) };
        };
        let marks = self.window.codec(&self.axis.data_type())?.decode(&self.axis.array(value)?)?;
        Ok(Some((value, marks.iter().next().flatten())))
    }

    /// The highest value in the whole source that is not above the clock.
    pub(super) fn highest(&self) -> Result<Option<Highest>> {
        // The row that set the mark is nearly always still there. Starting from it lets a database without an index
        // skip old partitions, and only a source that has lost that row is asked twice.
        if let Some(after) = self.window.after
            && let Some(highest) = self.highest_above(Some(after - 1))?
        {
            return Ok(Some(highest));
        }
        self.highest_above(None)
    }

    fn highest_above(&self, after: Option<Mark>) -> Result<Option<Highest>> {
        let clock = self.window.ceiling(&self.axis.data_type())?;
        let mut span = self.span(after, clock);
        for _ in 0..MOST_STEPS {
            match self.end(End::Highest, span)? {
                None => break,
                Some((stored, Some(mark))) if clock.is_none_or(|clock| mark <= clock) => {
                    return Ok(Some(Highest { stored, mark }));
                }
                // Round inward instead. A ceiling that is too low only has more rows remembered.
                Some((stored, _)) => {
                    span.below = Some(self.span(clock, None).from.map_or(stored, |from| from.min(stored)))
                }
            }
        }
        Ok(None)
    }

    /// The lowest mark above the window's lower bound, unless that is hard to find.
    pub(super) fn lowest(&self) -> Result<Option<Mark>> {
        let mut span = self.span(self.window.after, None);
        for _ in 0..MOST_STEPS {
            match self.end(End::Lowest, span)? {
                None => break,
                Some((_, Some(mark))) if self.window.after.is_none_or(|after| mark > after) => return Ok(Some(mark)),
                Some((value, _)) => span.from = Some(value + self.axis.tick()),
            }
        }
        Ok(None)
    }
}
