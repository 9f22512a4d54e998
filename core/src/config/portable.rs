//! Sending a plugin's block to another machine without its secrets.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::PluginConfig;
use super::node::{Content, Node, Scalar};
use super::secrets::{Secrets, overlaps};
use super::variables::{Lookup, process_variable};
use crate::registry::PluginKind;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Portable {
    section: String,
    plugin: String,
    /// Each value that holds a secret is blank here, and has its entry in `withheld`.
    node: Node,
    withheld: Vec<Withheld>,
}

/// A value that an executor puts together from its own variables.
#[derive(Serialize, Deserialize)]
struct Withheld {
    /// Its index among the block's single values.
    index: usize,
    pieces: Vec<Piece>,
    /// The [`checksum`] that it must have there, if its variables hold more than credentials.
    checksum: Option<u32>,
}

#[derive(Serialize, Deserialize)]
enum Piece {
    Text(String),
    Variable(String),
}

/// Stands for `text` without its credentials. An executor may have its own of those, but the rest may choose the data.
/// It is short, since the rest may hold a secret too.
fn checksum(plugin: &str, path: &str, text: &str) -> u32 {
    let credentials = Secrets::of(plugin, None).find(path, text);
    let rest = text.bytes().enumerate().filter(|(at, _)| !is_within(&credentials, *at));
    xxhash_rust::xxh3::xxh3_64(&rest.map(|(_, byte)| byte).collect::<Vec<_>>()) as u32
}

fn is_within(ranges: &[Range<usize>], at: usize) -> bool {
    ranges.iter().any(|range| range.contains(&at))
}

/// The variables that gave any part of `ranges`.
fn variables_in<'a>(scalar: &'a Scalar, ranges: &[Range<usize>]) -> Vec<&'a (Range<usize>, String)> {
    scalar.variables.iter().filter(|(own, _)| overlaps(own, ranges)).collect()
}

/// Whether any part of `secrets` stands in the pipeline itself, and not in a variable.
fn is_written_out(scalar: &Scalar, secrets: &[Range<usize>]) -> bool {
    let is_variable = |at: usize| scalar.variables.iter().any(|(range, _)| range.contains(&at));
    secrets.iter().any(|secret| {
        // Punctuation may join two variables, as in `${USER}:${TOKEN}`.
        let mut letters =
            scalar.text[secret.clone()].char_indices().filter(|(_, c)| !matches!(c, ':' | ' ' | '"' | '\''));
        !secret.clone().any(is_variable) || letters.any(|(at, _)| !is_variable(secret.start + at))
    })
}

/// `text` with each of `variables` in place of its value.
fn pieces(text: &str, variables: &[&(Range<usize>, String)]) -> Vec<Piece> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    for (range, name) in variables {
        pieces.extend([Piece::Text(text[at..range.start].to_owned()), Piece::Variable(name.clone())]);
        at = range.end;
    }
    pieces.push(Piece::Text(text[at..].to_owned()));
    pieces
}

/// The variables that hold a secret anywhere in `block`, by their place or by their name.
fn secret_variables(block: &Node, secrets: &Secrets) -> Vec<String> {
    let mut names = Vec::new();
    block.walk("", &mut |path, node| {
        if let Content::Scalar(scalar) = &node.content {
            let found: Vec<_> = secrets.find(path, &scalar.text).into_iter().chain(scalar.named_secrets()).collect();
            names.extend(variables_in(scalar, &found).into_iter().map(|(_, name)| name.clone()));
        }
    });
    names
}

fn drop_written_credentials(storage_options: &mut Node, secrets: &Secrets) {
    if let Content::Map(entries) = &mut storage_options.content {
        entries.retain(|(key, node)| {
            let path = format!("storage_options.{key}");
            let Content::Scalar(scalar) = &node.content else { return false };
            !(Secrets::is_credential(&path) && is_written_out(scalar, &secrets.find(&path, &scalar.text)))
        });
    }
}

impl PluginConfig {
    /// The block as it travels to an executor: paths absolute, and no secret.
    ///
    /// A variable that holds a secret travels as its name, under every key that uses it. A storage option that was
    /// written out is dropped, so that the executor's own credentials apply. Any other secret that was written out is
    /// an error.
    pub(crate) fn to_portable(&self, kind: PluginKind) -> Result<Value> {
        let secrets = Secrets::of(self.plugin(), Some(kind));
        let secret_names = secret_variables(&self.node, &secrets);
        let mut node = self.node.clone();
        if let Some(mut options) = node.take("storage_options") {
            drop_written_credentials(&mut options, &secrets);
            *node.slot("storage_options", &self.node.origin) = options;
        }
        let (mut withheld, mut indices) = (Vec::new(), 0..);
        node.rewrite("", &mut |path, scalar, origin| {
            let index = indices.next().unwrap_or_default();
            origin.folder = Some(origin.folder().into());
            let credentials = secrets.find(path, &scalar.text);
            if is_written_out(scalar, &credentials) {
                return Err(self
                    .error(path, "a secret is written out here, and secrets are not sent to a cluster")
                    .with_hint("write it as ${VAR}, and set that variable here and on every executor"));
            }
            let variables: Vec<_> = scalar.variables.iter().filter(|(_, name)| secret_names.contains(name)).collect();
            if !variables.is_empty() {
                let holds_more =
                    variables.iter().any(|(range, _)| !range.clone().all(|at| is_within(&credentials, at)));
                let checksum = holds_more.then(|| checksum(self.plugin(), path, &scalar.text));
                withheld.push(Withheld { index, pieces: pieces(&scalar.text, &variables), checksum });
                *scalar = Scalar::new("", true);
            }
            Ok(())
        })?;
        let (section, plugin) = (self.section.clone(), self.plugin().to_owned());
        serde_json::to_value(Portable { section, plugin, node, withheld }).map_err(Error::config)
    }

    /// The block on an executor, with secrets from that process's environment.
    pub(crate) fn from_portable(portable: &Value) -> Result<Self> {
        Self::from_portable_with(portable, &process_variable)
    }

    pub(super) fn from_portable_with(portable: &Value, lookup: Lookup<'_>) -> Result<Self> {
        let Portable { section, plugin, mut node, withheld } =
            Portable::deserialize(portable).map_err(Error::internal)?;
        let mut indices = 0..;
        node.rewrite("", &mut |path, scalar, _| {
            let index = indices.next().unwrap_or_default();
            let Some(withheld) = withheld.iter().find(|withheld| withheld.index == index) else { return Ok(()) };
            for piece in &withheld.pieces {
                match piece {
                    Piece::Text(text) => scalar.text += text,
                    Piece::Variable(name) => {
                        let value = lookup(name).ok_or_else(|| unset(&format!("{section}.{path}"), name))?;
                        // The executor hides it in its own messages by this note.
                        scalar.variables.push((scalar.text.len()..scalar.text.len() + value.len(), name.clone()));
                        scalar.text += &value;
                    }
                }
            }
            if withheld.checksum.is_some_and(|wanted| wanted != checksum(&plugin, path, &scalar.text)) {
                return Err(Error::config(format!(
                    "`{section}.{path}` differs from the run's in more than a credential, so it may name other data"
                ))
                .with_hint("give its variables the same values everywhere, or put only the credential in them"));
            }
            Ok(())
        })?;
        Ok(Self::assemble(node, section))
    }
}

fn unset(key: &str, variable: &str) -> Error {
    Error::config(format!("`{key}` needs the variable {variable}, which is not set"))
        .with_hint("secrets are not sent to a cluster: set the variable where each executor starts")
}
