//! Settings as they were written: a tree in which each value knows its spelling, file and line.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::Error;

/// Where a value was set. The default is the calling program.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A file's name, an environment variable, or `--set`.
    pub layer: Option<Arc<str>>,
    pub line: Option<usize>,
    /// What relative paths start from. `None` is the working directory.
    pub folder: Option<Arc<Path>>,
}

impl Origin {
    pub fn named(layer: impl AsRef<str>) -> Self {
        Self { layer: Some(layer.as_ref().into()), ..Self::default() }
    }

    pub fn file(path: &Path) -> Self {
        let folder = std::path::absolute(path).ok().and_then(|path| path.parent().map(Arc::from));
        Self { folder, ..Self::named(path.to_string_lossy()) }
    }

    pub fn at_line(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.as_deref().map_or_else(|| std::env::current_dir().unwrap_or_default(), Path::to_path_buf)
    }

    /// Puts this place before the message.
    pub fn blame(&self, error: Error) -> Error {
        match (&self.layer, self.line) {
            (Some(layer), Some(line)) => error.at(format!("{layer}, line {line}")),
            (Some(layer), None) => error.at(layer),
            (None, _) => error,
        }
    }

    pub fn error(&self, message: impl fmt::Display) -> Error {
        self.blame(Error::config(message))
    }
}

/// A single value. It stays text until a reader asks for a type, so that `007` and `no` can be either.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Scalar {
    pub text: String,
    /// It is text even where any type would do.
    pub quoted: bool,
    /// The parts of `text` that came from environment variables, in order.
    #[serde(skip)]
    pub variables: Vec<(Range<usize>, String)>,
    /// It is a null that takes away what a lower layer has.
    #[serde(skip)]
    pub unsets: bool,
}

impl Scalar {
    pub fn new(text: impl Into<String>, quoted: bool) -> Self {
        Self { text: text.into(), quoted, variables: Vec::new(), unsets: false }
    }

    pub fn is_null(&self) -> bool {
        let spelled = self.variables.is_empty() && matches!(self.text.as_str(), "null" | "Null" | "NULL" | "~");
        !self.quoted && (spelled || self.text.is_empty())
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self.text.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<Number> {
        let digits = self.text.trim().replace('_', "");
        let whole = digits.strip_suffix(".0").unwrap_or(&digits).parse().ok().and_then(Number::from_i128);
        whole.or_else(|| digits.parse().ok().and_then(Number::from_f64))
    }

    /// Its value where any type would do. It is a number only if that keeps its spelling.
    pub fn to_json(&self) -> Value {
        let typed = match self.text.as_str() {
            _ if self.quoted => None,
            _ if self.is_null() => Some(Value::Null),
            text if text.eq_ignore_ascii_case("true") => Some(Value::Bool(true)),
            text if text.eq_ignore_ascii_case("false") => Some(Value::Bool(false)),
            text => text.parse().ok().filter(|number: &Number| number.to_string() == text).map(Value::Number),
        };
        typed.unwrap_or_else(|| Value::String(self.text.clone()))
    }
}

pub(super) type Entries = Vec<(String, Node)>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Content {
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Entries),
}

/// A value and where it was set. It has no `Debug`, since it may hold secrets.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Node {
    pub content: Content,
    pub origin: Origin,
}

impl Default for Node {
    fn default() -> Self {
        Self::map(Origin::default())
    }
}

/// The entry with this spelling, or else one that differs only in letter case.
fn position(entries: &Entries, key: &str) -> Option<usize> {
    let exact = entries.iter().position(|(other, _)| other == key);
    exact.or_else(|| entries.iter().position(|(other, _)| other.eq_ignore_ascii_case(key)))
}

/// The entry that a dotted path starts with, and the rest of the path. A key may itself contain dots.
fn first_step<'a>(entries: &Entries, path: &'a str) -> Option<(usize, Option<&'a str>)> {
    let whole = position(entries, path).map(|index| (index, None));
    let part = |(dot, _)| position(entries, &path[..dot]).map(|index| (index, Some(&path[dot + 1..])));
    whole.or_else(|| path.match_indices('.').find_map(part))
}

/// `path` with one more key.
pub(super) fn join(path: &str, key: &str) -> String {
    if path.is_empty() || key.is_empty() { format!("{path}{key}") } else { format!("{path}.{key}") }
}

impl Node {
    pub fn map(origin: Origin) -> Self {
        Self { content: Content::Map(Vec::new()), origin }
    }

    pub fn scalar(text: impl Into<String>, quoted: bool, origin: Origin) -> Self {
        Self { content: Content::Scalar(Scalar::new(text, quoted)), origin }
    }

    pub fn from_json(value: Value) -> Self {
        let content = match value {
            Value::Array(items) => Content::List(items.into_iter().map(Self::from_json).collect()),
            Value::Object(map) => Content::Map(map.into_iter().map(|(key, v)| (key, Self::from_json(v))).collect()),
            Value::String(text) => Content::Scalar(Scalar::new(text, true)),
            other => Content::Scalar(Scalar::new(other.to_string(), false)),
        };
        Self { content, origin: Origin::default() }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(scalar) => scalar.to_json(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar(scalar) if scalar.is_null())
    }

    pub fn is_map(&self) -> bool {
        matches!(self.content, Content::Map(_))
    }

    /// Its entries, or none if it is no map.
    pub fn entries(&self) -> &[(String, Node)] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Its items, or itself if it is no list.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        if let Content::Map(entries) = &mut self.content {
            entries.retain(|(key, _)| keep(key));
        }
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        let Content::Map(entries) = &self.content else { return None };
        let (index, rest) = first_step(entries, path)?;
        rest.map_or(Some(&entries[index].1), |rest| entries[index].1.get(rest))
    }

    /// Where `path` was set, or else the nearest block around it.
    pub fn origin_of(&self, path: &str) -> &Origin {
        let around = path.rmatch_indices('.').map(|(dot, _)| &path[..dot]);
        &std::iter::once(path).chain(around).find_map(|path| self.get(path)).unwrap_or(self).origin
    }

    pub fn take(&mut self, path: &str) -> Option<Node> {
        let Content::Map(entries) = &mut self.content else { return None };
        match first_step(entries, path)? {
            (index, Some(rest)) => entries[index].1.take(rest),
            (index, None) => Some(entries.remove(index).1),
        }
    }

    /// The value at `path`. What is missing on the way is made, as empty maps from `origin`.
    pub fn slot(&mut self, path: &str, origin: &Origin) -> &mut Node {
        if !self.is_map() {
            *self = Self::map(origin.clone());
        }
        match self {
            Self { content: Content::Map(entries), .. } => {
                let (index, rest) = first_step(entries, path).unwrap_or_else(|| {
                    let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
                    entries.push((key.to_owned(), Self::map(origin.clone())));
                    (entries.len() - 1, rest)
                });
                match rest {
                    Some(rest) => entries[index].1.slot(rest, origin),
                    None => &mut entries[index].1,
                }
            }
            other => other,
        }
    }

    /// Lays `upper` over this: maps merge, and anything else replaces. Nulls stay until [`prune`](Self::prune).
    pub fn merge(&mut self, upper: Node) {
        match (&mut self.content, upper.content) {
            (Content::Map(entries), Content::Map(additions)) => {
                // A lower key is matched once, so that two spellings in one layer stay two keys.
                let mut lower: HashMap<String, Vec<usize>> = HashMap::new();
                for (index, (key, _)) in entries.iter().enumerate() {
                    lower.entry(key.to_lowercase()).or_default().push(index);
                }
                for (key, node) in additions {
                    match lower.get_mut(&key.to_lowercase()).filter(|alike| !alike.is_empty()) {
                        Some(alike) => {
                            let exact = alike.iter().position(|&index| entries[index].0 == key);
                            entries[alike.remove(exact.unwrap_or(0))].1.merge(node);
                        }
                        None => entries.push((key, node)),
                    }
                }
                if upper.origin.folder.is_some() {
                    self.origin = upper.origin;
                }
            }
            (_, mut content) => {
                if let Content::Scalar(scalar) = &mut content {
                    scalar.unsets = scalar.is_null();
                }
                *self = Self { content, origin: upper.origin };
            }
        }
    }

    /// Removes the keys that are null.
    pub fn prune(&mut self) {
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(Self::prune),
            Content::Map(entries) => {
                entries.retain(|(_, node)| !node.is_null());
                entries.iter_mut().for_each(|(_, node)| node.prune());
            }
        }
    }

    /// Calls `visit` with this and all below it, each with its dotted path. A list's items have the list's path.
    pub fn walk<'a>(&'a self, path: &str, visit: &mut impl FnMut(&str, &'a Node)) {
        visit(path, self);
        match &self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter().for_each(|item| item.walk(path, visit)),
            Content::Map(entries) => entries.iter().for_each(|(key, node)| node.walk(&join(path, key), visit)),
        }
    }

    /// Calls `change` with each single value, its dotted path and its origin.
    pub fn rewrite(
        &mut self,
        path: &str,
        change: &mut impl FnMut(&str, &mut Scalar, &mut Origin) -> crate::Result<()>,
    ) -> crate::Result<()> {
        match &mut self.content {
            Content::Scalar(scalar) => change(path, scalar, &mut self.origin),
            Content::List(items) => items.iter_mut().try_for_each(|item| item.rewrite(path, change)),
            Content::Map(entries) => entries.iter_mut().try_for_each(|(key, v)| v.rewrite(&join(path, key), change)),
        }
    }
}

/// Where each key of a pipeline was set.
#[derive(Clone, Default)]
pub(crate) struct Origins(Arc<HashMap<String, Origin>>);

impl Origins {
    pub(super) fn of(root: &Node) -> Self {
        let mut origins = HashMap::new();
        root.walk("", &mut |path, node| {
            origins.entry(path.to_owned()).or_insert_with(|| node.origin.clone());
        });
        Self(Arc::new(origins))
    }

    /// Puts before the message the place of the first of `keys` that was written, or else of a block around the first.
    pub(crate) fn blame(&self, keys: &[&str], error: Error) -> Error {
        let first = keys.first().copied().unwrap_or_default();
        let around = first.rmatch_indices('.').map(|(dot, _)| &first[..dot]);
        match keys.iter().copied().chain(around).chain([""]).find_map(|key| self.0.get(key)) {
            Some(origin) => origin.blame(error),
            None => error,
        }
    }
}

impl fmt::Debug for Origins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
