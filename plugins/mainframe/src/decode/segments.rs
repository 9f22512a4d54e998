//! Which groups a record fills, by the values of the fields that hold its type.

use std::collections::BTreeMap;

use highwater_core::{Error, Result};

use super::Fault;
use crate::options::OnUnlisted;
use crate::value::{Lookup, Probe};

#[derive(Debug)]
pub(super) struct Segments {
    /// For each field, a number above 0 for each of its listed values.
    fields: Vec<Lookup<usize>>,
    numbers_given: usize,
    /// The groups that each combination of those numbers fills.
    groups: BTreeMap<Vec<usize>, Vec<usize>>,
    pub on_unlisted: OnUnlisted,
}

impl Segments {
    pub fn new(probes: Vec<Probe>, on_unlisted: OnUnlisted) -> Self {
        let fields = probes.into_iter().map(Lookup::new).collect();
        Self { fields, numbers_given: 0, groups: BTreeMap::new(), on_unlisted }
    }

    /// Lets records of these `types` fill the group `name`. For several fields, `[A, 0]` is short for `[[A, 0]]`.
    pub fn list(&mut self, name: &str, group: usize, types: &[Vec<String>]) -> Result<()> {
        let is_flat = !types.is_empty() && types.iter().all(|values| values.len() == 1);
        if is_flat && self.fields.len() > 1 {
            return self.list_type(name, group, &types.concat());
        }
        types.iter().try_for_each(|values| self.list_type(name, group, values))
    }

    fn list_type(&mut self, name: &str, group: usize, values: &[String]) -> Result<()> {
        if values.len() != self.fields.len() {
            let names: Vec<_> = self.fields.iter().map(|field| field.probe.name.as_str()).collect();
            let (values, names) = (values.join(", "), names.join(", "));
            return Err(Error::config(format!(
                "`segments.groups.{name}` lists [{values}], which is not one value for each of {names}"
            ))
            .with_hint("write each record type as a list in the order of `segments.field`, like `[[A, 0], [A, 1]]`"));
        }
        let mut numbers = Vec::new();
        for (field, value) in self.fields.iter_mut().zip(values) {
            let number = field.meaning("segments.groups", value)?;
            if *number == 0 {
                self.numbers_given += 1;
                *number = self.numbers_given;
            }
            numbers.push(*number);
        }
        self.groups.entry(numbers).or_default().push(group);
        Ok(())
    }

    /// The groups of a record, or `None` if its type is not listed. `numbers` is room to work in.
    pub fn groups_of(&self, record: &[u8], numbers: &mut Vec<usize>) -> Result<Option<&[usize]>, Fault> {
        numbers.clear();
        for field in &self.fields {
            let probe = &field.probe;
            let bytes = bytes_of(probe, record).ok_or_else(|| Fault::short(&probe.name, probe.offset, record.len()))?;
            numbers.push(field.get(bytes).copied().unwrap_or(0));
        }
        Ok(self.groups.get(numbers).map(Vec::as_slice))
    }

    /// A record's type, for a message.
    pub fn describe_type(&self, record: &[u8]) -> String {
        self.describe(record, |_, value| value)
    }

    pub fn unlisted(&self, record: &[u8]) -> Fault {
        let holds = self
            .describe(record, |probe, value| format!("field {} at offset {} holds {value}", probe.name, probe.offset));
        Fault::new(format!("{holds}, which no group lists"), "add the value to `segments.groups`")
    }

    fn describe(&self, record: &[u8], phrase: impl Fn(&Probe, String) -> String) -> String {
        let each = |probe| phrase(probe, probe.describe(bytes_of(probe, record).unwrap_or_default()));
        self.fields.iter().map(|field| each(&field.probe)).collect::<Vec<_>>().join(" and ")
    }
}

/// Trailing spaces may have been cut from a type along with the rest of the record.
fn bytes_of<'a>(probe: &Probe, record: &'a [u8]) -> Option<&'a [u8]> {
    match probe.bytes(record) {
        None if probe.is_text() => record.get(probe.offset..),
        whole => whole,
    }
}
