//! The config block of one plugin.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::node::{Content, Node, Origin, join};
use super::{OnMalformed, columns, de, keys, same_word, schema};
use crate::registry::{self, PluginKind};
use crate::storage::Location;
use crate::types::{MAX_COLUMNS, MAX_DEPTH};
use crate::{Error, Result};

/// The block that chooses and configures a source, sink or store. Its `Debug` shows no secret.
///
/// ```
/// use highwater_core::config::PluginConfig;
///
/// #[derive(serde::Deserialize)]
/// struct Options {
///     url: String,
///     page_size: u32,
/// }
///
/// let block = PluginConfig::new("orders-api").with("url", "http://localhost/orders").with("page_size", "500");
/// let options: Options = block.parse()?;
/// assert_eq!(options.page_size, 500);
/// # Ok::<(), highwater_core::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct PluginConfig {
    pub(super) node: Node,
    /// The block's key in a pipeline, such as `source`. It is empty until the block is part of one.
    pub(super) section: String,
    /// `node` as plain data, to lend out.
    values: Value,
}

impl fmt::Debug for PluginConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        self.node.walk("", &mut |path, node| {
            if let Some(text) = node.text() {
                map.entry(&path, &self.hide_secrets(text));
            }
        });
        map.finish()
    }
}

impl PluginConfig {
    /// A block with this `type` and no other key. Relative paths in it are taken from the working directory.
    pub fn new(plugin: impl Into<String>) -> Self {
        Self::default().with("type", plugin.into())
    }

    /// Sets a key, or a dotted path of keys. `null` removes it.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        match value.into() {
            Value::Null => drop(self.node.take(key)),
            value => *self.node.slot(key, &Origin::default()) = Node::from_json(value),
        }
        self.node.prune();
        Self::assemble(self.node, self.section)
    }

    /// The same block for another plugin, with only those of its keys that the other has. For a plugin that builds on
    /// another.
    #[must_use]
    pub fn for_source(&self, plugin: &str) -> Self {
        let mut block = self.clone();
        if let Ok(other) = registry::find(PluginKind::Source, plugin) {
            let schema = schema::block(other);
            let names = keys::names(&schema);
            block.node.retain(|key| names.iter().any(|name| same_word(name, key)));
        }
        block.retyped(plugin)
    }

    /// Its `type`.
    pub fn plugin(&self) -> &str {
        self.node.get("type").and_then(Node::text).unwrap_or_default()
    }

    /// The value of a key, or of a dotted path of keys.
    pub fn get(&self, key: &str) -> Option<&Value> {
        fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
            let below = |(dot, _)| find(value.get(&path[..dot])?, &path[dot + 1..]);
            value.get(path).or_else(|| path.match_indices('.').find_map(below))
        }
        find(&self.values, key)
    }

    /// Reads the plugin's own keys: all but `type`, `storage_options`, and a source's `columns` and `on_malformed`.
    ///
    /// Unknown keys were already refused when the pipeline was validated, by the plugin's schema, so `C` needs no
    /// `deny_unknown_fields`. Text is accepted for a number or a boolean and the reverse, a single value for a list, and
    /// any letter case for an enum. Errors name file, line and key.
    pub fn parse<C: DeserializeOwned>(&self) -> Result<C> {
        let is_source = matches!(self.section.as_str(), "" | "source");
        let mut own = self.node.clone();
        own.retain(|key| match key {
            "type" | "storage_options" => false,
            "columns" | "on_malformed" => !is_source,
            _ => true,
        });
        self.read(&own, "")
    }

    /// The address under `key`, taken from the folder of the file that set it, with the block's `storage_options`.
    pub fn location(&self, key: &str) -> Result<Location> {
        let written: String = self.value(key)?.ok_or_else(|| self.error(key, "this key is required, but missing"))?;
        Location::parse(&written, &self.base_dir(key), self.storage_options()?).map_err(|error| self.blame(key, error))
    }

    /// The folder of the file that set `key`, from which a relative path inside its value is taken.
    pub fn base_dir(&self, key: &str) -> PathBuf {
        self.node.origin_of(key).folder()
    }

    /// A config error that names the file and line of `key`.
    pub fn error(&self, key: &str, message: impl fmt::Display) -> Error {
        self.blame(key, Error::config(message))
    }

    /// A source's `columns`, as fields [bound](crate::types::Binding) `Declared` or `Json`. Each has its name or dotted
    /// path as written.
    pub fn declared(&self) -> Result<SchemaRef> {
        let mut entries = match self.node.get("columns").map(|columns| &columns.content) {
            None => Vec::new(),
            Some(Content::Map(entries)) => entries.clone(),
            Some(_) => {
                let error = self.error("columns", "expected a map of names to SQL types");
                return Err(
                    error.with_hint("write `id: bigint` under it. To keep some columns, use `transform.select`")
                );
            }
        };
        keys::flatten(&mut entries);
        if entries.len() > MAX_COLUMNS || entries.iter().any(|(path, _)| path.split('.').count() > MAX_DEPTH) {
            let message = format!("there may be {MAX_COLUMNS} columns at most, and {MAX_DEPTH} levels in a path");
            return Err(self.error("columns", message));
        }
        let field = |(name, node): &(String, Node)| {
            let key = join("columns", name);
            columns::field(name, &self.read::<String>(node, &key)?).map_err(|error| self.blame(&key, error))
        };
        Ok(Arc::new(Schema::new(entries.iter().map(field).collect::<Result<Vec<_>>>()?)))
    }

    pub(crate) fn on_malformed(&self) -> Result<OnMalformed> {
        Ok(self.value("on_malformed")?.unwrap_or_default())
    }

    /// A digest of the keys that decide how a file's bytes become rows: all but the path, `min_age` and credentials.
    pub(crate) fn reading_digest(&self) -> String {
        let secrets = super::secrets::Secrets::of(self.plugin(), Some(PluginKind::Source));
        let mut node = self.node.clone();
        node.retain(|key| !matches!(key, "path" | "min_age" | "storage_options"));
        let mut values: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        node.walk("", &mut |path, node| {
            if let Some(text) = node.text().filter(|text| secrets.find(path, text).is_empty()) {
                values.entry(path.to_owned()).or_default().push(text);
            }
        });
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(serde_json::json!(values).to_string().as_bytes()))
    }

    /// The block of a file. With a `default` type it need not name one.
    pub(super) fn from_node(mut node: Node, section: &str, default: Option<&str>) -> Result<Self> {
        let origin = node.origin.clone();
        if node.text().is_some() && default == Some(schema::TARGET_STORE) {
            node = Node { content: Content::Map(vec![("type".to_owned(), node)]), origin: origin.clone() };
        }
        if !node.is_map() {
            let hint = "put its keys under it, indented, with a space after each colon: `path: ...`";
            return Err(origin.error(format!("`{section}` must be a map of keys")).with_hint(hint));
        }
        let block = Self::assemble(node, section.to_owned());
        match (block.value::<String>("type")?.filter(|name| !name.trim().is_empty()), default) {
            (Some(_), _) => Ok(block),
            (None, Some(default)) => Ok(block.retyped(default)),
            (None, None) => {
                let names: Vec<_> = registry::of_kind(PluginKind::Source).map(|plugin| plugin.name()).collect();
                let slip = super::nearest("type", block.node.entries().iter().map(|(key, _)| key.as_str()));
                Err(match slip.map(|key| (key, super::syntax::shown_key(key))) {
                    Some((key, shown)) => (block.node.origin_of(key))
                        .error(format!("unknown key `{section}.{shown}`"))
                        .with_hint("did you mean `type`?"),
                    None => block
                        .error("type", "this key is required, but missing")
                        .with_hint(format!("the sources are: {}", names.join(", "))),
                })
            }
        }
    }

    pub(super) fn assemble(node: Node, section: String) -> Self {
        Self { values: node.to_json(), node, section }
    }

    /// The block with another `type`, which keeps the line of the old one.
    pub(super) fn retyped(mut self, plugin: &str) -> Self {
        let origin = self.node.origin_of("type").clone();
        *self.node.slot("type", &Origin::default()) = Node::scalar(plugin, true, origin);
        Self::assemble(self.node, self.section)
    }

    /// Refuses an unknown plugin or key, and puts both into their registered spelling.
    pub(super) fn check(&mut self, kind: PluginKind, section: &str) -> Result<()> {
        section.clone_into(&mut self.section);
        if self.plugin().is_empty() {
            return Ok(());
        }
        let plugin = registry::find(kind, self.plugin()).map_err(|error| self.blame("type", error))?;
        let mut node = self.node.clone();
        keys::check(&mut node, &schema::block(plugin), section)?;
        *self = Self::assemble(node, section.to_owned()).retyped(plugin.name());
        self.storage_options().map(drop)
    }

    fn storage_options(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.value("storage_options")?.unwrap_or_default())
    }

    fn value<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.node.get(key).map(|node| self.read(node, key)).transpose()
    }

    fn read<T: DeserializeOwned>(&self, node: &Node, key: &str) -> Result<T> {
        de::read(node, &join(&self.section, key)).map_err(|error| error.map_text(|text| self.hide_secrets(text)))
    }

    /// Puts the file, line and name of `key` before the message.
    fn blame(&self, key: &str, error: Error) -> Error {
        let error = error.map_text(|text| self.hide_secrets(text));
        let path = join(&self.section, key);
        self.node.origin_of(key).blame(if path.is_empty() { error } else { error.at(format!("`{path}`")) })
    }
}
