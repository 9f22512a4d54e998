//! Reading a pipeline file, however it was saved.
//!
//! No error here quotes the file, since any line may hold a secret.

mod json;
mod toml;
pub(super) mod yaml;

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use super::node::{Content, Entries, Node, Origin};
use crate::{Error, Result, files};

/// The size of a file, and of all that its aliases or its variables may repeat.
pub(super) const MOST_BYTES: usize = 4 << 20;

/// How deep settings may nest.
pub(super) const MOST_DEPTH: usize = 32;

/// Reads a file as the format that its extension names, or else as YAML. The result is a map.
pub(super) fn read(path: &Path) -> Result<Node> {
    let origin = Origin::file(path);
    let text = text(path).map_err(|error| origin.blame(error))?;
    let root = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        _ if text.trim().is_empty() => Node::map(origin.clone()),
        "toml" => toml::parse(&text, &origin)?,
        "json" => json::parse(&text, &origin)?,
        _ => yaml::parse(&plain_indentation(&text), &origin)?,
    };
    match root.content {
        Content::Map(_) => Ok(Node { origin, ..root }),
        _ if root.is_null() => Ok(Node::map(origin)),
        _ => Err(root
            .origin
            .error("a pipeline file must be a map of keys, such as `source` and `target`")
            .with_hint("YAML is expected, unless the file's name ends in .toml or .json")),
    }
}

/// The file's text, with line feeds for line ends.
fn text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::config(format!("cannot read the pipeline file: {error}")))?;
    if bytes.len() > MOST_BYTES {
        return Err(Error::config(format!("a pipeline file may be {} MiB at most", MOST_BYTES >> 20))
            .with_hint("name the pipeline file here, and the data under its `source.path`"));
    }
    let text = files::TextReader::decode(bytes)
        .map_err(|error| Error::config(error.message()).with_hint(error.hint().unwrap_or_default()))?;
    // DOS tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\u{1a}', '\0']);
    if text.contains('\0') {
        return Err(Error::config("this is not a text file").with_hint("a pipeline file is YAML, TOML or JSON"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Text that is pasted from a web page has no-break spaces where YAML needs plain ones.
fn plain_indentation(text: &str) -> String {
    let plain = |line: &str| {
        let rest = line.trim_start_matches([' ', '\u{a0}', '-']);
        let indentation = line[..line.len() - rest.len()].replace('\u{a0}', " ");
        match rest.split_once(':') {
            Some((key, value)) if value.starts_with('\u{a0}') && !key.contains(['"', '\'']) => {
                format!("{indentation}{key}: {}", value.trim_start_matches('\u{a0}'))
            }
            _ => indentation + rest,
        }
    };
    text.split_inclusive('\n').map(plain).collect()
}

/// Finds the line of a byte.
struct Lines<'a> {
    ends: Vec<usize>,
    file: &'a Origin,
}

impl<'a> Lines<'a> {
    fn new(text: &str, file: &'a Origin) -> Self {
        Self { ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect(), file }
    }

    fn origin(&self, offset: usize) -> Origin {
        self.file.at_line(self.ends.partition_point(|&end| end < offset) + 1)
    }
}

/// The cure for a syntax error on `line`, if that was pasted from a page or a word processor.
fn pasting_hint(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("```") {
        Some("remove the Markdown fence around the settings")
    } else if line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        Some("this line has curly quotes: use straight ones")
    } else {
        line.contains('\u{a0}').then_some("this line has a no-break space: use a plain one")
    }
}

fn check_depth(depth: usize, origin: &Origin) -> Result<()> {
    if depth > MOST_DEPTH {
        Err(origin.error(format!("settings may nest {MOST_DEPTH} levels at most")))
    } else {
        Ok(())
    }
}

/// A key up to where a value that was run together with it begins, since that may be a secret.
pub(super) fn shown_key(key: &str) -> String {
    match key.char_indices().enumerate().find(|(count, (_, c))| matches!(c, ':' | '=' | ';') || *count == 80) {
        Some((_, (end, _))) => format!("{}...", &key[..end]),
        None => key.to_owned(),
    }
}

pub(super) fn repeated_key(key: &str, origin: &Origin) -> Error {
    origin.error(format!("the key `{}` is written twice", shown_key(key))).with_hint("keep one of them")
}

fn unique(entries: Entries) -> Result<Entries> {
    let mut seen = HashSet::new();
    match entries.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, node)) => Err(repeated_key(key, &node.origin)),
        None => Ok(entries),
    }
}
