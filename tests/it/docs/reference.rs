//! Writes `docs/reference.md` from the JSON Schema and the registry.

use highwater::registry::{self, Plugin, PluginKind};
use serde_json::Value;

const HEAD: &str = "\
# Reference

Every key of a pipeline file. [Configuration](configuration.md) explains layers, variables and secrets.

This page is generated from the code by `UPDATE_SNAPSHOTS=1 cargo test --test it docs::`.
";

/// The keys that all plugins of a kind have.
const COMMON: [&str; 4] = ["type", "columns", "on_malformed", "storage_options"];

pub fn render(schema: &Value) -> String {
    let keys = Keys { root: schema };
    let mut page = format!("{HEAD}\n## Top level\n\n");
    page += &keys.table(schema, &Value::Null, false, |key| key != "$schema");
    for section in ["load", "transform", "write", "runtime"] {
        let rows = keys.table(&schema["properties"][section], &Value::Null, true, |_| true);
        page += &format!("\n## `{section}`\n\n{rows}");
    }
    for (kind, title, chosen) in [
        (PluginKind::Source, "Sources", "`source.type` chooses one."),
        (PluginKind::Sink, "Sinks", "`target.type` and `quarantine.type` choose one. The default is `delta`."),
        (PluginKind::Store, "Stores", "`load.watermark_store.type` chooses one. The default, `target`, keeps no copy."),
    ] {
        let block = |plugin: &Plugin| &schema["$defs"][format!("{kind}.{}", plugin.name())];
        let plugins = of_kind(kind);
        let common = keys.table(block(plugins[0]), &Value::Null, true, |key| COMMON[1..].contains(&key));
        page += &format!("\n## {title}\n\n{chosen} Each has these keys besides its own.\n\n{common}");
        for plugin in plugins {
            let (name, summary, example) = (plugin.name(), plugin.summary(), plugin.example().trim_end());
            let required = &plugin.schema().unwrap().to_value()["required"];
            let own = keys.table(block(plugin), required, true, |key| !COMMON.contains(&key));
            page += format!("\n### `{name}` {kind}\n\n{summary}.\n\n```yaml\n{example}\n```\n\n{own}").trim_end();
            page.push('\n');
        }
    }
    for (kind, title, key) in [
        (PluginKind::Codec, "Watermark types", "load.watermark_type"),
        (PluginKind::Preset, "CDC presets", "load.cdc.preset"),
    ] {
        page += &format!("\n## {title}\n\n| `{key}` | Meaning |\n|---|---|\n");
        page.extend(of_kind(kind).iter().map(|plugin| format!("| `{}` | {} |\n", plugin.name(), plugin.summary())));
    }
    page
}

fn of_kind(kind: PluginKind) -> Vec<&'static Plugin> {
    registry::plugins().into_iter().filter(|plugin| plugin.kind() == kind).collect()
}

fn code(value: &Value) -> String {
    format!(
        "`{}`",
        value.as_str().filter(|text| !text.trim().is_empty()).map_or_else(|| value.to_string(), str::to_owned)
    )
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

struct Keys<'a> {
    root: &'a Value,
}

impl<'a> Keys<'a> {
    /// `schema`, and all that it refers to or offers as a choice.
    fn forms(&self, schema: &'a Value) -> Vec<&'a Value> {
        let target = schema["$ref"].as_str().filter(|to| *to != "#").map(|to| self.root.pointer(&to[1..]).unwrap());
        let choices = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        [schema].into_iter().chain(target.into_iter().chain(choices).flat_map(|other| self.forms(other))).collect()
    }

    fn table(&self, block: &'a Value, required: &Value, nested: bool, wanted: impl Fn(&str) -> bool) -> String {
        let mut rows = String::new();
        for (key, schema) in block["properties"].as_object().unwrap().iter().filter(|(key, _)| wanted(key)) {
            rows += &self.rows(key, schema, required, nested);
        }
        if rows.is_empty() { rows } else { format!("| Key | Value | Default | Meaning |\n|---|---|---|---|\n{rows}") }
    }

    fn rows(&self, path: &str, schema: &'a Value, required: &Value, nested: bool) -> String {
        let forms = self.forms(schema);
        let key = path.rsplit('.').next().unwrap();
        let default = match &schema["default"] {
            _ if required.as_array().is_some_and(|keys| keys.contains(&key.into())) => "required".to_owned(),
            Value::Null | Value::Object(_) => String::new(),
            Value::Array(items) if items.is_empty() => String::new(),
            value => code(value),
        };
        let mut meaning = forms.iter().map(|form| description(form)).find(|text| !text.is_empty()).unwrap_or_default();
        for form in forms.iter().filter(|form| form["const"].is_string() && form["description"].is_string()) {
            meaning += &format!("<br>{}: {}", code(&form["const"]), description(form));
        }
        let cells = [format!("`{path}`"), self.kind(schema), default, meaning].map(|cell| cell.replace('|', "\\|"));
        let mut rows = format!("| {} |\n", cells.join(" | "));
        if !nested {
            return rows;
        }
        for form in &forms {
            for (key, schema) in form["properties"].as_object().into_iter().flatten() {
                rows += &self.rows(&format!("{path}.{key}"), schema, &form["required"], true);
            }
        }
        rows
    }

    /// What may be written, for people.
    fn kind(&self, schema: &'a Value) -> String {
        let mut kinds = Vec::new();
        for form in self.forms(schema) {
            let listed = form["enum"].as_array().into_iter().flatten().chain([&form["const"]]);
            let names: Vec<_> = listed.filter(|name| !name.is_null()).map(code).collect();
            kinds.push(match form["type"].as_str().or(form["type"][0].as_str()) {
                _ if !names.is_empty() => names.join(", "),
                Some("string") => "text".to_owned(),
                Some("integer") => "whole number".to_owned(),
                Some("boolean") => "`true`, `false`".to_owned(),
                Some("array") => "list".to_owned(),
                Some("object") => "map".to_owned(),
                Some("null") | None => continue,
                Some(other) => other.to_owned(),
            });
        }
        kinds.dedup();
        if kinds.is_empty() { "any".to_owned() } else { kinds.join(", ") }
    }
}
