//! Finding where things are in a record.
//!
//! A *frame* is a stretch of the layout in which offsets are fixed: the record itself, an entry of a table, a listed
//! group, or what follows a table that shrinks. One pass over each record notes where its frames start, and columns are
//! then decoded one at a time from those [`Slot`]s. A flat layout has one frame, and no steps to take.

use super::Fault;
use super::field::NullMark;
use super::segments::Segments;
use crate::options::OnUnlisted;
use crate::value::{Lookup, Probe};

/// One occurrence of a frame. Positions are in the block.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub start: u32,
    /// Where the record's bytes end.
    pub end: u32,
    /// The record's index in the block, or [`ABSENT`].
    pub record: u32,
}

/// Marks a slot whose frame is not in this record. It has no bytes, and everything in it is NULL.
pub(super) const ABSENT: u32 = u32::MAX;

/// The frame that starts with the record.
pub(super) const RECORD_FRAME: usize = 0;

#[derive(Debug)]
pub(super) enum Step {
    /// A frame starts at this offset.
    Frame {
        frame: usize,
        offset: usize,
    },
    /// A counter whose place varies is at this offset.
    Counter {
        counter: usize,
        offset: usize,
    },
    Table(Table),
    Varchar(Varchar),
    Area(Area),
}

#[derive(Debug)]
pub(super) struct Table {
    pub name: String,
    /// Its index in [`Placement::lengths`].
    pub list: usize,
    pub min: usize,
    pub max: usize,
    pub counter: Option<usize>,
    /// The entries for each value, if the counter holds a code.
    pub codes: Option<Box<Lookup<usize>>>,
    pub entry_size: usize,
    /// Roughly the bytes that one entry's columns take.
    pub entry_weight: usize,
    pub shrinks: bool,
    /// A bad count makes it NULL rather than the record malformed.
    pub tolerant: bool,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub(super) struct Varchar {
    pub length: Probe,
    /// The text's own frame, which ends where the text does.
    pub frame: usize,
    pub offset: usize,
    pub size: usize,
    /// The bytes of a character.
    pub width: usize,
    pub shrinks: bool,
    pub tolerant: bool,
    pub null_indicator: Option<NullMark>,
}

/// Items that share their bytes.
#[derive(Debug)]
pub(super) struct Area {
    pub views: Vec<View>,
    /// It ends where the longest of the views in use does.
    pub shrinks: bool,
}

#[derive(Debug)]
pub(super) struct View {
    /// Its index among the groups that `segments` lists.
    pub segment: Option<usize>,
    /// How much shorter than the area it is.
    pub slack: usize,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub(super) struct Counter {
    pub probe: Probe,
    pub floats: bool,
}

/// The steps that place a record.
#[derive(Debug, Default)]
pub(super) struct Route {
    pub steps: Vec<Step>,
    pub counters: Vec<Counter>,
    pub segments: Option<Segments>,
    pub frames: usize,
    pub lists: usize,
    /// A record may end early, so one that ends before a counter has nothing to count.
    pub pads: bool,
}

/// Where the frames of a block's records are.
#[derive(Debug, Clone, Default)]
pub(crate) struct Placement {
    pub(super) slots: Vec<Vec<Slot>>,
    /// For each table, the entries of each of its occurrences.
    pub(super) lengths: Vec<Vec<Option<u32>>>,
    /// Where each floating counter was last met.
    counters: Vec<Option<usize>>,
    /// Room for [`Segments::groups_of`].
    type_numbers: Vec<usize>,
}

impl Placement {
    pub(super) fn reset(&mut self, route: &Route) {
        self.slots.resize(route.frames, Vec::new());
        self.lengths.resize(route.lists, Vec::new());
        self.counters.resize(route.counters.len(), None);
        self.slots.iter_mut().for_each(Vec::clear);
        self.lengths.iter_mut().for_each(Vec::clear);
    }
}

/// What the pass over one record found.
#[derive(Debug, Default)]
pub(super) struct Placed {
    /// How far its end is from that of the full layout. Not above 0.
    pub shift: isize,
    /// The weight of its tables' entries.
    pub weight: usize,
    /// A table that shrinks is not full.
    pub has_spare_entries: bool,
    pub fault: Option<Fault>,
    /// Its type, if no group lists it.
    pub unlisted: Option<String>,
}

impl Route {
    /// Adds the slots of the record that `slot` spans in `data`. When `measuring`, no bad count is tolerated.
    pub(super) fn place(&self, data: &[u8], slot: Slot, measuring: bool, placement: &mut Placement) -> Placed {
        let record = &data[slot.start as usize..slot.end as usize];
        placement.slots[RECORD_FRAME].push(slot);
        placement.counters.fill(None);
        let placed = Placed::default();
        let mut walk = Walk { route: self, record, slot, placement, groups: &[], present: true, measuring, placed };
        if let Some(segments) = &self.segments {
            walk.choose_groups(segments);
        }
        walk.steps(&self.steps);
        walk.placed
    }
}

struct Walk<'a> {
    route: &'a Route,
    record: &'a [u8],
    slot: Slot,
    placement: &'a mut Placement,
    /// The listed groups that this record fills.
    groups: &'a [usize],
    /// False inside a group that it does not fill, and after a count that leaves positions unknown.
    present: bool,
    measuring: bool,
    placed: Placed,
}

impl<'a> Walk<'a> {
    fn choose_groups(&mut self, segments: &'a Segments) {
        match segments.groups_of(self.record, &mut self.placement.type_numbers) {
            Ok(Some(groups)) => self.groups = groups,
            Ok(None) if segments.on_unlisted == OnUnlisted::Load && !self.measuring => {
                self.placed.unlisted = Some(segments.describe_type(self.record));
            }
            Ok(None) => self.fail(segments.unlisted(self.record)),
            Err(fault) => self.fail(fault),
        }
    }

    /// Whether the record ends, as it may, before the field at `at`.
    fn ends_before(&self, at: usize) -> bool {
        self.route.pads && !self.measuring && at >= self.record.len()
    }

    /// The fault of a count that the record's end cuts. Padding cannot complete a count.
    fn cut_count(&self, probe: &Probe, at: usize) -> Fault {
        let fault = Fault::short(&probe.name, at, self.record.len());
        if self.route.pads { Fault { hint: COUNT_HINT, ..fault } } else { fault }
    }

    fn fail(&mut self, fault: Fault) {
        self.placed.fault.get_or_insert(fault);
    }

    /// The position in the record of what the layout has at `offset`.
    fn at(&self, offset: usize) -> usize {
        offset.saturating_add_signed(self.placed.shift)
    }

    fn slot_at(&self, offset: usize) -> Slot {
        let start = self.slot.start + self.at(offset) as u32;
        if self.present { Slot { start, ..self.slot } } else { Slot { start: 0, end: 0, record: ABSENT } }
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Frame { frame, offset } => {
                    let slot = self.slot_at(*offset);
                    self.placement.slots[*frame].push(slot);
                }
                Step::Counter { counter, offset } => {
                    self.placement.counters[*counter] = self.present.then(|| self.at(*offset));
                }
                Step::Table(table) => self.table(table),
                Step::Varchar(varchar) => self.varchar(varchar),
                Step::Area(area) => self.area(area),
            }
        }
    }

    fn table(&mut self, table: &Table) {
        let count = match table.counter {
            _ if !self.present => None,
            None => Some(table.max),
            Some(counter) => {
                let count = self.count(table, counter);
                self.tolerate(count, table.tolerant, table.shrinks)
            }
        };
        self.placement.lengths[table.list].push(count.map(|count| count as u32));
        self.placed.has_spare_entries |= table.shrinks && count.is_some_and(|count| count < table.max);
        let before = self.placed.shift;
        for _ in 0..count.unwrap_or(0) {
            self.steps(&table.steps);
            self.placed.shift += table.entry_size as isize;
            self.placed.weight += table.entry_weight;
        }
        let full = (table.max * table.entry_size) as isize;
        self.placed.shift = if table.shrinks && count.is_some() { self.placed.shift - full } else { before };
    }

    fn count(&self, table: &Table, index: usize) -> Result<usize, Fault> {
        let Counter { probe, floats } = &self.route.counters[index];
        let at = if *floats { self.placement.counters[index] } else { Some(probe.offset) };
        let at = at.ok_or_else(|| Fault::new(format!("{} is not in this type of record", probe.name), COUNT_HINT))?;
        if self.ends_before(at) && !table.tolerant {
            return Ok(0);
        }
        let bytes = self.record.get(at..at + probe.length).ok_or_else(|| self.cut_count(probe, at))?;
        let count = match &table.codes {
            Some(codes) => codes.get(bytes).map(|&count| count as u64),
            None => probe.count(bytes),
        };
        let Table { name, min, max, .. } = table;
        count.filter(|count| (*min as u64..=*max as u64).contains(count)).map(|count| count as usize).ok_or_else(|| {
            let holds = format!("field {} at offset {at} holds {}", probe.name, probe.describe(bytes));
            Fault::new(format!("{holds}, but {name} has {min} to {max} entries"), COUNT_HINT)
        })
    }

    /// The count, if it is good. If later items move with it and it is not, their place is unknown.
    fn tolerate(&mut self, count: Result<usize, Fault>, tolerant: bool, moves_others: bool) -> Option<usize> {
        count
            .map_err(|fault| {
                self.present &= !moves_others;
                if !tolerant || (self.measuring && moves_others) {
                    self.fail(fault);
                }
            })
            .ok()
    }

    fn varchar(&mut self, varchar: &Varchar) {
        let at = self.at(varchar.length.offset);
        let is_null = |text_bytes: usize| {
            let length = varchar.offset - varchar.length.offset + text_bytes;
            varchar.null_indicator.is_some_and(|mark| mark.is_set(self.record, at, length))
        };
        let stored = if varchar.shrinks { self.text_bytes(varchar).unwrap_or(0) } else { varchar.size };
        let is_null = is_null(stored) || self.ends_before(at);
        let bytes = if self.present && !self.ends_before(at) && (varchar.shrinks || !is_null) {
            let bytes = self.text_bytes(varchar);
            self.tolerate(bytes, varchar.tolerant, varchar.shrinks)
        } else {
            None
        };
        let slot = self.slot_at(varchar.offset);
        self.placement.slots[varchar.frame].push(match bytes.filter(|_| !is_null) {
            Some(bytes) => Slot { end: slot.start + bytes as u32, ..slot },
            None => Slot { start: 0, end: 0, record: ABSENT },
        });
        if let (Some(bytes), true) = (bytes, varchar.shrinks) {
            self.placed.shift -= (varchar.size - bytes) as isize;
        }
    }

    fn text_bytes(&self, Varchar { length: probe, offset, size, width, .. }: &Varchar) -> Result<usize, Fault> {
        let (at, short) = (self.at(probe.offset), |at| self.cut_count(probe, at));
        let bytes = self.record.get(at..at + probe.length).ok_or_else(|| short(at))?;
        let length = probe.count(bytes).filter(|&length| length <= (size / width) as u64).ok_or_else(|| {
            let holds = format!("field {} at offset {at} holds {}", probe.name, probe.describe(bytes));
            Fault::new(format!("{holds}, but its text has room for {}", size / width), "check `varchar`")
        })?;
        let end = self.at(*offset) + length as usize * width;
        if end > self.record.len() { Err(short(end)) } else { Ok(length as usize * width) }
    }

    fn area(&mut self, area: &Area) {
        let (shift, present) = (self.placed.shift, self.present);
        let (mut end, mut is_lost) = (None, false);
        for view in &area.views {
            let is_used = present && view.segment.is_none_or(|segment| self.groups.contains(&segment));
            (self.placed.shift, self.present) = (shift, is_used);
            self.steps(&view.steps);
            is_lost |= is_used && !self.present;
            if self.present {
                end = end.max(Some(self.placed.shift - view.slack as isize));
            }
        }
        self.placed.shift = end.filter(|_| area.shrinks).unwrap_or(shift);
        self.present = present && !(is_lost && end.is_none());
    }
}

const COUNT_HINT: &str = "check the copybook and `odo_storage` against `highwater layout`";
