//! Files that are easy to misread. Each loads as its author meant it, or stops with a hint that, followed to the letter,
//! loads it so.

mod csv;
mod csv_later_files;
mod derived_keys;
mod fractions;
mod json;
mod mainframe;
mod mixed_encodings;
mod parquet;
mod text;

use serde_json::Value;

use crate::support::*;

/// A pipeline that loads each file under `in` once into `out`. `keys` are those of its source.
fn pipeline(plugin: &str, keys: &str) -> String {
    format!("source: {{type: {plugin}, path: in, {keys}}}\nload: {{mode: incremental_files}}\ntarget: {{path: out}}\n")
}

fn project(plugin: &str, keys: &str, file: &str, content: impl AsRef<[u8]>) -> Project {
    let project = Project::with_pipeline(&pipeline(plugin, keys));
    project.write(&format!("in/{file}"), content);
    project
}

#[track_caller]
fn assert_rows(project: &Project, expected: Value) {
    assert_eq!(project.table("out").rows(), sorted(expected.as_array().unwrap().clone()));
}

fn codes(outcome: &Outcome) -> Vec<&str> {
    outcome.report()["notices"].as_array().unwrap().iter().map(|notice| notice["code"].as_str().unwrap()).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
