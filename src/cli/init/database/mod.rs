//! `init` for the tables of a database. It writes a file that stays right with nobody watching.
//!
//! It knows a database only as any program can: by its plugin's catalog, plans and reads.

mod stamps;
mod strategy;

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use self::strategy::Strategy;
use super::block::{Block, quiet};
use super::yaml::Yaml;
use super::{detect, sqlite};
use crate::cli::args::Init;
use crate::tables::{self, Catalog, Table};
use crate::{Context, ErrorKind, Result, registry};

/// How many tables are looked at side by side.
const AT_ONCE: usize = 4;

pub(super) fn is_postgres_url(source: &str) -> bool {
    ["postgres://", "postgresql://"].iter().any(|scheme| source.starts_with(scheme))
}

/// The `source` block without a table.
pub(super) fn connection(args: &Init) -> Result<Block> {
    let plugin = args.plugin.as_deref().unwrap_or(if is_postgres_url(&args.source) { "postgres" } else { "odbc" });
    let connection =
        if sqlite::is_database(&args.source) { sqlite::connection(&args.source)? } else { args.source.clone() };
    Ok(Block::new(plugin).with("connection", &connection))
}

/// Writes the `load` and `write` blocks for the one table that `block` reads. `keys` are those of `--key`.
pub(super) async fn write_one(
    ctx: &Context,
    args: &Init,
    block: &Block,
    keys: &[String],
    yaml: &mut Yaml,
) -> Result<()> {
    let catalog = registry::catalog(&connection(args)?.config())?;
    // It learns from this how the database quotes. If it cannot, the standard's way is tried.
    let _listed = catalog.tables(&quiet(ctx)).await;
    let strategy = if args.log {
        Strategy::of_log(&quiet(ctx), block.source()?.as_ref(), keys).await?
    } else {
        Strategy::choose(&quiet(ctx), block.source()?, catalog.as_ref(), keys).await?
    };
    yaml.section("load");
    strategy.write_load(yaml);
    yaml.section("write");
    strategy.write_write(yaml);
    write_common(yaml);
    write_runtime(yaml);
    Ok(())
}

/// The tables that `--tables` chose, each with the way to load it.
pub(super) struct Database {
    pub name: String,
    pub block: Block,
    tables: Vec<(Table, Strategy)>,
}

impl Database {
    pub(super) async fn inspect(ctx: &Context, args: &Init) -> Result<Self> {
        let block = connection(args)?;
        let catalog = registry::catalog(&block.config())?;
        let mut chosen = tables::choose(catalog.tables(ctx).await?, &args.tables)?;
        chosen.sort();
        let inspect = |table: Table| async {
            let strategy = inspect_table(ctx, args, &block, &catalog, &table).await?;
            Ok::<_, crate::Error>((table, strategy))
        };
        let tables = stream::iter(chosen).map(inspect).buffered(AT_ONCE).try_collect().await?;
        Ok(Self { name: name_of(&args.source), block, tables })
    }

    /// Writes all that follows the keys of the connection. `target` is that of `--target`.
    pub(super) fn write(&self, patterns: &[String], target: Option<&str>, yaml: &mut Yaml) {
        yaml.set_list("tables", patterns, "They are listed anew on each run, so a new table is loaded too.");

        yaml.section("target");
        yaml.set("type", "delta", "");
        let has_schemas = self.tables.iter().any(|(table, _)| table.schema.is_some());
        let below = if has_schemas { "${schema}/${table}" } else { "${table}" };
        let path = match target.unwrap_or("lake") {
            template if template.contains("${table}") => template.to_owned(),
            folder => format!("{}/{below}", folder.trim_end_matches('/').replace("${", "$${")),
        };
        yaml.set_template("path", &path);

        yaml.section("load");
        yaml.set("mode", "full", "A table without an entry below is copied whole on each run, which is always right.");
        yaml.section("write");
        write_common(yaml);
        write_runtime(yaml);

        yaml.section("overrides");
        for (table, strategy) in &self.tables {
            yaml.nest_name(&table.full_name());
            yaml.nest("load");
            strategy.write_load(yaml);
            yaml.end();
            yaml.nest("write");
            strategy.write_write(yaml);
            yaml.end();
            yaml.end();
        }
    }
}

/// A table that cannot be looked at now gets the load that needs no knowledge of it.
async fn inspect_table(
    ctx: &Context,
    args: &Init,
    block: &Block,
    catalog: &Arc<dyn Catalog>,
    table: &Table,
) -> Result<Strategy> {
    let config = table.keys.iter().fold(block.config(), |config, (key, value)| config.with(key, value.as_str()));
    let source = catalog.source(table, &config)?;
    if args.log {
        match Strategy::of_log(&quiet(ctx), source.as_ref(), &[]).await {
            Ok(strategy) => return Ok(strategy),
            Err(error) => {
                let (why, hint) = (error.message(), error.hint().unwrap_or_default());
                ctx.warn(format!("{} is to be loaded without the log: {why}; {hint}", table.full_name()));
            }
        }
    }
    match Strategy::choose(&quiet(ctx), source, catalog.as_ref(), &[]).await {
        Err(error) if error.kind() != ErrorKind::Cancelled => {
            ctx.warn(format!(
                "{} is to be loaded in full, since it cannot be read now: {}",
                table.full_name(),
                error.message()
            ));
            Ok(Strategy::unknown())
        }
        outcome => outcome,
    }
}

/// The keys of `write` that suit every table.
fn write_common(yaml: &mut Yaml) {
    yaml.set("on_type_change", "widen", "A column that becomes wider does so in the target too.");
}

fn write_runtime(yaml: &mut Yaml) {
    yaml.section("runtime");
    yaml.set("timeout", "1h", "It ends a wait for a lock. Raise it if a table takes longer to load.");
}

/// The name of the database, as far as the connection shows it.
fn name_of(source: &str) -> String {
    let item = |wanted: &str| {
        let mut items = source.split([';', ' ']).filter_map(|item| item.split_once('='));
        items.find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.to_owned())
    };
    let path = match reqwest::Url::parse(source) {
        _ if sqlite::is_database(source) => Some(source.to_owned()),
        Ok(url) => Some(url.path().to_owned()),
        Err(_) => item("database").or_else(|| item("dbname")).or_else(|| item("dsn")),
    };
    let stem = path.as_deref().and_then(|path| Path::new(path).file_stem());
    stem.map_or_else(|| "tables".to_owned(), |stem| detect::tidy(&stem.to_string_lossy()))
}
