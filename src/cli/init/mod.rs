//! `highwater init`: look at some data, and write a pipeline that loads it.

mod block;
mod changes;
mod columns;
mod database;
mod detect;
mod files;
mod mainframe;
mod propose;
mod sqlite;
mod translated;
mod yaml;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use self::block::Block;
use self::database::Database;
use self::yaml::Yaml;
use super::args::Init;
use super::{console, pipelines, text};
use crate::storage::Location;
use crate::{Context, Error, Result};

pub(super) async fn init(ctx: &Context, args: Init) -> Result<()> {
    let names_tables = args.table.is_some() || !args.tables.is_empty();
    if args.log && !(names_tables && database::connection(&args)?.plugin == "postgres") {
        return Err(Error::config("`--log` is for the tables of PostgreSQL")
            .with_hint("give a `postgres://` URL, with `--table` or `--tables`"));
    }
    if let Some(outcome) = translated::init(ctx, &args) {
        return outcome;
    }
    if !args.set.is_empty() {
        return Err(
            Error::config("`init` takes `--set` only for a weevr thread").with_hint("edit the file that it writes")
        );
    }
    if args.tables.is_empty() { one_pipeline(ctx, &args).await } else { many_tables(ctx, &args).await }
}

async fn one_pipeline(ctx: &Context, args: &Init) -> Result<()> {
    let source = detect::detect(ctx, args).await?;
    let output = Output::new(args, &source.name)?;
    let mut yaml = Yaml::default();
    yaml.comment(
        "Written by `highwater init` from a sample of the data. `highwater preview` shows what it would load.",
    );
    yaml.set("name", &output.name, "State is kept under this name.");
    write_source(ctx, &source.block, &args.source, &output.folder, &mut yaml)?;
    propose::propose(ctx, &source, args, &mut yaml).await?;
    yaml.section("target");
    yaml.set("type", "delta", "");
    yaml.set("path", &output.target(args)?.unwrap_or_else(|| format!("lake/{}", output.name)), "");
    output.finish(ctx, args, &yaml, "preview")
}

async fn many_tables(ctx: &Context, args: &Init) -> Result<()> {
    let database = Database::inspect(ctx, args).await?;
    let output = Output::new(args, &database.name)?;
    let mut yaml = Yaml::default();
    yaml.comment("Written by `highwater init`. `highwater verify` shows whether the targets equal their tables.");
    yaml.set("name", &output.name, "Each table is a pipeline, whose name starts with this one.");
    write_source(ctx, &database.block, &args.source, &output.folder, &mut yaml)?;
    database.write(&args.tables, output.target(args)?.as_deref(), &mut yaml);
    output.finish(ctx, args, &yaml, "check")
}

/// Where the pipeline goes.
struct Output {
    /// `None` for stdout.
    file: Option<PathBuf>,
    folder: PathBuf,
    /// The pipeline's name.
    name: String,
}

impl Output {
    fn new(args: &Init, source_name: &str) -> Result<Self> {
        let file = args.output.clone().unwrap_or_else(|| format!("{source_name}.yaml").into());
        let folder = absolute(file.parent().unwrap_or("".as_ref()))?;
        if file == Path::new("-") {
            return Ok(Self { file: None, folder, name: source_name.to_owned() });
        }
        let name = file.file_stem().map_or(source_name.into(), |stem| stem.to_string_lossy()).into_owned();
        Ok(Self { file: Some(file), folder, name })
    }

    /// `--target`, as the file must spell it.
    fn target(&self, args: &Init) -> Result<Option<String>> {
        args.target.as_ref().map(|target| seen_from(&self.folder, target)).transpose()
    }

    /// `next` is the command to suggest before a run.
    fn finish(&self, ctx: &Context, args: &Init, yaml: &Yaml, next: &str) -> Result<()> {
        console::warn(&self.name, &ctx.warnings());
        let Some(file) = &self.file else {
            console::print(yaml.text().trim_end());
            return Ok(());
        };
        save(file, &self.folder, yaml.text(), args.force)?;
        let file = text::cell(&file.to_string_lossy());
        console::print(format_args!("Wrote {file}. Next:\n  highwater {next} {file}\n  highwater run {file}"));
        Ok(())
    }
}

/// Writes the `source` block of a pipeline file in `folder`. `given` is the source as the command line has it.
fn write_source(ctx: &Context, block: &Block, given: &str, folder: &Path, yaml: &mut Yaml) -> Result<()> {
    yaml.section("source");
    yaml.set("type", &block.plugin, "");
    let mut nested = None;
    for (key, value) in &block.keys {
        match (*key, key.split_once('.')) {
            ("folder_columns", _) => yaml.set_raw(key, value, "Folders such as day=2026-03-01 become columns."),
            ("path" | "copybook", _) => yaml.set(key, &seen_from(folder, value)?, ""),
            ("connection", _) if sqlite::is_database(given) => {
                yaml.set(key, &sqlite::connection(&seen_from(folder, given)?)?, "");
            }
            ("connection", _) if has_secret(value) => {
                let variable = if block.plugin == "postgres" { "POSTGRES_CONNECTION" } else { "ODBC_CONNECTION" };
                yaml.set_raw(key, &format!("${{{variable}}}"), "It holds a secret, so it comes from the environment.");
                ctx.warn(format!("the connection string holds a secret, so set {variable} to it before a run"));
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
    let login = connection.split_once("://").and_then(|(_, rest)| Some(rest.rsplit_once('@')?.0));
    // In another kind of URL, a name alone may be a token.
    let in_url = login.is_some_and(|login| login.contains(':') || !connection.starts_with("postgres"));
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
