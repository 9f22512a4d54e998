//! The lengths of `CHAR(n)` and `VARCHAR(n)` columns.
//!
//! Delta has neither type. Spark makes such a column a `string`, and keeps the type as it was declared in the column's
//! metadata, as text such as `array<struct<code:varchar(2)>>`.

use highwater_core::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use highwater_core::arrow::compute::{filter, is_not_null};
use highwater_core::{Error, Result, types};

use crate::schema::{Layout, same_name};

/// The key of the declared type in a column's metadata.
pub(super) const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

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

    fn path(&self) -> String {
        self.steps.iter().fold(self.column.clone(), |path, step| match step {
            Step::Field(name) => format!("{path}.{name}"),
            _ => format!("{path}[]"),
        })
    }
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
                        let field = self.take_until(':')?.trim().trim_matches('`');
                        self.read_part(':', Step::Field(field.to_owned()))?;
                    }
                }
            }
            scalar => return self.read_arguments(matches!(scalar, "char" | "varchar")),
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
    fn read_arguments(&mut self, is_length: bool) -> Option<()> {
        let Some(rest) = self.rest.strip_prefix('(') else { return Some(()) };
        let (arguments, rest) = rest.split_once(')')?;
        self.rest = rest;
        // A collation may follow.
        self.rest = &self.rest[self.rest.find([',', '>']).unwrap_or(self.rest.len())..];
        if is_length {
            let characters = arguments.trim().parse().ok()?;
            self.limits.push(Limit { column: self.column.to_owned(), steps: self.steps.clone(), characters });
        }
        Some(())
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
