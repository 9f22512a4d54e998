//! Recognising change rows by their operation column.

use super::columns::Column;
use super::yaml::Yaml;

const PRESETS: [(&str, &str); 3] =
    [("iuuc_operat_flag", "sap_slt"), ("odq_changemode", "sap_odp"), ("__operation_type", "sap_datasphere")];

/// The usual names of an operation column, without underscores.
const NAMES: [&str; 9] =
    ["op", "opflag", "optype", "operation", "operationflag", "operationtype", "changetype", "cdcop", "cdcoperation"];

/// Each key with its usual values. The first two, a letter and a word, fill in for an operation that the sample lacks.
const OPERATIONS: [(&str, &[&str]); 3] = [
    ("insert_value", &["i", "insert", "c", "create", "r"]),
    ("update_value", &["u", "update", "upsert"]),
    ("delete_value", &["d", "delete"]),
];

pub(super) struct Changes<'a> {
    pub column: &'a Column,
    pub preset: Option<&'static str>,
}

pub(super) fn find(columns: &[Column]) -> Option<Changes<'_>> {
    columns.iter().find_map(|column| {
        let name = column.name.to_lowercase();
        let preset = PRESETS.iter().find(|(known, _)| *known == name).map(|(_, preset)| *preset);
        let is_known =
            |value: &String| OPERATIONS.iter().any(|(_, known)| known.contains(&value.to_lowercase().as_str()));
        let is_flag = NAMES.contains(&name.replace('_', "").as_str())
            && !column.values.is_empty()
            && column.values.iter().all(is_known);
        (preset.is_some() || is_flag).then_some(Changes { column, preset })
    })
}

impl Changes<'_> {
    pub(super) fn write(&self, yaml: &mut Yaml) {
        yaml.nest("cdc");
        match self.preset {
            Some(preset) => yaml.set("preset", preset, ""),
            None => {
                yaml.set("operation_column", &self.column.name, "A value that is not listed below fails the run.");
                OPERATIONS.iter().for_each(|(key, known)| yaml.set_list(key, &self.values(key, known), ""));
            }
        }
        yaml.set("on_delete", "hard_delete", "`soft_delete` keeps the row, and sets `is_deleted`.");
    }

    /// The sample's values for one operation, or else the usual one in the sample's style.
    fn values(&self, key: &str, known: &[&str]) -> Vec<String> {
        let all = &self.column.values;
        let mut values: Vec<_> =
            all.iter().filter(|value| known.contains(&value.to_lowercase().as_str())).cloned().collect();
        if let Some(style) = all.first().filter(|_| values.is_empty()) {
            let usual = known[usize::from(style.len() > 1)];
            values.push(if style.chars().any(char::is_lowercase) { usual.to_owned() } else { usual.to_uppercase() });
        }
        if key == "insert_value" && self.column.filled < self.column.rows {
            values.push(String::new());
        }
        values
    }
}
