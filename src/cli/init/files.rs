//! Choosing the plugin and the `path` for a file, a folder or a glob.

use std::collections::BTreeMap;
use std::io::Read;

use super::block::Block;
use super::detect::Shape;
use super::mainframe::{self, is_ascii_text};
use crate::cli::args::Init;
use crate::config::PluginConfig;
use crate::files::{self, FileInfo, FileSet, FolderColumns};
use crate::storage::Location;
use crate::{Context, Error, Result};

const HEAD_BYTES: u64 = 4096;

/// The extensions of files that lie beside data.
const COMPANIONS: [&str; 6] = ["cpy", "cob", "cbl", "yaml", "yml", "md"];

pub(super) async fn detect(ctx: &Context, args: &Init, location: &Location) -> Result<(Block, Shape)> {
    let set = FileSet::from_config(&PluginConfig::default().with("path", args.source.as_str()), &[])?;
    // The listing's hint is about a pipeline file, and there is none yet.
    let files = set.list(ctx).await.map_err(|error| Error::new(error.kind(), error.message()))?;
    let is_one_file = files.len() == 1 && set.file(&files[0]).path() == location.path();
    let is_folder = set.root().path() == location.path();

    let mut by_extension: BTreeMap<String, Vec<&FileInfo>> = BTreeMap::new();
    for file in files.iter().filter(|file| file.size > 0) {
        by_extension.entry(file.extension()).or_default().push(file);
    }
    let extensions = by_extension.len();
    by_extension.retain(|extension, _| !is_folder || !COMPANIONS.contains(&extension.as_str()));
    let has_companions = by_extension.len() < extensions;
    let known = |extension: &str| args.copybook.is_none() && plugin_by_extension(extension).is_some();
    let commonest = by_extension.iter().max_by_key(|(extension, files)| (known(extension), files.len()));
    let (extension, alike) = commonest.ok_or_else(|| Error::data(format!("{location} holds no data to look at")))?;

    let mut head = Vec::new();
    set.open(ctx, alike[0]).await?.take(HEAD_BYTES).read_to_end(&mut head)?;
    // In a folder a plugin takes only the extensions that it knows. That of mainframe files takes every file.
    let needs_glob = is_folder && if args.copybook.is_some() { has_companions } else { !known(extension) };
    let path = if needs_glob { glob_for(location, extension, alike) } else { args.source.clone() };
    if needs_glob && !extension.is_empty() && by_extension.len() > 1 {
        ctx.warn(format!("{location} has files of several extensions, and only {path} is loaded"));
    }
    let mut block = match (&args.copybook, &args.plugin) {
        (Some(copybook), _) => mainframe::detect(ctx, &path, copybook, &head).await?,
        (None, Some(plugin)) => Block::new(plugin).with("path", &path),
        (None, None) => {
            let plugin = plugin_by_extension(extension).or_else(|| plugin_by_content(head)).ok_or_else(|| {
                Error::data(format!("cannot tell what kind of file {} is", set.file(alike[0])))
                    .with_hint("give `--copybook FILE` for a mainframe file, or `--type PLUGIN`")
            })?;
            Block::new(plugin).with("path", &path)
        }
    };
    let has_folder_columns = alike.iter().any(|file| !FolderColumns::of(&file.name).into_values().is_empty());
    if has_folder_columns && matches!(block.plugin.as_str(), "csv" | "jsonfile") {
        block = block.with("folder_columns", "true");
    }
    Ok((block, if is_one_file { Shape::Whole } else { Shape::Files }))
}

fn glob_for(folder: &Location, extension: &str, files: &[&FileInfo]) -> String {
    let compressed = if files.iter().any(|file| file.is_compressed()) { "{,.gz,.gzip,.zst,.zstd}" } else { "" };
    match extension {
        "" => format!("{}/**/*", folder.written()),
        _ => format!("{}/**/*.{extension}{compressed}", folder.written()),
    }
}

fn plugin_by_extension(extension: &str) -> Option<&'static str> {
    match extension {
        "json" | "jsonl" | "ndjson" => Some("jsonfile"),
        "csv" | "tsv" => Some("csv"),
        "parquet" => Some("parquet"),
        _ => None,
    }
}

fn plugin_by_content(head: Vec<u8>) -> Option<&'static str> {
    if head.starts_with(b"PAR1") {
        return Some("parquet");
    }
    let mut text = Vec::new();
    let _cut_inside_a_character =
        files::to_utf8(Box::new(std::io::Cursor::new(head)), None).ok()?.read_to_end(&mut text);
    let first_line = text.trim_ascii_start().split(|byte| *byte == b'\n').next()?;
    match first_line {
        [b'{' | b'[', ..] => Some("jsonfile"),
        _ if is_ascii_text(first_line) && first_line.iter().any(|byte| b",;|\t".contains(byte)) => Some("csv"),
        _ => None,
    }
}
