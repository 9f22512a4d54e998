//! Applies `transform` to batches.
//!
//! No row is dropped here, since a merge needs the keys of the rows that fail a `where`. They are only marked, and
//! cannot make a later step fail.

mod analysis;
mod sql;

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{Field, Fields};

pub(super) use analysis::volatile_columns;
pub(crate) use sql::{Origin, Sql};

use super::batches;
use crate::config::{Action, Check, Dialect, Each, OnFail, Selection, Transform};
use crate::types::{position, same_name};
use crate::{Error, Result};

/// What a step's result may take beyond a few times the rows that were read. Steps that each double a text would
/// otherwise end the process for lack of memory.
const MOST_GROWTH_BYTES: usize = 256 << 20;
const MOST_GROWTH_FACTOR: usize = 4;

pub(crate) struct Transformer<'a> {
    config: &'a Transform,
    stages: Vec<Stage<'a>>,
    /// Source columns that are not written.
    hidden: &'a [String],
    /// The checks that rows of the last batch failed.
    pub failed: Vec<Failed<'a>>,
    /// The columns of the last batch that `each` chose.
    pub chosen: Vec<String>,
}

pub(crate) struct Failed<'a> {
    pub check: &'a Check,
    pub rows: BooleanBuffer,
}

/// An action, with its expressions.
struct Stage<'a> {
    key: String,
    action: Action<'a>,
    expressions: Vec<Sql>,
    /// The columns that it sets with those.
    assigned: Vec<&'a str>,
    selection: Option<Selection<'a>>,
    /// The expression of `each`, for the columns that it has met.
    by_column: HashMap<String, Sql>,
}

/// A batch between two actions.
struct Table<'a> {
    batch: RecordBatch,
    /// For each column, whether it is one of the source's that are not written.
    is_hidden: Vec<bool>,
    origin: &'a Origin<'a>,
    /// The rows that have passed every `where`, if there was one.
    passes: Option<BooleanBuffer>,
    /// Those of them that no check has left out.
    live: BooleanBuffer,
    /// The most memory that an expression's result may take.
    most_bytes: usize,
}

impl<'a> Transformer<'a> {
    pub fn new(config: &'a Transform, hidden: &'a [String]) -> Result<Self> {
        let stages = config.actions().into_iter().map(|(key, action)| Stage::new(config.dialect, key, action));
        Ok(Self { config, stages: stages.collect::<Result<_>>()?, hidden, failed: Vec::new(), chosen: Vec::new() })
    }

    /// Whether an expression reads the source's `column`.
    pub fn reads(&self, column: &str) -> bool {
        let mut name = column;
        for stage in &self.stages {
            let is_selected = stage.selection.as_ref().is_some_and(|it| it.may_take(name)) && !Origin::offers(name);
            if is_selected || stage.expressions.iter().any(|sql| sql.reads(name)) {
                return true;
            }
            name = stage.action.name_after(name).unwrap_or(name);
        }
        false
    }

    /// Every row in its output form, and which of them pass `where`.
    pub fn apply(&mut self, batch: &RecordBatch, origin: &Origin) -> Result<(RecordBatch, Option<BooleanBuffer>)> {
        self.failed.clear();
        self.chosen.clear();
        if self.stages.is_empty() && self.hidden.is_empty() {
            return Ok((batch.clone(), None));
        }
        let mut is_hidden = vec![false; batch.num_columns()];
        for index in self.hidden.iter().filter_map(|name| position(batch.schema_ref().fields(), name)) {
            is_hidden[index] = true;
        }
        let live = BooleanBuffer::new_set(batch.num_rows());
        let most_bytes = match self.config.steps.is_empty() {
            true => usize::MAX,
            false => MOST_GROWTH_BYTES + MOST_GROWTH_FACTOR * batch.get_array_memory_size(),
        };
        let mut table = Table { batch: batch.clone(), is_hidden, origin, passes: None, live, most_bytes };
        for stage in &mut self.stages {
            match stage.action {
                Action::Derive { at_once, .. } => stage.derive(&mut table, at_once)?,
                Action::Cast(_) => stage.derive(&mut table, false)?,
                Action::Each(each) => self.chosen.extend(stage.each(&mut table, each, self.config.dialect)?),
                Action::Where(_) => {
                    let failing = stage.failing(&table)?;
                    table.passes = Some(table.passes.as_ref().map_or_else(|| !&failing, |passes| passes & &!&failing));
                    table.live = &table.live & &!&failing;
                }
                Action::Check(check) => {
                    let rows = stage.failing(&table)?;
                    if check.on_fail == OnFail::Skip {
                        table.live = &table.live & &!&rows;
                    }
                    self.failed.push(Failed { check, rows });
                }
                Action::Rename { names, .. } => table.rename(names)?,
                Action::Select(names) => {
                    table.keep(&table.positions(names))?;
                    // Spark spells a column as it was selected.
                    if self.config.dialect == Dialect::Spark {
                        table.rename(&names.iter().map(|name| (name.clone(), name.clone())).collect::<Vec<_>>())?;
                    }
                }
                Action::Drop { names, .. } => {
                    let dropped = table.positions(names);
                    table.keep_if(|_, index| !dropped.contains(&index))?;
                }
            }
        }
        table.keep_if(|table, index| !table.is_hidden[index])?;
        if self.config.keeps_all_rows {
            self.failed.clear();
            table.passes = None;
        }
        Ok((table.batch, table.passes))
    }
}

impl<'a> Stage<'a> {
    fn new(dialect: Dialect, key: String, action: Action<'a>) -> Result<Self> {
        let expressions = action.expressions(&key).into_iter().map(|(key, sql)| Sql::new(&key, &sql, dialect));
        Ok(Self {
            expressions: expressions.collect::<Result<_>>()?,
            assigned: action.assignments().into_iter().map(|(name, _)| name).collect(),
            selection: if let Action::Each(each) = action { Some(Selection::of(each)?) } else { None },
            by_column: HashMap::new(),
            key,
            action,
        })
    }

    fn derive(&mut self, table: &mut Table, at_once: bool) -> Result<()> {
        let mut replaced = Vec::new();
        for (name, sql) in self.assigned.iter().zip(&mut self.expressions) {
            let values = table.evaluate(sql)?;
            if at_once && table.position(name).is_some() {
                replaced.push((name, values));
            } else {
                table.set(name, values)?;
            }
        }
        replaced.into_iter().try_for_each(|(name, values)| table.set(name, values))
    }

    /// Returns the columns that it chose.
    fn each(&mut self, table: &mut Table, each: &Each, dialect: Dialect) -> Result<Vec<String>> {
        let Some(selection) = &self.selection else { return Ok(Vec::new()) };
        let fields = table.batch.schema_ref().fields();
        let present = fields.iter().zip(&table.is_hidden).filter(|(_, is_hidden)| !**is_hidden).map(|(field, _)| field);
        let mut taken: Vec<_> = present
            .filter_map(|field| Some((selection.selector_of(field.name(), field.data_type())?, field.name())))
            .collect();
        // The order shows when the expression reads one of the columns by its name.
        taken.sort_by_key(|(selector, _)| *selector);
        let mut chosen: Vec<_> = taken.into_iter().map(|(_, name)| name.clone()).collect();
        // A named column that these rows lack is NULL, as in any expression.
        chosen.extend(
            selection.names.iter().filter(|name| table.position(name).is_none()).map(|name| (*name).to_owned()),
        );
        if chosen.is_empty() && each.required && table.batch.num_rows() > 0 {
            return Err(Error::data(format!("`{}`: no column matches {}", self.key, each.columns.join(", ")))
                .with_hint("`highwater preview` shows the columns and their types"));
        }
        for name in &chosen {
            let mut sql = match self.by_column.remove(name) {
                Some(sql) => sql,
                None => Sql::new(&self.key, &each.sql_for(name), dialect)?,
            };
            table.set(name, table.evaluate(&mut sql)?)?;
            self.by_column.insert(name.clone(), sql);
        }
        Ok(chosen)
    }

    /// The live rows for which its condition is not true.
    fn failing(&mut self, table: &Table) -> Result<BooleanBuffer> {
        let values = table.evaluate(&mut self.expressions[0])?;
        let holds = match values.as_boolean_opt() {
            Some(values) => {
                values.nulls().map_or_else(|| values.values().clone(), |nulls| values.values() & nulls.inner())
            }
            None if values.data_type().is_null() => BooleanBuffer::new_unset(values.len()),
            None => {
                return Err(Error::config(format!("`{}` gives {}, not true or false", self.key, values.data_type()))
                    .with_hint("write a condition, such as `amount > 0`"));
            }
        };
        Ok(&table.live & &!&holds)
    }
}

impl Table<'_> {
    /// A column that is written wins over a hidden one of the same name.
    fn position(&self, name: &str) -> Option<usize> {
        let fields = self.batch.schema_ref().fields();
        let found = position(fields, name)?;
        let shown =
            || (0..fields.len()).find(|index| !self.is_hidden[*index] && same_name(fields[*index].name(), name));
        if self.is_hidden[found] { shown().or(Some(found)) } else { Some(found) }
    }

    fn positions(&self, names: &[String]) -> Vec<usize> {
        names.iter().filter_map(|name| self.position(name)).collect()
    }

    fn set(&mut self, name: &str, values: ArrayRef) -> Result<()> {
        if values.get_buffer_memory_size() > self.most_bytes {
            let (mebibytes, rows) = (self.most_bytes >> 20, values.len());
            return Err(Error::data(format!(
                "`transform.steps` make `{name}` larger than {mebibytes} MiB in {rows} rows"
            ))
            .with_hint("look for a step that repeats or joins its values again and again"));
        }
        let index = self.position(name);
        self.batch = batches::with_column(&self.batch, index, name, values)?;
        match index {
            Some(index) => self.is_hidden[index] = false,
            None => self.is_hidden.push(false),
        }
        Ok(())
    }

    fn rename(&mut self, names: &[(String, String)]) -> Result<()> {
        let mut fields: Vec<Field> =
            self.batch.schema_ref().fields().iter().map(|field| field.as_ref().clone()).collect();
        for (old, new) in names {
            if let Some(index) = self.position(old) {
                fields[index].set_name(new);
            }
        }
        let schema = batches::schema(&Fields::from(fields));
        self.batch = batches::assemble(schema, self.batch.columns().to_vec(), self.batch.num_rows())?;
        Ok(())
    }

    fn keep(&mut self, indices: &[usize]) -> Result<()> {
        self.batch = self.batch.project(indices)?;
        self.is_hidden = indices.iter().map(|index| self.is_hidden[*index]).collect();
        Ok(())
    }

    fn keep_if(&mut self, test: impl Fn(&Self, usize) -> bool) -> Result<()> {
        self.keep(&(0..self.is_hidden.len()).filter(|index| test(self, *index)).collect::<Vec<_>>())
    }

    /// The values for all rows. Where it fails on a row that is not live, the value is NULL.
    fn evaluate(&self, sql: &mut Sql) -> Result<ArrayRef> {
        let whole = sql.evaluate(&self.batch, self.origin);
        if whole.is_ok() || self.live.count_set_bits() == self.live.len() {
            return whole;
        }
        let (live, others): (Vec<u32>, Vec<u32>) =
            (0..self.live.len() as u32).partition(|row| self.live.value(*row as usize));
        let mut pieces = vec![self.evaluate_rows(sql, &live)?];
        // The others are halved until the rows that fail stand alone.
        let mut pending = vec![&others[..]];
        while let Some(rows) = pending.pop() {
            match self.evaluate_rows(sql, rows) {
                Ok(values) => pieces.push(values),
                Err(_) if rows.len() == 1 => pieces.push(new_null_array(pieces[0].data_type(), 1)),
                Err(_) => pending.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
            }
        }
        let mut places = vec![0; self.live.len()];
        for (place, row) in (0..).zip(live.iter().chain(&others)) {
            places[*row as usize] = place;
        }
        let values = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
        Ok(take(&values, &UInt32Array::from(places), None)?)
    }

    fn evaluate_rows(&self, sql: &mut Sql, rows: &[u32]) -> Result<ArrayRef> {
        let in_source: Vec<_> = rows.iter().map(|row| self.origin.rows[*row as usize]).collect();
        sql.evaluate(&batches::take(&self.batch, rows.iter().copied())?, &Origin { rows: &in_source, ..*self.origin })
    }
}
