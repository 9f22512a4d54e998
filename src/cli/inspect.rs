//! `highwater check`, `preview` and `layout`. None of them writes.

use serde_json::{Value, json};

use super::{Exit, args, console, pipelines, text};
use crate::arrow::array::RecordBatch;
use crate::arrow::datatypes::{DataType, Field};
use crate::arrow::util::display::{ArrayFormatter, FormatOptions};
use crate::{Context, Error, Pipeline, Preview, Result, RowEffect, SchemaChange, types};

const WIDEST_CELL: usize = 40;

pub(super) async fn check(ctx: &Context, args: args::Check) -> Result<Exit> {
    let mut exit = Exit::Success;
    let set = pipelines::set(ctx, &args.files)?;
    if args.offline {
        for (name, outcome) in set.validate() {
            match outcome {
                Ok(()) if args.json => console::print(json!({"pipeline": name, "status": "ok"})),
                Ok(()) => console::print(format_args!("{}: the config is valid", text::cell(&name))),
                Err(error) => exit = exit.max(failed(&args, &name, &error)),
            }
        }
        return Ok(exit);
    }
    for entry in set.pipelines().await? {
        let checked = match entry.pipeline {
            Ok(pipeline) if args.json => {
                pipeline.check().await.map(|preview| as_json(&entry.name, &preview).to_string())
            }
            Ok(pipeline) => pipeline.check().await.map(|preview| describe(&pipeline, &preview)),
            Err(error) => Err(error),
        };
        match checked {
            Ok(description) => console::print(description),
            Err(error) => exit = exit.max(failed(&args, &entry.name, &error)),
        }
    }
    Ok(exit)
}

fn failed(args: &args::Check, name: &str, error: &Error) -> Exit {
    if args.json {
        console::print(json!({"pipeline": name, "status": "failed", "error": error}));
    }
    Exit::failed(Some(name), error)
}

pub(super) async fn preview(ctx: &Context, args: args::Preview) -> Result<Exit> {
    let entries = pipelines::of_file(ctx, &args.file).await?;
    Ok(Exit::of_each(entries, async |pipeline| preview_one(pipeline, args.rows).await).await)
}

async fn preview_one(pipeline: &Pipeline, rows: usize) -> Result<()> {
    let preview = pipeline.preview(rows).await?;
    console::print(describe(pipeline, &preview));
    if preview.rows.num_rows() > 0 {
        console::print(format_args!("\n{}", grid(&preview.rows, &preview.effects)?));
    } else if rows > 0 {
        console::print("\nThe next run has no rows to load.");
    }
    Ok(())
}

pub(super) async fn layout(ctx: &Context, file: args::File) -> Result<()> {
    let pipeline = pipelines::one(ctx, &file).await?;
    let layout = pipeline.layout().await?.ok_or_else(|| {
        Error::config(format!("a `{}` source has no record layout", pipeline.config().source.plugin()))
            .with_hint("`highwater preview` shows its columns")
    })?;
    console::print(text::printable(layout.trim_end()));
    Ok(())
}

fn describe(pipeline: &Pipeline, preview: &Preview) -> String {
    let config = pipeline.config();
    console::notify(&config.name, &preview.notices);
    let splits = text::count(preview.splits as u64, "split");
    let target = if preview.target_exists { "exists" } else { "will be created" };
    let facts = text::table([
        ["  source", &format!("{}, {splits} to read", config.source.plugin())],
        ["  target", &format!("{}, {target}", config.target.plugin())],
        ["  watermark", preview.watermark.as_deref().unwrap_or("none")],
        ["  window", &preview.window],
    ]);
    let mut description = format!("{}: ok\n{facts}", text::cell(&config.name));
    if !preview.schema.fields().is_empty() {
        let mut rows = Vec::new();
        preview.schema.fields().iter().for_each(|field| list_column(field, 2, &mut rows));
        description += &format!("\n  columns\n{}", text::table(rows));
    }
    if !preview.column_differences.is_empty() {
        let rows = preview.column_differences.iter().map(list_difference);
        description += &format!("\n  the source differs from the target\n{}", text::table(rows));
    }
    description
}

fn list_difference(difference: &SchemaChange) -> [String; 2] {
    let how = match (&difference.from, &difference.to) {
        (Some(target), Some(source)) => format!("{source} in the source, {target} in the target"),
        (None, Some(source)) => format!("{source}, only in the source"),
        (Some(target), None) => format!("{target}, only in the target"),
        (None, None) => String::new(),
    };
    [format!("    {}", difference.column), how]
}

fn as_json(name: &str, preview: &Preview) -> Value {
    console::notify(name, &preview.notices);
    let columns = preview.schema.fields().iter();
    let columns = columns.map(|field| json!({"name": field.name(), "type": type_name(field.data_type())}));
    let differences = preview.column_differences.iter();
    let differences = differences.map(|it| json!({"column": it.column, "source": it.to, "target": it.from}));
    json!({
        "pipeline": name,
        "status": "ok",
        "splits": preview.splits,
        "target_exists": preview.target_exists,
        "watermark": preview.watermark,
        "window": preview.window,
        "columns": Vec::from_iter(columns),
        "column_differences": Vec::from_iter(differences),
        "warnings": preview.warnings,
        "notices": preview.notices,
    })
}

fn list_column(field: &Field, depth: usize, rows: &mut Vec<[String; 2]>) {
    rows.push([format!("{}{}", "  ".repeat(depth), field.name()), type_name(field.data_type())]);
    let mut inner = field.data_type();
    while let DataType::List(item) | DataType::LargeList(item) = inner {
        inner = item.data_type();
    }
    if let DataType::Struct(fields) = inner {
        fields.iter().for_each(|field| list_column(field, depth + 1, rows));
    }
}

/// The type in which the column is stored, as `source.columns` spells it.
fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "no value yet".into(),
        other => types::sql_name(types::storable(other).as_ref().unwrap_or(other)),
    }
}

/// Change rows have their `effects` before them.
fn grid(batch: &RecordBatch, effects: &[RowEffect]) -> Result<String> {
    let options = FormatOptions::new().with_null("NULL").with_display_error(true);
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let shorten = |text: String| match text.char_indices().nth(WIDEST_CELL) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    };
    let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
    let header: Vec<_> = effects.first().map(|_| "OPERATION".to_owned()).into_iter().chain(names).collect();
    let row = |row: usize| {
        let effect = effects.get(row).map(|effect| format!("{effect:?}").to_lowercase());
        effect.into_iter().chain(columns.iter().map(|column| shorten(column.value(row).to_string()))).collect()
    };
    Ok(text::table([header].into_iter().chain((0..batch.num_rows()).map(row))))
}
