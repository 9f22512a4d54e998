//! `highwater init`: look at some data, and write a pipeline that loads it.

mod block;
mod changes;
mod columns;
mod detect;
mod files;
mod mainframe;
mod propose;
mod sqlite;
mod yaml;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use self::detect::Source;
use self::yaml::Yaml;
use super::args::Init;
use super::{console, pipelines, text};
use crate::storage::Location;
use crate::{Context, Error, Result};

/// The variable that stands for a connection string with a secret in it.
const CONNECTION_VARIABLE: &str = "ODBC_CONNECTION";

pub(super) async fn init(ctx: &Context, args: Init) -> Result<()> {
    let source = detect::detect(ctx, &args).await?;
    let output = args.output.clone().unwrap_or_else(|| format!("{}.yaml", source.name).into());
    let to_stdout = output == Path::new("-");
    let folder = absolute(output.parent().unwrap_or("".as_ref()))?;
    let name =
        output.file_stem().filter(|_| !to_stdout).map_or(source.name.as_str().into(), |stem| stem.to_string_lossy());

    let mut yaml = Yaml::default();
    yaml.comment(
        "Written by `highwater init` from a sample of the data. `highwater preview` shows what it would load.",
    );
    yaml.set("name", &name, "State is kept under this name.");
    write_source(ctx, &source, &args.source, &folder, &mut yaml)?;
    propose::propose(ctx, &source, &args.key, &mut yaml)?;
    yaml.section("target");
    yaml.set("type", "delta", "");
    let target = args.target.as_ref().map(|target| seen_from(&folder, target)).transpose()?;
    yaml.set("path", &target.unwrap_or_else(|| format!("lake/{name}")), "");

    console::warn(&name, &ctx.warnings());
    if to_stdout {
        console::print(yaml.text().trim_end());
        return Ok(());
    }
    save(&output, &folder, yaml.text(), args.force)?;
    let output = text::cell(&output.to_string_lossy());
    console::print(format_args!("Wrote {output}. Next:\n  highwater preview {output}\n  highwater run {output}"));
    Ok(())
}

/// Writes the `source` block of a pipeline file in `folder`. `given` is the source as the command line has it.
fn write_source(ctx: &Context, source: &Source, given: &str, folder: &Path, yaml: &mut Yaml) -> Result<()> {
    yaml.section("source");
    yaml.set("type", &source.block.plugin, "");
    let mut nested = None;
    for (key, value) in &source.block.keys {
        match (*key, key.split_once('.')) {
            ("folder_columns", _) => yaml.set_raw(key, value, "Folders such as day=2026-03-01 become columns."),
            ("path" | "copybook", _) => yaml.set(key, &seen_from(folder, value)?, ""),
            ("connection", _) if source.is_sqlite_file => {
                yaml.set(key, &sqlite::connection(&seen_from(folder, given)?)?, "");
            }
            ("connection", _) if has_secret(value) => {
                let variable = format!("${{{CONNECTION_VARIABLE}}}");
                yaml.set_raw(key, &variable, "It holds a secret, so it comes from the environment.");
                ctx.warn(format!(
                    "the connection string holds a secret, so set {CONNECTION_VARIABLE} to it before a run"
                ));
            }
            (_, Some((block, key))) => {
                if nested.replace(block) != Some(block) {
                    yaml.nest(block);
                }
                yaml.set_raw(key, value, "");
            }
            (_, None) => yaml.set(key, value, ""),
        }
    }
    Ok(())
}

fn has_secret(connection: &str) -> bool {
    let connection = connection.to_lowercase();
    let in_url = connection.contains("://") && connection.contains('@');
    in_url || ["pwd", "pass", "secret", "token", "key", "credential"].iter().any(|word| connection.contains(word))
}

fn save(output: &Path, folder: &Path, text: &str, force: bool) -> Result<()> {
    if output
        .extension()
        .is_some_and(|extension| ["toml", "json"].iter().any(|other| extension.eq_ignore_ascii_case(other)))
    {
        return Err(Error::config("`init` writes YAML").with_hint("give `--output` a name that ends in .yaml"));
    }
    let create = || if force { File::create(output) } else { File::create_new(output) };
    let written = std::fs::create_dir_all(folder).and_then(|()| create()?.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Error::config(format!("{} exists", output.display()))
            .with_hint("choose another name with `--output`, or replace it with `--force`"),
        _ => Error::io(format!("cannot write {}: {error}", output.display())),
    })
}

fn locate(written: &str) -> Result<Location> {
    Location::parse(written, ".".as_ref(), Default::default())
}

fn absolute(folder: &Path) -> Result<PathBuf> {
    let location = Location::parse(".", folder, Default::default())?;
    Ok(pipelines::real_path(location.local_path().unwrap_or(folder)))
}

/// Rewrites a path that is relative to the working directory, for a pipeline file in `folder`.
fn seen_from(folder: &Path, written: &str) -> Result<String> {
    let location = locate(written)?;
    let is_relative = Path::new(written).is_relative() && !written.starts_with("file:");
    let Some(path) = location.local_path().filter(|_| is_relative) else { return Ok(written.to_owned()) };
    let shared = folder.components().zip(path.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| std::path::Component::ParentDir);
    let relative: PathBuf = up.chain(path.components().skip(shared)).collect();
    Ok(if relative.as_os_str().is_empty() { ".".into() } else { relative.to_string_lossy().into_owned() })
}
