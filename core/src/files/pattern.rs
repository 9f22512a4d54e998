//! Which names under a folder belong to a source.

use globset::{GlobBuilder, GlobMatcher};

use super::compression::Compression;
use crate::storage::Location;
use crate::{Error, Result};

/// A path read as a folder and a pattern below it.
#[derive(Debug, Clone)]
pub(super) struct Glob {
    pub(super) root: Location,
    /// One for each level.
    parts: Vec<String>,
}

impl Glob {
    /// One reading for each name in `path` that has a wildcard, outermost first.
    pub(super) fn readings_of(path: &Location) -> Vec<Self> {
        let (mut readings, mut parts, mut root) = (Vec::new(), Vec::new(), path.clone());
        while let Some(name) = root.name().map(str::to_owned) {
            let wild = name.contains(['*', '?', '[', '{']);
            parts.insert(0, name);
            root = root.parent();
            if wild {
                readings.insert(0, Self { root: root.clone(), parts: parts.clone() });
            }
        }
        readings
    }

    /// Whether the first part is the very name of a local file or folder, such as `export [1]`.
    pub(super) fn is_literal(&self) -> bool {
        self.root.local_path().zip(self.parts.first()).is_some_and(|(root, name)| root.join(name).exists())
    }
}

/// What to do with a file.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Take,
    Skip,
    /// Skip it, and say so.
    OtherExtension,
}

/// Judges names, which are relative to the root.
#[derive(Debug, Clone, Default)]
pub(super) struct Filter {
    whole: Option<GlobMatcher>,
    /// The levels above the first `**`.
    levels: Vec<GlobMatcher>,
    /// The parts that ask for a name which would be skipped, such as `_delta_log`.
    hidden: Vec<GlobMatcher>,
    pub(super) extensions: Vec<String>,
}

impl Filter {
    pub(super) fn new(glob: Option<&Glob>, extensions: &[String]) -> Result<Self> {
        let mut filter = Self { extensions: extensions.to_vec(), ..Self::default() };
        let Some(glob) = glob else { return Ok(filter) };
        let compile = |pattern: &String| {
            let built = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
            built.map(|glob| glob.compile_matcher()).map_err(|error| {
                Error::config(format!("`{}` is no file, and no valid glob: {}", glob.parts.join("/"), error.kind()))
            })
        };
        let mut parts = glob.parts.clone();
        if let Some(last) = parts.last_mut() {
            *last = with_extension_in_any_case(last);
        }
        filter.whole = Some(compile(&parts.join("/"))?);
        filter.levels = parts.iter().take_while(|part| *part != "**").map(compile).collect::<Result<_>>()?;
        filter.hidden = parts.iter().filter(|part| is_hidden(part)).map(compile).collect::<Result<_>>()?;
        Ok(filter)
    }

    /// Whether a file or folder called `name`, inside `depth` folders, can be or hold a file to take.
    pub(super) fn admits(&self, depth: usize, name: &str) -> bool {
        (!is_hidden(name) || self.hidden.iter().any(|part| part.is_match(name)))
            && self.levels.get(depth).is_none_or(|level| level.is_match(name))
    }

    /// Judges a file that was [admitted](Self::admits) at each level. A folder that the glob matches is read as any
    /// folder is.
    pub(super) fn judge(&self, name: &str) -> Verdict {
        let mut folders = name.match_indices('/').map(|(end, _)| &name[..end]);
        match &self.whole {
            Some(glob) if glob.is_match(name) => Verdict::Take,
            Some(glob) if !folders.any(|folder| glob.is_match(folder)) => Verdict::Skip,
            _ if self.extensions.is_empty() || self.extensions.contains(&extension(name)) => Verdict::Take,
            _ => Verdict::OtherExtension,
        }
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// Turns `*.gz` into `*.[gG][zZ]`, and likewise each choice of `*.{gz,zst}`.
fn with_extension_in_any_case(part: &str) -> String {
    let plain = part.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || ".{,}".contains(c)).len();
    let (stem, extension) = part.split_at(part[plain..].find('.').map_or(part.len(), |dot| plain + dot));
    let either = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        false => c.to_string(),
    };
    stem.to_owned() + &extension.chars().map(either).collect::<String>()
}

pub(super) fn extension(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name);
    Compression::split(name).0.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).unwrap_or_default()
}
