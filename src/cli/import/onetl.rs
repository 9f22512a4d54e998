//! onETL's YAML store has a file for each HWM, which lists every value that was saved.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::Foreign;
use crate::{Error, Result, files};

#[derive(Deserialize)]
struct Saved<Value> {
    #[serde(rename = "type")]
    kind: String,
    value: Option<Value>,
    expression: Option<String>,
    modified_time: String,
}

pub(super) fn find(path: &Path, name: &str) -> Result<Foreign> {
    let file = if path.is_dir() { path.join(file_name(name)) } else { path.to_owned() };
    let text = read(&file).map_err(|error| {
        Error::config(format!("cannot read {}: {}", file.display(), error.message()))
            .with_hint("give the HWM's .yml file, or the store's folder and the HWM's `--name`")
    })?;
    parse(&text).map_err(|error| error.at(file.display()))
}

fn read(file: &Path) -> Result<String> {
    let mut text = String::new();
    files::to_utf8(Box::new(std::fs::File::open(file)?), None)?.read_to_string(&mut text)?;
    Ok(text)
}

fn parse(text: &str) -> Result<Foreign> {
    let watermark_type = match current::<IgnoredAny>(text)?.kind.as_str() {
        "column_int" | "int" => "long",
        "column_date" | "date" => "date",
        "column_datetime" | "datetime" => "timestamp",
        other => {
            return Err(Error::state(format!("an HWM of type `{other}` cannot be imported, only one of a column"))
                .with_hint(
                    "for files, move those that onETL loaded out of the folder, and run with `--allow-existing`",
                ));
        }
    };
    // Read as text, a number keeps all its digits.
    let saved = current::<String>(text)?;
    let value = saved.value.ok_or_else(|| Error::state("the HWM has no value yet"))?;
    Ok(Foreign { value, column: saved.expression, watermark_type: Some(watermark_type.to_owned()) })
}

/// The entry that was saved last, which need not have the highest value.
fn current<Value: DeserializeOwned>(text: &str) -> Result<Saved<Value>> {
    let saved: Vec<Saved<Value>> = serde_saphyr::from_str(text)
        .map_err(|error| Error::state(format!("this is not a file of onETL's YAML store: {error}")))?;
    let newest = saved.into_iter().rev().max_by_key(|saved| saved.modified_time.replace(' ', "T"));
    newest.ok_or_else(|| Error::state("the file has no entry"))
}

fn file_name(name: &str) -> String {
    let (mut stem, mut last) = (String::new(), "");
    for character in name.chars() {
        let replacement = match character {
            '#' | '@' | '|' => "__",
            '=' | ':' | '/' | '\\' => "_",
            _ => "",
        };
        match replacement {
            "" => stem.push(character),
            _ if replacement != last => stem.push_str(replacement),
            _ => {}
        }
        last = replacement;
    }
    while stem.contains("___") {
        stem = stem.replace("___", "__");
    }
    stem + ".yml"
}
