//! Turning a layout into the steps that place a record and the columns that read it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use highwater_core::types::MAX_COLUMNS;
use highwater_core::{Error, Result};

use super::column::Column;
use super::field::{Content, Field, OnInvalid, OnShort};
use super::placement::{Area, Counter, RECORD_FRAME, Route, Step, Table, Varchar, View};
use super::segments::Segments;
use super::settings::Settings;
use crate::layout::{Float, Form, Item, ItemId, Layout, Number, Script, Storage};
use crate::options::{Fill, Fillers, OnInvalidNumber};
use crate::value::{FloatReader, Lookup, NumberReader, TextReader};

/// The most that the columns of one record may weigh. Views and tables multiply its bytes.
const MAX_WEIGHT: usize = 256 << 20;

/// What a value weighs besides its bytes.
const VALUE_WEIGHT: usize = 16;

pub(super) struct Compiled {
    pub route: Route,
    pub columns: Vec<Column>,
    /// Roughly the bytes that a record's columns take, without the entries of its tables.
    pub weight: usize,
    /// The type of each item that has a column, for people.
    pub types: BTreeMap<ItemId, String>,
}

pub(super) fn compile(settings: &Settings<'_>) -> Result<Compiled> {
    let Settings { layout, options, .. } = settings;
    let route = Route { frames: RECORD_FRAME + 1, pads: settings.on_short() == OnShort::Pad, ..Route::default() };
    let mut compiler = Compiler {
        layout,
        settings,
        route,
        counters: HashMap::new(),
        segments: HashMap::new(),
        types: BTreeMap::new(),
        full_weight: 0,
    };
    compiler.prepare_counters();
    if let Some(segments) = &options.segments {
        compiler.prepare_segments(segments)?;
    }
    let mut level = Level { steps: Vec::new(), frame: Some((RECORD_FRAME, 0)), weight: 0, repeats: 1 };
    let columns = compiler.siblings(&layout.columns, &mut level, false)?;
    if columns.is_empty() {
        return Err(Error::config("the copybook has only FILLER").with_hint("set `fillers: keep` to load it"));
    }
    let route = Route { steps: level.steps, ..compiler.route };
    Ok(Compiled { route, columns, weight: level.weight, types: compiler.types })
}

struct Compiler<'a> {
    layout: &'a Layout,
    settings: &'a Settings<'a>,
    route: Route,
    counters: HashMap<ItemId, usize>,
    segments: HashMap<ItemId, usize>,
    types: BTreeMap<ItemId, String>,
    /// The weight of a record whose tables are full.
    full_weight: usize,
}

/// The steps of a record, a view or a table's entry, while they are being written.
struct Level {
    steps: Vec<Step>,
    /// The frame that the next item is in, and its offset. `None` where a new one must start.
    frame: Option<(usize, usize)>,
    weight: usize,
    /// How often a record may hold it.
    repeats: usize,
}

impl<'a> Compiler<'a> {
    fn prepare_counters(&mut self) {
        for id in self.layout.items.iter().filter_map(|item| item.counter) {
            self.counters.entry(id).or_insert_with(|| {
                self.route
                    .counters
                    .push(Counter { probe: self.settings.probe(id), floats: self.layout.items[id].floats });
                self.route.counters.len() - 1
            });
        }
    }

    /// What `counts` says of a table.
    fn codes(&self, id: ItemId) -> Result<Option<Box<Lookup<usize>>>> {
        let counts = &self.settings.field(id).counts;
        let counter = self.layout.items[id].counter.filter(|_| !counts.is_empty());
        counter
            .map(|counter| Lookup::of_table(self.settings.probe(counter), "counts", counts.clone()).map(Box::new))
            .transpose()
    }

    fn prepare_segments(&mut self, segments: &crate::options::Segments) -> Result<()> {
        let probe = |name: &String| Ok(self.settings.probe(self.layout.find_fixed("segments.field", name)?));
        let probes: Vec<_> = segments.field.iter().map(probe).collect::<Result<_>>()?;
        let mut types = Segments::new(probes, segments.on_unlisted);
        for (name, values) in &segments.groups {
            let id = self.layout.find("segments.groups", name)?;
            if !self.layout.is_in_record(id) {
                return Err(Error::config(format!(
                    "`segments.groups` names `{name}`, which is not a part of the record"
                )));
            }
            let next = self.segments.len();
            let index = *self.segments.entry(id).or_insert(next);
            types.list(name, index, values)?;
        }
        self.route.segments = Some(types);
        Ok(())
    }

    /// The frame in which `offset` lies, and the offset at which that starts.
    fn frame(&mut self, level: &mut Level, offset: usize) -> (usize, usize) {
        *level.frame.get_or_insert_with(|| {
            level.steps.push(Step::Frame { frame: self.route.frames, offset });
            self.route.frames += 1;
            (self.route.frames - 1, offset)
        })
    }

    /// `in_view`: they are in a REDEFINES view that may not be the live one.
    fn siblings(&mut self, siblings: &[ItemId], level: &mut Level, in_view: bool) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for area in self.layout.areas(siblings) {
            let is_listed = area.iter().any(|id| self.segments.contains_key(id));
            let shrinks = area.iter().any(|&id| self.layout.items[id].shrinks);
            if let (&[id], false) = (area, is_listed) {
                columns.extend(self.item(id, level, in_view)?);
                continue;
            }
            let end = |id: ItemId| self.layout.items[id].offset + self.layout.items[id].extent();
            let area_end = area.iter().map(|&id| end(id)).max().unwrap_or(0);
            let slacks: Vec<_> = area.iter().map(|&id| area_end - end(id)).collect();
            let has_rivals = in_view || is_listed || area.iter().filter(|&&id| self.is_loaded(id)).count() > 1;
            let mut views = Vec::new();
            for (&id, slack) in area.iter().zip(slacks) {
                let segment = self.segments.get(&id).copied();
                let frame = level.frame.filter(|_| segment.is_none());
                let mut view = Level { steps: Vec::new(), frame, weight: 0, repeats: level.repeats };
                columns.extend(self.item(id, &mut view, has_rivals && segment.is_none())?);
                level.weight += view.weight;
                views.push(View { segment, slack, steps: view.steps });
            }
            if !is_listed && views.iter().all(|view| view.steps.is_empty()) {
                continue;
            }
            let ends_record = level.repeats == 1 && area_end == self.layout.size();
            level.steps.push(Step::Area(Area { views, shrinks: shrinks || ends_record }));
            level.frame = level.frame.filter(|_| !shrinks);
        }
        Ok(columns)
    }

    /// Whether it gives a column. A view that gives none does not compete with the others.
    fn is_loaded(&self, id: ItemId) -> bool {
        let item = &self.layout.items[id];
        match item.storage {
            Some(_) => item.entry.name.is_some() || self.settings.options.fillers == Fillers::Keep,
            None => item.is_varchar || item.children.iter().any(|&child| self.is_loaded(child)),
        }
    }

    /// The path of the outermost redefined item that holds `id`, unless `id` is in a view that redefines another.
    fn redefined(&self, id: ItemId) -> Option<String> {
        let Layout { items, record, .. } = self.layout;
        let mut outermost = None;
        for id in std::iter::once(id).chain(self.layout.ancestors(id)).take_while(|id| id != record) {
            if items[id].overlays {
                return None;
            }
            let siblings = &items[items[id].parent].children;
            if siblings.get(siblings.partition_point(|&other| other <= id)).is_some_and(|&next| items[next].overlays) {
                outermost = Some(id);
            }
        }
        outermost.map(|id| self.layout.path(id))
    }

    fn item(&mut self, id: ItemId, level: &mut Level, in_view: bool) -> Result<Option<Column>> {
        let item = &self.layout.items[id];
        let Some(occurs) = item.occurs() else { return self.entry(id, level, in_view) };
        let mut entry = Level { steps: Vec::new(), frame: None, weight: 0, repeats: level.repeats * occurs.max };
        let column = self.entry(id, &mut entry, in_view)?;
        if column.is_none() && !item.shrinks {
            return Ok(None);
        }
        self.weigh(item, &mut entry, 0)?;
        self.weigh(item, level, 0)?;
        let list = self.route.lists;
        self.route.lists += 1;
        level.steps.push(Step::Table(Table {
            name: item.name().to_owned(),
            list,
            min: occurs.min,
            max: occurs.max,
            counter: item.counter.and_then(|counter| self.counters.get(&counter).copied()),
            codes: self.codes(id)?,
            entry_size: item.size,
            entry_weight: entry.weight,
            shrinks: item.shrinks,
            tolerant: in_view,
            steps: entry.steps,
        }));
        level.frame = level.frame.filter(|_| !item.shrinks);
        self.types.entry(id).and_modify(|name| *name = format!("list of {name}"));
        Ok(column.map(|column| Column::list(list, column)))
    }

    /// An item, or one entry of it if it is a table.
    fn entry(&mut self, id: ItemId, level: &mut Level, in_view: bool) -> Result<Option<Column>> {
        let item = &self.layout.items[id];
        if let Some(&counter) = self.counters.get(&id).filter(|_| item.floats) {
            level.steps.push(Step::Counter { counter, offset: item.offset });
        }
        let column = match &item.storage {
            Some(_) if !self.is_loaded(id) => return Ok(None),
            Some(storage) => {
                let (frame, origin) = self.frame(level, item.offset);
                self.weigh(item, level, item.size)?;
                self.leaf(id, storage, self.field(id, storage, frame, item.offset - origin, in_view))?
            }
            None if item.is_varchar => self.varchar(id, level, in_view)?,
            None => {
                let (frame, _) = self.frame(level, item.offset);
                let children = self.siblings(&item.children, level, in_view)?;
                if children.is_empty() {
                    return Ok(None);
                }
                self.weigh(item, level, 0)?;
                Column::group(&item.column, frame, children)
            }
        };
        self.types.insert(id, super::describe::type_name(&column.data_type));
        if self.types.len() > MAX_COLUMNS {
            return Err(item.entry.place.error(format!("the copybook has more than {MAX_COLUMNS} columns")));
        }
        Ok(Some(column))
    }

    fn weigh(&mut self, item: &Item, level: &mut Level, bytes: usize) -> Result<()> {
        level.weight += bytes + VALUE_WEIGHT;
        self.full_weight = self.full_weight.saturating_add((bytes + VALUE_WEIGHT).saturating_mul(level.repeats));
        if self.full_weight > MAX_WEIGHT {
            let message =
                format!("with `{}`, the values of one record pass the limit of {} MiB", item.name(), MAX_WEIGHT >> 20);
            return Err(item.entry.place.error(message));
        }
        Ok(())
    }

    fn varchar(&mut self, id: ItemId, level: &mut Level, in_view: bool) -> Result<Column> {
        let item = &self.layout.items[id];
        let (length, text) = (item.children[0], &self.layout.items[item.children[1]]);
        let storage = text.storage.as_ref().unwrap_or(&Storage::Bytes);
        let frame = self.route.frames;
        self.route.frames += 1;
        let shrinks = self.settings.options.varchar == crate::options::Varchar::Unpadded;
        let width = if matches!(storage, Storage::Text(Script::Utf16 | Script::DoubleByte)) { 2 } else { 1 };
        let (length, offset, size) = (self.settings.probe(length), text.offset, text.size);
        let null_indicator = self.settings.null_indicator(id);
        level.steps.push(Step::Varchar(Varchar {
            length,
            frame,
            offset,
            size,
            width,
            shrinks,
            tolerant: in_view,
            null_indicator,
        }));
        level.frame = level.frame.filter(|_| !shrinks);
        self.weigh(item, level, size)?;
        let field = self.field(id, storage, frame, 0, in_view);
        self.leaf(id, storage, Field { length: size, on_short: OnShort::Pad, null_indicator: None, ..field })
    }

    fn field(&self, id: ItemId, storage: &Storage, frame: usize, offset: usize, in_view: bool) -> Field {
        let (options, page) = (self.settings.options, self.settings.page(id));
        let is_text = matches!(storage, Storage::Text(_));
        let fills = self.settings.field(id).null_if.iter().chain(options.text_null_if.iter().filter(|_| is_text));
        let byte = |fill: &Fill| match fill {
            Fill::Spaces => page.space,
            Fill::LowValues => 0x00,
            Fill::HighValues => 0xFF,
        };
        let content = match storage {
            Storage::Text(_) | Storage::Bytes => Content::Text,
            Storage::Number(Number { form: Form::Zoned(_) | Form::Edited { .. }, national: false, .. })
            | Storage::Float(Float::Display { .. }) => Content::Printed,
            _ => Content::Other,
        };
        let picture = self.layout.items[id].entry.picture.as_ref().map(|(text, _)| format!(" of PIC {text}"));
        Field {
            path: self.layout.path(id),
            label: match storage {
                Storage::Text(Script::CodePage | Script::DoubleByte) => format!("text in {}", page.name),
                Storage::Text(_) => storage.label().to_owned(),
                _ => format!("a valid {}{}", storage.label(), picture.unwrap_or_default()),
            },
            hint: match storage {
                Storage::Text(_) => "check `encoding`, or declare the column `binary` under `columns`",
                Storage::Number(Number { form: Form::Zoned(_), .. }) => {
                    "check the offsets with `highwater layout`. `numbers: lenient` reads padded digits, and \
                     `on_invalid_number: set_null` loads what is no number as NULL"
                }
                _ => {
                    "check the offsets with `highwater layout`. `on_invalid_number: set_null` loads such a field as NULL"
                }
            },
            frame,
            offset,
            length: self.layout.items[id].size,
            content,
            on_invalid: match options.on_invalid_number {
                _ if in_view => OnInvalid::Null,
                OnInvalidNumber::SetNull if !is_text => OnInvalid::NullAndWarn,
                _ => OnInvalid::Malformed,
            },
            redefined: if in_view && options.segments.is_none() { self.redefined(id) } else { None },
            on_short: if in_view { OnShort::KeepText } else { self.settings.on_short() },
            null_fills: fills.map(byte).collect(),
            null_indicator: self.settings.null_indicator(id),
            space: page.space,
        }
    }

    fn leaf(&self, id: ItemId, storage: &Storage, field: Field) -> Result<Column> {
        let (item, options, page) = (&self.layout.items[id], self.settings.options, Arc::clone(self.settings.page(id)));
        let name = &item.column;
        Ok(match storage {
            _ if self.settings.is_binary(&field.path) => {
                Column::text(name, Field { content: Content::Text, ..field }, None)
            }
            Storage::Bytes => Column::text(name, field, None),
            Storage::Text(Script::DoubleByte) if !page.has_double_bytes() => {
                let message = format!("`{}` is double-byte text, which the code page {} lacks", item.name(), page.name);
                return Err(item
                    .entry
                    .place
                    .error(message)
                    .with_hint("set `encoding` to a page such as cp939 or cp937"));
            }
            &Storage::Text(script) => {
                let reader =
                    TextReader { script, page, trim: options.trim, inner_low_values: options.inner_low_values };
                Column::text(name, field, Some(reader))
            }
            Storage::Number(number) => {
                Column::number(name, storage.data_type(), field, NumberReader::new(number, page, options))
            }
            &Storage::Float(float) => Column::float(name, storage.data_type(), field, FloatReader { float, page }),
        })
    }
}
