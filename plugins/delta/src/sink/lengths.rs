//! The lengths of `CHAR(n)` and `VARCHAR(n)` columns.
//!
//! Delta has neither type. Spark makes such a column a `string`, and keeps the type as it was declared in the column's
//! metadata, as text such as `array<struct<code:varchar(2)>>`.

use highwater_core::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use highwater_core::arrow::compute::{filter, is_not_null};
use highwater_core::{Error, Result, types};

use crate::schema::{Column, Kind, Layout, same_name, zoneless};

/// The key of the declared type in a column's metadata.
const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// A step from a value to those inside it.
#[derive(Debug, Clone, PartialEq)]
enum Step {
    Field(String),
    Items,
    Keys,
    Values,
}

/// The most characters that the text at one place in a column may have.
#[derive(Debug, PartialEq)]
pub(super) struct Limit {
    column: String,
    steps: Vec<Step>,
    characters: usize,
    /// As in `varchar(2)`.
    declared: String,
}

impl Limit {
    /// All the limits of a table.
    pub fn all_of(layout: &Layout) -> Result<Vec<Self>> {
        let mut limits = Vec::new();
        for column in layout.columns() {
            let Some(declared) = column.metadata.get(DECLARED_TYPE).and_then(|text| text.as_str()) else { continue };
            let unreadable = || Error::data(format!("the type of `{}`, {declared}, cannot be read", column.name));
            limits.extend(parse(&column.name, declared).ok_or_else(unreadable)?);
        }
        Ok(limits)
    }

    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        let mut values = types::column(batch, &self.column);
        for step in &self.steps {
            let Some(outer) = values else { break };
            values = inside(&filter(&outer, &is_not_null(&outer)?)?, step);
        }
        let Some(texts) = values.as_ref().and_then(|values| values.as_string_opt::<i32>()) else { return Ok(()) };
        let is_too_long = |text: &&str| text.len() > self.characters && text.chars().count() > self.characters;
        let Some(text) = texts.iter().flatten().find(is_too_long) else { return Ok(()) };
        let start: String = text.chars().take(80).collect();
        Err(Error::data(format!(
            "a row has {start:?} in `{}`, where the table allows {} characters and it has {}",
            self.path(),
            self.characters,
            text.chars().count()
        ))
        .with_hint("shorten it in `transform.derive`, leave the row out in `transform.where`, or widen the column"))
    }

    fn is_at(&self, steps: &[Step]) -> bool {
        let same = |pair: (&Step, &Step)| match pair {
            (Step::Field(a), Step::Field(b)) => same_name(a, b),
            (a, b) => a == b,
        };
        self.steps.len() == steps.len() && self.steps.iter().zip(steps).all(same)
    }

    fn path(&self) -> String {
        self.steps.iter().fold(self.column.clone(), |path, step| match step {
            Step::Field(name) => format!("{path}.{name}"),
            _ => format!("{path}[]"),
        })
    }
}

/// Brings the declared type of a column in line with its new type. Text that is still at its place keeps its length.
pub(super) fn declare_again(column: &mut Column) {
    let declared = column.metadata.get(DECLARED_TYPE).and_then(|text| text.as_str());
    let Some(limits) = declared.and_then(|declared| parse(&column.name, declared)) else { return };
    let mut stored = [column.clone()];
    zoneless::to_stored(&mut stored);
    let declared = spell(&stored[0].kind, &[], &limits);
    if declared == spell(&stored[0].kind, &[], &[]) {
        column.metadata.shift_remove(DECLARED_TYPE);
    } else {
        column.metadata.insert(DECLARED_TYPE.to_owned(), declared.into());
    }
}

/// The type at the end of `steps` in Spark's SQL, with those of `limits` that concern it.
fn spell(kind: &Kind, steps: &[Step], limits: &[Limit]) -> String {
    let inner = |kind: &Kind, step: Step| spell(kind, &[steps, &[step]].concat(), limits);
    match kind {
        Kind::Struct { fields } => {
            let field = |field: &Column| {
                format!("{}:{}", quoted(&field.name), inner(&field.kind, Step::Field(field.name.clone())))
            };
            format!("struct<{}>", fields.iter().map(field).collect::<Vec<_>>().join(","))
        }
        Kind::Array { element_type, .. } => format!("array<{}>", inner(element_type, Step::Items)),
        Kind::Map { key_type, value_type, .. } => {
            format!("map<{},{}>", inner(key_type, Step::Keys), inner(value_type, Step::Values))
        }
        Kind::Primitive(name) => match name.as_str() {
            "string" => limits.iter().find(|limit| limit.is_at(steps)).map_or("string", |limit| &limit.declared),
            "long" => "bigint",
            "integer" => "int",
            "short" => "smallint",
            "byte" => "tinyint",
            other => other,
        }
        .to_owned(),
    }
}

fn quoted(name: &str) -> String {
    let is_plain =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

/// The values that `step` leads to. `None` if `outer` has no such part.
fn inside(outer: &ArrayRef, step: &Step) -> Option<ArrayRef> {
    let used = |offsets: &[i32], items: &ArrayRef| {
        let (first, end) = (*offsets.first()? as usize, *offsets.last()? as usize);
        Some(items.slice(first, end - first))
    };
    match step {
        Step::Field(name) => {
            let outer = outer.as_struct_opt()?;
            Some(outer.column(outer.fields().iter().position(|field| same_name(field.name(), name))?).clone())
        }
        Step::Items => outer.as_list_opt::<i32>().and_then(|list| used(list.offsets(), list.values())),
        Step::Keys => outer.as_map_opt().and_then(|map| used(map.offsets(), map.keys())),
        Step::Values => outer.as_map_opt().and_then(|map| used(map.offsets(), map.values())),
    }
}

fn parse(column: &str, declared: &str) -> Option<Vec<Limit>> {
    let mut parser = Parser { column, rest: declared, steps: Vec::new(), limits: Vec::new() };
    parser.read_type()?;
    parser.rest.is_empty().then_some(parser.limits)
}

struct Parser<'a> {
    column: &'a str,
    rest: &'a str,
    /// The way to the type that is being read.
    steps: Vec<Step>,
    limits: Vec<Limit>,
}

impl<'a> Parser<'a> {
    fn read_type(&mut self) -> Option<()> {
        let (name, rest) = self.rest.split_at(self.rest.find(['<', '(', ',', '>']).unwrap_or(self.rest.len()));
        self.rest = rest;
        match name.trim().to_lowercase().as_str() {
            "array" => self.read_part('<', Step::Items)?,
            "map" => {
                self.read_part('<', Step::Keys)?;
                self.read_part(',', Step::Values)?;
            }
            "struct" => {
                while !self.rest.starts_with('>') {
                    self.rest = self.rest.strip_prefix(['<', ','])?;
                    if !self.rest.starts_with('>') {
                        let field = self.read_name()?;
                        self.read_part(':', Step::Field(field))?;
                    }
                }
            }
            scalar => return self.read_arguments(scalar),
        }
        self.rest = self.rest.strip_prefix('>')?;
        Some(())
    }

    /// Reads `separator`, and the type after it.
    fn read_part(&mut self, separator: char, step: Step) -> Option<()> {
        self.rest = self.rest.strip_prefix(separator)?;
        if self.steps.len() == types::MAX_DEPTH {
            return None;
        }
        self.steps.push(step);
        self.read_type()?;
        self.steps.pop().map(drop)
    }

    /// Reads what a scalar type has in brackets, if anything.
    fn read_arguments(&mut self, scalar: &str) -> Option<()> {
        let Some(rest) = self.rest.strip_prefix('(') else { return Some(()) };
        let (arguments, rest) = rest.split_once(')')?;
        let (collation, rest) = rest.split_at(rest.find([',', '>']).unwrap_or(rest.len()));
        self.rest = rest;
        if matches!(scalar, "char" | "varchar") {
            let declared = format!("{scalar}({arguments}){collation}");
            let characters = arguments.trim().parse().ok()?;
            self.limits.push(Limit { column: self.column.to_owned(), steps: self.steps.clone(), characters, declared });
        }
        Some(())
    }

    /// Reads the name of a field. Between backticks it may hold anything, and a backtick is doubled.
    fn read_name(&mut self) -> Option<String> {
        self.rest = self.rest.trim_start();
        let mut pieces = Vec::new();
        while let Some(rest) = self.rest.strip_prefix('`') {
            let (piece, rest) = rest.split_once('`')?;
            pieces.push(piece);
            self.rest = rest;
        }
        let bare = self.take_until(':')?.trim();
        Some(pieces.join("`") + bare)
    }

    fn take_until(&mut self, end: char) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at(self.rest.find(end)?);
        self.rest = rest;
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_in_a_declared_type_is_found() {
        let found = |declared| {
            let limits = parse("c", declared)?;
            Some(
                limits
                    .iter()
                    .map(|limit| format!("{} {}", limit.path(), limit.characters))
                    .collect::<Vec<_>>()
                    .join(", "),
            )
        };
        assert_eq!(found("VARCHAR(2)").unwrap(), "c 2");
        assert_eq!(found("map<char(1),array<varchar(20)>>").unwrap(), "c[] 1, c[][] 20");
        let nested = "struct<n:decimal(9,2),e:struct<>,a b:struct<x:char(3) collate UTF8_LCASE>,y:varchar(4)>";
        assert_eq!(found(nested).unwrap(), "c.a b.x 3, c.y 4");
        for damaged in ["varchar(x)", "array<char(1)", "struct<a", "char(1)>", &"array<".repeat(100_000)] {
            assert_eq!(found(damaged), None);
        }
    }
}
