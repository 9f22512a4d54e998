//! `transform`: derive, where, rename, and select or drop.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};

use super::batches;
use crate::config::Transform;
use crate::expression::{self, Expression};
use crate::files::FileInfo;
use crate::types::{self, position, same_name};
use crate::{Error, Result};

const ORIGIN_COLUMNS: [&str; 3] = ["_file", "_file_modified", "_row"];

/// Where the rows of a batch stand in their source, which expressions can ask for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin<'a> {
    pub file: Option<&'a FileInfo>,
    /// How many rows of the split came before the batch that was read.
    pub before: u64,
    /// Each row's index in the batch that was read.
    pub rows: &'a [u32],
}

impl Origin<'_> {
    pub fn offers(name: &str) -> bool {
        ORIGIN_COLUMNS.iter().any(|offered| same_name(offered, name))
    }

    pub fn column(&self, name: &str) -> Option<ArrayRef> {
        let each = || self.rows.iter();
        Some(match ORIGIN_COLUMNS.iter().position(|offered| same_name(offered, name))? {
            0 => Arc::new(StringArray::from_iter(each().map(|_| self.file.map(|file| &file.name)))),
            1 => {
                let times = each().map(|_| self.file.map(|file| file.modified));
                Arc::new(TimestampMicrosecondArray::from_iter(times).with_timezone("UTC"))
            }
            _ => Arc::new(Int64Array::from_iter_values(each().map(|row| (self.before + u64::from(*row) + 1) as i64))),
        })
    }
}

/// An expression that binds itself again whenever the columns that it reads change their types.
pub(crate) struct Sql {
    key: String,
    sql: String,
    reads: Vec<String>,
    /// What it reads: each column, and the struct fields under it.
    paths: Vec<Vec<String>>,
    bound: Option<(SchemaRef, Arc<dyn Expression>)>,
}

impl Sql {
    pub fn new(key: &str, sql: &str) -> Result<Self> {
        let paths = expression::engine()?.paths(sql).map_err(|error| error.at(format!("`{key}`")))?;
        let reads = paths.iter().filter_map(|path| path.first().cloned()).collect();
        Ok(Self { key: key.to_owned(), sql: sql.to_owned(), reads, paths, bound: None })
    }

    pub fn reads(&self, column: &str) -> bool {
        self.reads.iter().any(|name| same_name(name, column))
    }

    /// Whether it can be given `column` as text. It cannot if it calculates with it.
    fn takes_as_text(&mut self, column: &str) -> Result<bool> {
        let sample = RecordBatch::try_from_iter([(column, Arc::new(StringArray::from(vec!["4.10"])) as ArrayRef)])?;
        Ok(self.evaluate(&sample, &Origin { rows: &[0], ..Origin::default() }).is_ok())
    }

    /// A column or a struct's field that it reads and `schema` lacks.
    pub fn absent_from(&self, schema: &Schema) -> Option<String> {
        let absent = |path: &Vec<String>| Some(path[..=first_absent(schema.fields(), path)?].join("."));
        self.paths.iter().filter_map(absent).find(|name| !Origin::offers(name))
    }

    /// A column that this batch lacks is NULL, since another split may have it.
    pub fn evaluate(&mut self, batch: &RecordBatch, origin: &Origin) -> Result<ArrayRef> {
        let (mut fields, mut columns) = (Vec::<Field>::new(), Vec::new());
        for name in &self.reads {
            let (name, column) = match position(batch.schema_ref().fields(), name) {
                Some(index) => (batch.schema_ref().field(index).name(), batch.column(index).clone()),
                None => {
                    (name, origin.column(name).unwrap_or_else(|| new_null_array(&DataType::Null, batch.num_rows())))
                }
            };
            if fields.iter().all(|field| field.name() != name) {
                fields.push(Field::new(name, column.data_type().clone(), true));
                columns.push(column);
            }
        }
        let input = batches::assemble(Arc::new(Schema::new(fields)), columns, batch.num_rows())?;
        let in_context = |error: Error| error.at(format!("`{}`", self.key));
        let expression = match &self.bound {
            Some((schema, expression)) if schema == input.schema_ref() => expression.clone(),
            _ => expression::engine()?.compile(&self.sql, input.schema_ref()).map_err(in_context)?,
        };
        let values = expression.evaluate(&input).map_err(in_context)?;
        self.bound = Some((input.schema(), expression));
        Ok(values)
    }
}

/// The index of the first name on `path` that is not a field of the struct before it, or of a list's items.
fn first_absent(fields: &Fields, path: &[String]) -> Option<usize> {
    let (name, rest) = path.split_first()?;
    let Some(index) = position(fields, name) else { return Some(0) };
    let mut data_type = fields[index].data_type();
    while let DataType::List(item) | DataType::LargeList(item) = data_type {
        data_type = item.data_type();
    }
    let DataType::Struct(children) = data_type else { return None };
    Some(first_absent(children, rest)? + 1)
}

pub(crate) struct Transformer<'a> {
    config: &'a Transform,
    derive: Vec<Sql>,
    filter: Option<Sql>,
    /// Source columns that are not written.
    hidden: &'a [String],
}

impl<'a> Transformer<'a> {
    pub fn new(config: &'a Transform, hidden: &'a [String]) -> Result<Self> {
        let derive = config.derive.iter().map(|(name, sql)| Sql::new(&format!("transform.derive.{name}"), sql));
        let filter = config.filter.as_ref().map(|sql| Sql::new("transform.where", sql));
        Ok(Self { config, derive: derive.collect::<Result<_>>()?, filter: filter.transpose()?, hidden })
    }

    pub fn reads(&self, column: &str) -> bool {
        self.derive.iter().chain(&self.filter).any(|sql| sql.reads(column))
    }

    /// Every row in its output form, and which of them pass `where`.
    pub fn apply(&mut self, batch: &RecordBatch, origin: &Origin) -> Result<(RecordBatch, Option<BooleanBuffer>)> {
        let mut batch = batch.clone();
        for ((name, _), sql) in self.config.derive.iter().zip(&mut self.derive) {
            let values = sql.evaluate(&batch, origin)?;
            batch = batches::with_column(&batch, position(batch.schema_ref().fields(), name), name, values)?;
        }
        let passes = self.filter.as_mut().map(|sql| truth(&sql.evaluate(&batch, origin)?)).transpose()?;
        Ok((self.project(batch)?, passes))
    }

    fn project(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Transform { rename, select, drop, .. } = self.config;
        if self.hidden.is_empty() && rename.is_empty() && select.is_empty() && drop.is_empty() {
            return Ok(batch);
        }
        let source = batch.schema_ref().fields();
        let mut fields = source.to_vec();
        for (old, new) in rename {
            if let Some(index) = position(source, old) {
                fields[index] = Arc::new(source[index].as_ref().clone().with_name(new));
            }
        }
        let hidden = self.hidden.iter().filter(|name| !self.config.derives(name));
        let hidden: Vec<_> = hidden.filter_map(|name| position(source, name)).collect();
        let shown = || (0..source.len()).filter(|index| !hidden.contains(index));
        let fields: Fields = shown().map(|index| fields[index].clone()).collect();
        let columns = shown().map(|index| batch.column(index).clone()).collect();
        let chosen: Vec<_> = if select.is_empty() {
            let dropped: Vec<_> = drop.iter().filter_map(|name| position(&fields, name)).collect();
            (0..fields.len()).filter(|index| !dropped.contains(index)).collect()
        } else {
            select.iter().filter_map(|name| position(&fields, name)).collect()
        };
        Ok(batches::assemble(batches::schema(&fields), columns, batch.num_rows())?.project(&chosen)?)
    }

    /// An error for each column that the transform names, and that neither the source nor the transform has.
    pub fn absent(&self, source: &Fields) -> Vec<Error> {
        let mut errors = Vec::new();
        let mut report = |key: &str, name: &str, columns: &[Field]| {
            errors.push(types::missing("column", name, &Schema::new(columns.to_vec())).at(format!("`{key}`")));
        };
        let lacks = |columns: &[Field], name: &str| !columns.iter().any(|column| same_name(column.name(), name));

        // The columns as they are at each stage of the transform.
        let mut columns: Vec<Field> = source.iter().map(|field| field.as_ref().clone()).collect();
        let derived = self.config.derive.iter().map(|(name, _)| Some(name)).chain([None]);
        for (sql, derived) in self.derive.iter().chain(&self.filter).zip(derived) {
            if let Some(name) = sql.absent_from(&Schema::new(columns.clone())) {
                report(&sql.key, &name, &columns);
            }
            if let Some(name) = derived {
                columns.retain(|column| !same_name(name, column.name()));
                columns.push(Field::new(name, DataType::Null, true));
            }
        }
        for (old, _) in self.config.rename.iter().filter(|(old, _)| lacks(&columns, old)) {
            report("transform.rename", old, &columns);
        }
        for column in &mut columns {
            *column = column.clone().with_name(self.config.new_name(column.name()));
        }
        for (key, names) in [("transform.select", &self.config.select), ("transform.drop", &self.config.drop)] {
            for name in names.iter().filter(|name| lacks(&columns, name)) {
                report(key, name, &columns);
            }
        }
        errors
    }
}

/// The output columns that are not the same each time that a row is transformed, such as one derived from `now()`.
pub(super) fn volatile_columns(config: &Transform) -> Result<Vec<String>> {
    let mut volatile = vec!["_file_modified".to_owned()];
    for (name, sql) in &config.derive {
        let engine = expression::engine()?;
        let reads_volatile = engine.columns(sql)?.iter().any(|read| volatile.iter().any(|it| same_name(it, read)));
        volatile.retain(|earlier| !same_name(earlier, name));
        if reads_volatile || engine.is_volatile(sql)? {
            volatile.push(name.clone());
        }
    }
    volatile.retain(|name| config.derives(name));
    Ok(volatile.iter().map(|name| config.new_name(name).to_owned()).collect())
}

fn truth(values: &ArrayRef) -> Result<BooleanBuffer> {
    match values.as_boolean_opt() {
        Some(values) => {
            Ok(values.nulls().map_or_else(|| values.values().clone(), |nulls| values.values() & nulls.inner()))
        }
        None if values.data_type().is_null() => Ok(BooleanBuffer::new_unset(values.len())),
        None => Err(Error::config(format!("`transform.where` gives {}, not true or false", values.data_type()))
            .with_hint("write a condition, such as `amount > 0`")),
    }
}

impl Transform {
    pub(crate) fn derives(&self, column: &str) -> bool {
        self.derive.iter().any(|(name, _)| same_name(name, column))
    }

    fn new_name<'a>(&'a self, column: &'a str) -> &'a str {
        self.rename.iter().find(|(old, _)| same_name(old, column)).map_or(column, |(_, new)| new)
    }

    /// The output column that a source column becomes with its values unchanged.
    pub(crate) fn output_of<'a>(&'a self, column: &'a str) -> Option<&'a str> {
        let name = self.new_name(column);
        let listed = |names: &[String]| names.iter().any(|listed| same_name(listed, name));
        let kept = (self.select.is_empty() || listed(&self.select)) && !listed(&self.drop);
        (kept && !self.derives(column)).then_some(name)
    }

    /// The source columns whose text makes up the output columns `keys`, through `rename` and any chain of `derive`.
    /// A column that an expression calculates with is a number to the key, so its spelling does not count.
    pub(crate) fn spelled_into(&self, keys: &[String]) -> Result<Vec<String>> {
        let old_name = |key: &String| {
            let renamed = self.rename.iter().find(|(_, new)| same_name(new, key));
            renamed.map_or(key, |(old, _)| old).clone()
        };
        let mut columns: Vec<_> = keys.iter().map(old_name).collect();
        for (name, sql) in self.derive.iter().rev() {
            if !columns.iter().any(|column| same_name(column, name)) {
                continue;
            }
            columns.retain(|column| !same_name(column, name));
            let mut sql = Sql::new(&format!("transform.derive.{name}"), sql)?;
            for column in sql.reads.clone() {
                if sql.takes_as_text(&column)? {
                    columns.push(column);
                }
            }
        }
        Ok(columns)
    }

    /// The source column whose values an output column has unchanged.
    pub(crate) fn source_of<'a>(&'a self, output: &'a str) -> Option<&'a str> {
        let column = self.rename.iter().find(|(_, new)| same_name(new, output)).map_or(output, |(old, _)| old);
        self.output_of(column).filter(|name| same_name(name, output)).map(|_| column)
    }
}
