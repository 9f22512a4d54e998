//! The tree of a copybook's items, with their offsets and sizes.
//!
//! Offsets are those of a record whose tables are all full. Where a table shrinks, later items move up at run time.

mod names;
mod storage;

use highwater_core::{Error, Result};

pub(crate) use storage::{Float, Form, Number, Script, Storage};

use crate::copybook::{Entry, Occurs};
use crate::options::{OdoStorage, Options, Varchar};
use names::fold;
use storage::Inherited;

/// The longest record.
pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;

/// The most tables inside one another.
const MAX_TABLE_DEPTH: usize = 16;

/// The most tables with DEPENDING ON.
const MAX_COUNTED_TABLES: usize = 1000;

/// An index into [`Layout::items`]. Items are numbered in the order in which they are written.
pub(crate) type ItemId = usize;

/// Stands above the 01 levels.
const ROOT: ItemId = 0;

#[derive(Debug, Clone, Default)]
pub(crate) struct Item {
    pub entry: Entry,
    /// Its name as a column or a field of a struct, unique among its siblings.
    pub column: String,
    pub parent: ItemId,
    pub children: Vec<ItemId>,
    /// `None` for a group.
    pub storage: Option<Storage>,
    /// From the start of the record, in the first entry of any table round it.
    pub offset: usize,
    /// Its bytes, or those of one entry if it is a table.
    pub size: usize,
    /// It is another view of the bytes of the sibling before it.
    pub overlays: bool,
    /// It is a Db2 VARCHAR that is read as one column: its children are the length and the text.
    pub is_varchar: bool,
    /// It may take fewer bytes than its [extent](Self::extent).
    pub shrinks: bool,
    /// It is in a table or after something that shrinks, so `offset` alone does not find it.
    pub floats: bool,
    /// The field that counts its entries.
    pub counter: Option<ItemId>,
}

impl Item {
    /// Its name in the copybook.
    pub fn name(&self) -> &str {
        self.entry.name.as_deref().unwrap_or("FILLER")
    }

    pub fn occurs(&self) -> Option<&Occurs> {
        self.entry.occurs.as_ref()
    }

    /// Its bytes with every entry.
    pub fn extent(&self) -> usize {
        self.size.saturating_mul(self.occurs().map_or(1, |occurs| occurs.max))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub items: Vec<Item>,
    /// The item that is read as the record.
    pub record: ItemId,
    /// The items that become the table's columns.
    pub columns: Vec<ItemId>,
}

impl Layout {
    pub fn new(entries: Vec<Entry>, options: &Options) -> Result<Self> {
        let mut layout = Self { items: tree(entries), record: ROOT, columns: Vec::new() };
        layout.measure(ROOT, 0, Context::default(), options)?;
        layout.name_columns();
        layout.find_counters()?;
        if let Some(name) = &options.record {
            layout.record = layout.top_level(name)?;
        } else if let [lone] = layout.items[ROOT].children[..]
            && layout.items[lone].entry.level == 1
        {
            layout.record = lone;
        }
        let record = &layout.items[layout.record];
        let is_plain_group = record.storage.is_none() && record.occurs().is_none() && !record.is_varchar;
        layout.columns = if is_plain_group { record.children.clone() } else { vec![layout.record] };
        Ok(layout)
    }

    /// The bytes of the longest record.
    pub fn size(&self) -> usize {
        self.items[self.record].extent()
    }

    /// Warnings of pictures such as `999,99`, whose comma is more likely a decimal point than a separator.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        self.items.iter().filter_map(|item| {
            let Some(Storage::Number(Number { form: Form::Edited { symbols }, digits, .. })) = &item.storage else {
                return None;
            };
            let comma = symbols.iter().rposition(|&symbol| symbol == b',').filter(|_| digits.scale == 0)?;
            let (picture, _) = item.entry.picture.as_ref()?;
            let after = symbols[comma..].iter().filter(|symbol| b"9Z*".contains(symbol)).count();
            matches!(after, 1 | 2 | 4..).then(|| {
                format!("`{}` has PIC {picture}, and is read as a whole number: check `decimal_point`", item.name())
            })
        })
    }

    /// The 01 levels.
    pub fn top_levels(&self) -> impl Iterator<Item = ItemId> {
        self.items[ROOT].children.iter().copied().filter(|&id| self.items[id].entry.level == 1)
    }

    /// The groups round an item, innermost first.
    pub fn ancestors(&self, id: ItemId) -> impl Iterator<Item = ItemId> {
        std::iter::successors(Some(self.items[id].parent), |&id| Some(self.items[id].parent))
            .take_while(|&id| id != ROOT)
    }

    /// `siblings` in runs that share their bytes.
    pub fn areas<'a>(&self, siblings: &'a [ItemId]) -> Vec<&'a [ItemId]> {
        siblings.chunk_by(|_, &next| self.items[next].overlays).collect()
    }

    /// Gives an item and those under it their offsets and sizes. Returns the widest boundary that SYNC asks of them.
    fn measure(&mut self, id: ItemId, start: usize, mut context: Context, options: &Options) -> Result<usize> {
        let item = &mut self.items[id];
        context.clauses = context.clauses.under(&item.entry);
        context.tables += usize::from(item.occurs().is_some());
        if context.tables > MAX_TABLE_DEPTH {
            return Err(item.entry.place.error(format!("OCCURS is nested more than {MAX_TABLE_DEPTH} deep")));
        }
        (item.offset, item.floats) = (start, context.after_shrinking || context.tables > 0);
        let alignment = match (item.children.is_empty(), &item.entry.picture) {
            (true, _) => {
                let (storage, size) = Storage::of(&item.entry, context.clauses, options)?;
                let alignment =
                    if context.clauses.synchronized && !item.overlays { storage.alignment(size) } else { 1 };
                (item.storage, item.size, item.offset) = (Some(storage), size, start.next_multiple_of(alignment));
                alignment
            }
            (false, Some((_, place))) => {
                return Err(place.error(format!("`{}` has a picture, so it cannot have items under it", item.name())));
            }
            (false, None) => self.measure_children(id, context, options)?,
        };
        let is_varchar = options.varchar != Varchar::Group && self.is_length_and_text(id);
        let item = &mut self.items[id];
        if let Some(occurs) = &item.entry.occurs {
            item.size = item.size.next_multiple_of(alignment);
            item.shrinks |= occurs.depending_on.is_some() && options.odo_storage == OdoStorage::Actual;
        }
        item.is_varchar = is_varchar;
        item.shrinks |= is_varchar && options.varchar == Varchar::Unpadded;
        if item.offset.saturating_add(item.extent()) > MAX_RECORD_BYTES {
            let message = format!("`{}` takes the record past the limit of {MAX_RECORD_BYTES} bytes", item.name());
            return Err(item.entry.place.error(message));
        }
        Ok(alignment)
    }

    fn measure_children(&mut self, id: ItemId, mut context: Context, options: &Options) -> Result<usize> {
        let (children, start) = (self.items[id].children.clone(), self.items[id].offset);
        let (mut end, mut alignment, mut shrinks) = (start, 1, false);
        let mut area_start = 0;
        for (index, &child) in children.iter().enumerate() {
            self.items[child].overlays = self.overlays(child, &children[area_start..index])?;
            let mut at = self.items[children[area_start]].offset;
            if !self.items[child].overlays {
                (area_start, at) = (index, end);
                context.after_shrinking |= shrinks;
            }
            alignment = alignment.max(self.measure(child, at, context, options)?);
            end = end.max(self.items[child].offset + self.items[child].extent());
            shrinks |= self.items[child].shrinks;
        }
        (self.items[id].size, self.items[id].shrinks) = (end - start, shrinks);
        Ok(alignment)
    }

    /// Whether an item is another view of `area`, the siblings just before it that share their bytes.
    fn overlays(&self, id: ItemId, area: &[ItemId]) -> Result<bool> {
        let entry = &self.items[id].entry;
        match (&entry.redefines, area.last()) {
            // A copybook may begin by redefining an item of the program that copies it.
            (_, None) if entry.level == 1 || id == 1 => Ok(false),
            _ if entry.level == 1 => Ok(true),
            (None, _) => Ok(false),
            (Some((name, _)), _) if area.iter().any(|&view| self.items[view].name().eq_ignore_ascii_case(name)) => {
                Ok(true)
            }
            (Some((name, place)), before) => {
                let before = before.map_or("nothing".to_owned(), |&id| format!("`{}`", self.items[id].name()));
                Err(place.error(format!("cannot redefine `{name}`: {before} comes just before at this level")))
            }
        }
    }

    fn is_length_and_text(&self, id: ItemId) -> bool {
        let [length, text] = self.items[id].children[..] else { return false };
        let (length, text) = (&self.items[length], &self.items[text]);
        [length, text].iter().all(|item| item.entry.level == 49 && item.occurs().is_none() && !item.overlays)
            && matches!(length.storage, Some(Storage::Number(_)))
            && matches!(text.storage, Some(Storage::Text(_)))
    }

    /// Of the fields with the counter's name, takes the one that shares most groups with the table.
    fn find_counters(&mut self) -> Result<()> {
        let mut counted = 0;
        for table in 0..self.items.len() {
            let Some((name, place)) = self.items[table].occurs().and_then(|occurs| occurs.depending_on.clone()) else {
                continue;
            };
            counted += 1;
            if counted > MAX_COUNTED_TABLES {
                return Err(place.error(format!("more than {MAX_COUNTED_TABLES} tables have DEPENDING ON")));
            }
            let round: Vec<_> = self.ancestors(table).collect();
            let shared = |id| self.ancestors(id).find(|group| round.contains(group));
            let fields = self.named(&name).into_iter().filter(|&id| self.items[id].storage.is_some());
            let Some(counter) = fields.max_by_key(|&id| (shared(id), id < table)) else {
                return Err(place.error(format!("DEPENDING ON names `{name}`, which is not a field of the copybook")));
            };
            let is_table = |id: &ItemId| self.items[*id].occurs().is_some();
            let own_table = [counter].into_iter().chain(self.ancestors(counter)).find(is_table);
            if own_table.is_some_and(|own| !round.contains(&own)) || (self.items[counter].floats && counter > table) {
                return Err(place.error(format!("`{name}` must come before the table that it counts, and not repeat")));
            }
            self.items[table].counter = Some(counter);
        }
        Ok(())
    }

    fn top_level(&self, name: &str) -> Result<ItemId> {
        self.top_levels().find(|&id| fold(self.items[id].name()) == fold(name)).ok_or_else(|| {
            let names: Vec<_> = self.top_levels().map(|id| self.items[id].name()).collect();
            Error::config(format!("`record` names `{name}`, which is not an 01 level of the copybook"))
                .with_hint(format!("its 01 levels are: {}", names.join(", ")))
        })
    }
}

/// What an item's surroundings mean for it.
#[derive(Debug, Clone, Copy, Default)]
struct Context {
    clauses: Inherited,
    tables: usize,
    after_shrinking: bool,
}

/// Nests entries by their levels. Those before the first 01 form a record of their own.
fn tree(mut entries: Vec<Entry>) -> Vec<Item> {
    if entries.iter().skip(1).any(|entry| entry.level == 1) && entries[0].level != 1 {
        entries.insert(0, Entry { level: 1, place: entries[0].place.clone(), ..Entry::default() });
    }
    let mut items = vec![Item::default()];
    items[ROOT].entry.place = entries.first().map(|entry| entry.place.clone()).unwrap_or_default();
    for entry in entries {
        let (id, mut parent) = (items.len(), items.len() - 1);
        while items[parent].entry.level >= entry.level {
            parent = items[parent].parent;
        }
        items[parent].children.push(id);
        items.push(Item { entry, parent, ..Item::default() });
    }
    items
}
