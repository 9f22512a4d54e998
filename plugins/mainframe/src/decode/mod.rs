//! From records to Arrow batches, a column at a time.

mod characters;
mod column;
mod compile;
mod describe;
mod field;
mod placement;
mod segments;
mod settings;
mod vector;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use highwater_core::arrow::array::RecordBatch;
use highwater_core::arrow::datatypes::{Schema, SchemaRef};
use highwater_core::{Context, Result};

pub(crate) use characters::{is_printed, length_of};
pub(crate) use placement::Placement;
pub(crate) use settings::Settings;

use crate::codes;
use crate::layout::Layout;
use crate::options::RecordFormat;
use characters::Characters;
use column::Column;
use compile::Compiled;
use field::{Block, Findings};
use placement::{RECORD_FRAME, Slot};

const BATCH_ROWS: usize = 8192;
const BATCH_WEIGHT: usize = 8 << 20;

/// The most record types that one split warns of.
const MOST_UNLISTED: usize = 5;

/// Why a record is malformed.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub reason: String,
    pub hint: &'static str,
}

impl Fault {
    fn new(reason: String, hint: &'static str) -> Self {
        Self { reason, hint }
    }

    fn short(field: &str, offset: usize, length: usize) -> Self {
        Self::new(
            format!("the record has only {length} bytes, which cuts off field {field} at offset {offset}"),
            "if the file has several record types, set `segments`; if trailing spaces were cut, `short_records: pad`",
        )
    }
}

/// A layout, compiled once for all splits.
pub(crate) struct Program {
    compiled: Compiled,
    pub schema: SchemaRef,
    /// The bytes of the longest record that the copybook describes.
    pub size: usize,
    /// Past this length a record may have only padding.
    longest: usize,
    /// A longer record is malformed, and not just worth a warning.
    refuses_longer: bool,
    /// Data after a record's last field would suggest that its tables keep room for every entry.
    watches_tail: bool,
    /// The layout's offsets and lengths count characters.
    counts_characters: bool,
    /// The file is lines of UTF-8, and nothing says what the layout counts.
    watches_characters: bool,
    space: u8,
}

impl Program {
    pub fn compile(settings: &Settings<'_>) -> Result<Self> {
        let (compiled, options) = (compile::compile(settings)?, settings.options);
        let schema = Arc::new(Schema::new(compiled.columns.iter().map(Column::field).collect::<Vec<_>>()));
        let size = settings.layout.size();
        let longest = size.max(options.record_length.map_or(0, |length| length - options.margin_bytes()));
        let refuses_longer = options.record_format == RecordFormat::Lines;
        let watches_tail = options.record_format == RecordFormat::Fixed
            && options.assumes_odo_storage
            && has_fields_after_counted_table(settings.layout, &compiled);
        let counts_characters = characters::are_counted(settings)?;
        let watches_characters = refuses_longer && settings.file_page.utf8 && options.lengths_count.is_none();
        Ok(Self {
            compiled,
            schema,
            size,
            longest,
            refuses_longer,
            watches_tail,
            counts_characters,
            watches_characters,
            space: settings.file_page.space,
        })
    }

    pub fn counts_characters(&self) -> bool {
        self.counts_characters
    }

    pub fn describe(&self, settings: &Settings<'_>) -> String {
        describe::table(settings.layout, &self.compiled.types)
    }

    /// Whether records differ in length by their own content.
    pub fn varies(&self, settings: &Settings<'_>) -> bool {
        settings.layout.items[settings.layout.record].shrinks || self.compiled.route.segments.is_some()
    }

    /// The length of the record that `data` starts with, by its type and its counts.
    pub fn measure(&self, data: &[u8], scratch: &mut Placement) -> Result<usize, Fault> {
        scratch.reset(&self.compiled.route);
        let slot = Slot { start: 0, end: data.len().min(self.size) as u32, record: 0 };
        let placed = self.compiled.route.place(data, slot, true, scratch);
        placed.fault.map_or(Ok(self.size.saturating_add_signed(placed.shift)), Err)
    }
}

/// Whether `odo_storage` decides where some column is read from.
fn has_fields_after_counted_table(layout: &Layout, compiled: &Compiled) -> bool {
    let loaded = || compiled.types.keys().map(|&id| &layout.items[id]);
    let last_offset = loaded().filter(|item| item.floats).map(|item| item.offset).max();
    let mut tables =
        layout.items.iter().enumerate().filter(|(id, item)| item.counter.is_some() && layout.is_in_record(*id));
    tables.any(|(id, table)| {
        last_offset >= Some(table.offset + table.extent())
            || layout.ancestors(id).any(|outer| layout.items[outer].occurs().is_some())
    })
}

/// Builds the batches of one split.
pub(crate) struct Decoder {
    program: Arc<Program>,
    columns: Vec<Column>,
    placement: Placement,
    rows: usize,
    weight: usize,
    unlisted: Vec<String>,
    has_warned_of_length: bool,
    has_warned_of_tail: bool,
    has_warned_of_characters: bool,
}

impl Decoder {
    pub fn new(program: Arc<Program>) -> Self {
        let (columns, placement) = (program.compiled.columns.clone(), Placement::default());
        Self {
            program,
            columns,
            placement,
            rows: 0,
            weight: 0,
            unlisted: Vec::new(),
            has_warned_of_length: false,
            has_warned_of_tail: false,
            has_warned_of_characters: false,
        }
    }

    /// The rows of the batch so far, those of malformed records included.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.weight >= BATCH_WEIGHT
    }

    /// Adds a row for each of `records`, which lie in `data`, until the batch is full. Returns how many it took, and
    /// the faults among them by index. The row of a record with a fault must not be delivered.
    pub fn append(
        &mut self,
        ctx: &Context,
        data: &[u8],
        records: impl Iterator<Item = Range<usize>>,
    ) -> (usize, BTreeMap<u32, Fault>) {
        if !self.program.counts_characters {
            return self.append_records(ctx, data, records, None);
        }
        let (characters, records) = Characters::of(data, records);
        self.append_records(ctx, &characters.narrow, records.into_iter(), Some(&characters))
    }

    fn append_records(
        &mut self,
        ctx: &Context,
        data: &[u8],
        records: impl Iterator<Item = Range<usize>>,
        characters: Option<&Characters<'_>>,
    ) -> (usize, BTreeMap<u32, Fault>) {
        let program = self.program.clone();
        let route = &program.compiled.route;
        let is_flat = route.steps.is_empty();
        let mut findings = Findings::default();
        self.placement.reset(route);
        for (index, range) in (0..).zip(records) {
            let slot = Slot { start: range.start as u32, end: range.end as u32, record: index };
            if program.watches_characters && !self.has_warned_of_characters {
                self.check_characters(ctx, &data[range.clone()]);
            }
            if range.len() > program.longest {
                findings.faults.extend(self.check_length(ctx, &data[range]).map(|fault| (index, fault)));
            }
            if is_flat {
                self.placement.slots[RECORD_FRAME].push(slot);
            } else {
                let placed = route.place(data, slot, false, &mut self.placement);
                if program.watches_tail && placed.has_spare_entries && placed.fault.is_none() {
                    self.check_tail(ctx, &data[slot.start as usize..slot.end as usize], placed.shift);
                }
                findings.faults.extend(placed.fault.map(|fault| (index, fault)));
                self.weight += placed.weight;
                placed.unlisted.into_iter().for_each(|value| self.warn_of_type(ctx, value));
            }
            self.rows += 1;
            self.weight += program.compiled.weight;
            if self.is_full() {
                break;
            }
        }
        let block = Block { data, placement: &self.placement, characters };
        self.columns.iter_mut().for_each(|column| column.append(&block, &mut findings));
        for path in findings.nulled {
            ctx.warn_as(
                codes::INVALID_NUMBER,
                format!("field {path} holds bytes that are not a number, which were loaded as NULL"),
            );
        }
        for path in findings.redefined {
            ctx.warn_as(codes::REDEFINED, format!(
                "{path} holds invalid values, which were loaded as NULL because it is redefined: if a field says which \
                 view is live, set `segments`"
            ));
        }
        (self.placement.slots[RECORD_FRAME].len(), findings.faults)
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        (self.rows, self.weight) = (0, 0);
        let columns = self.columns.iter_mut().map(Column::finish).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.program.schema.clone(), columns)?)
    }

    fn check_length(&mut self, ctx: &Context, record: &[u8]) -> Option<Fault> {
        const HINT: &str = "if the copybook describes only the start of a record, set `record_length` to the longest";
        let Program { longest, space, refuses_longer, .. } = *self.program;
        if self.has_warned_of_length || record[longest..].iter().all(|&byte| byte == space || byte == 0) {
            return None;
        }
        if refuses_longer {
            let (length, extra) = (record.len(), record.len() - longest);
            let unit = if self.program.counts_characters { "characters" } else { "bytes" };
            let fits_as_characters =
                self.program.watches_characters && length_of(record, longest).is_none_or(|end| end == length);
            return Some(Fault::new(
                format!("the line has {length} {unit}, {extra} more than the copybook describes"),
                if fits_as_characters { "set `lengths_count: characters`" } else { HINT },
            ));
        }
        self.has_warned_of_length = true;
        ctx.warn_as(
            codes::EXTRA_DATA,
            format!("records have data past the {longest} bytes of the copybook, which was not loaded: {HINT}"),
        );
        None
    }

    /// A line that fills the layout to the byte was padded by bytes. Of any other, nothing shows it.
    fn check_characters(&mut self, ctx: &Context, record: &[u8]) {
        if record.len() != self.program.size && !record.is_ascii() {
            self.has_warned_of_characters = true;
            ctx.warn_as(
                codes::LENGTHS,
                "lines have characters of several bytes, so their fields may be cut in the wrong places: set \
                 `lengths_count: characters` if the columns line up in an editor, or else `bytes`",
            );
        }
    }

    /// `shift` is how far the record's last field ends from the end of the full layout.
    fn check_tail(&mut self, ctx: &Context, record: &[u8], shift: isize) {
        let Program { size, space, .. } = *self.program;
        let tail = record.get(size.saturating_add_signed(shift)..size.min(record.len())).unwrap_or_default();
        if !self.has_warned_of_tail && tail.iter().any(|&byte| byte != space && byte != 0) {
            self.has_warned_of_tail = true;
            ctx.warn_as(
                codes::EXTRA_DATA,
                "records have data past their last field, so the fields after a DEPENDING ON table may be read from \
                 the wrong place: set `odo_storage: maximum` if the table keeps room for every entry, or else `actual`",
            );
        }
    }

    fn warn_of_type(&mut self, ctx: &Context, value: String) {
        if self.unlisted.len() < MOST_UNLISTED && !self.unlisted.contains(&value) {
            ctx.warn_as(
                codes::UNLISTED_TYPE,
                format!("`segments.groups` does not list the record type {value}, so every group is NULL there"),
            );
            self.unlisted.push(value);
        }
    }
}
