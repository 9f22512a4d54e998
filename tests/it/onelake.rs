//! Sources and targets on OneLake, against a stand-in on loopback that keeps its files in the project's `onelake/`.

use serde_json::{Value, json};

use crate::support::{Project, Server, parquet_rows};

/// Where the stand-in keeps the lakehouse that [`Server::onelake`] names.
const LAKEHOUSE: &str = "onelake/sales/shop.Lakehouse";

struct Lake {
    server: Server,
    project: Project,
}

impl Lake {
    fn new() -> Self {
        let project = Project::new();
        std::fs::create_dir_all(project.path(LAKEHOUSE)).unwrap();
        Self { server: Server::onelake(&project.path("onelake")), project }
    }

    /// A source or target at `path` in the lakehouse.
    fn block(&self, plugin: &str, path: &str) -> Value {
        json!({"type": plugin, "path": format!("{}/{path}", self.server.url), "storage_options": self.server.options})
    }

    /// Loads the local folder `in` into `target`, by the watermark `v`.
    fn configure(&self, target: Value, write: Value) {
        let load = json!({"mode": "incremental_watermark", "watermark_column": "v"});
        let source = json!({"type": "jsonfile", "path": "in"});
        self.project.pipeline(&json!({"source": source, "load": load, "target": target, "write": write}).to_string());
    }

    /// Delivers the ids `v` and `v + 1`, and runs.
    #[track_caller]
    fn load(&self, v: u32, options: &[&str]) {
        let rows = [v, v + 1].map(|id| json!({"id": id, "v": v, "place": "a b/ü%"}));
        self.project.write_rows(&format!("in/{v}.jsonl"), rows);
        assert_eq!(self.project.run_with(options).ok().report()["warnings"], json!([]));
    }

    fn files(&self, folder: &str) -> Vec<String> {
        self.project.files(&format!("{LAKEHOUSE}/{folder}"))
    }

    fn data_files(&self, folder: &str) -> Vec<String> {
        self.files(folder).into_iter().filter(|name| name.ends_with(".parquet") && !name.starts_with('_')).collect()
    }

    fn maintain(&self) {
        self.project.cli(&["maintain", "pipeline.yaml", "--retention", "0s"]).ok();
    }
}

#[test]
fn a_delta_target_is_merged_past_its_checkpoints_and_maintained() {
    let lake = Lake::new();
    let mut target = lake.block("delta", "Tables/orders");
    target["partition_by"] = json!(["place"]);
    target["properties"] = json!({"delta.checkpointInterval": 2});
    lake.configure(target, json!({"match_keys": ["id"]}));
    for v in 1..=6 {
        lake.load(v, &[]);
    }
    assert!(lake.files("Tables/orders/_delta_log").contains(&"_last_checkpoint".to_owned()));
    assert!(lake.data_files("Tables/orders").len() > 6);

    lake.maintain();

    assert_eq!(lake.data_files("Tables/orders").len(), 1);
    assert!(!lake.project.run().ok().committed());
    let read = lake.project.python(&format!(
        "
        import deltalake
        rows = deltalake.DeltaTable('{LAKEHOUSE}/Tables/orders').to_pyarrow_table().to_pylist()
        print(sorted((row['id'], row['v']) for row in rows))
        "
    ));
    assert_eq!(read, "[(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (7, 6)]");
}

#[test]
fn a_parquet_target_is_appended_to_overwritten_and_maintained() {
    let lake = Lake::new();
    lake.configure(lake.block("parquet", "Files/orders"), json!({}));
    let rows = || -> usize {
        let path = |name: &String| lake.project.path(&format!("{LAKEHOUSE}/Files/orders/{name}"));
        lake.data_files("Files/orders").iter().map(|name| parquet_rows(&path(name)).len()).sum()
    };
    lake.load(1, &[]);
    lake.load(2, &[]);
    assert_eq!(rows(), 4);
    assert_eq!(lake.files("Files/orders/_highwater/staged"), [""; 0]);

    lake.project.remove("in");
    lake.load(3, &["--full-refresh"]);
    assert_eq!(rows(), 2);

    lake.project.write(&format!("{LAKEHOUSE}/Files/orders/_highwater/staged/left-by-a-crash"), "x");
    lake.maintain();
    assert_eq!(lake.files("Files/orders/_highwater/staged"), [""; 0]);
    assert_eq!(rows(), 2);
}

#[test]
fn a_landing_zone_loads_from_the_https_address_that_fabric_shows() {
    let lake = Lake::new();
    let zone = "onelake/SAP Sales/my mirror/Files/LandingZone/KNA1";
    lake.project.write(&format!("{zone}/_metadata.json"), r#"{"keyColumns": ["id"]}"#);
    let columns = [("id", arrow::datatypes::DataType::Int64)];
    let rows = crate::support::batch(&columns, &[json!({"id": 1}), json!({"id": 2})]);
    lake.project.write_parquet(&format!("{zone}/00000000000000000001.parquet"), &rows);
    lake.project.pipeline(&format!(
        "
        source:
          type: sap-odm
          path: https://onelake.dfs.fabric.microsoft.com/SAP%20Sales/my%20mirror/Files/LandingZone/KNA1
          storage_options: {}
        load: {{mode: cdc, cdc: {{preset: open_mirroring}}}}
        target: {{path: lake}}
        ",
        lake.server.options
    ));

    lake.project.run().ok();

    assert_eq!(lake.project.table("lake").column("id"), [1, 2]);
    assert!(!lake.project.run().ok().committed());
}

#[test]
fn a_wrong_token_or_workspace_is_the_pipelines_fault() {
    let lake = Lake::new();
    lake.configure(lake.block("delta", "Tables/orders"), json!({}));
    lake.project.write_rows("in/1.jsonl", [json!({"v": 1})]);
    let elsewhere = format!("target.path={}/Tables/orders", lake.server.url.replace("sales@", "other@"));
    for (setting, hint) in
        [("target.storage_options.azure_storage_token=expired", "credentials"), (&elsewhere, "workspace")]
    {
        let outcome = lake.project.run_with(&["--set", setting]).fails(2, &[hint]);

        assert_eq!(outcome.report()["error"]["kind"], "config");
    }
}
