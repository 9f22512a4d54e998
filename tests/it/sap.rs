//! The `sap-odm` source and its presets.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use arrow::datatypes::DataType::{Int32, Int64, Utf8};
use serde_json::{Value, json};

use crate::support::*;

fn example(name: &str, data: &str) -> Project {
    let project = Project::new();
    for part in ["pipeline.yaml", data] {
        project.copy(format!("{}/examples/{name}/{part}", env!("CARGO_MANIFEST_DIR")), part);
    }
    project
}

/// The rows of `lake/t` as `K=V`.
fn pairs(project: &Project) -> Vec<String> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    project.table("lake/t").rows().iter().map(|row| format!("{}={}", plain(&row["K"]), plain(&row["V"]))).collect()
}

fn changes(load: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{type: sap-odm, path: in}}\nload: {{mode: cdc, {load}}}\ntarget: {{type: delta, path: lake/t}}\nwrite: {{match_keys: [K]}}"
    ))
}

#[test]
fn the_mirror_example_keeps_the_latest_change_and_flags_the_delete() {
    let project = example("sap-mirror", "mirror");

    assert_eq!(project.run().ok().mark(), Some("2026-01-02 10:00:00.12345"));

    let rows = project.table("lake/sales_items").rows();
    let seen: Vec<_> =
        rows.iter().map(|row| json!([row["MANDT"], row["POSNR"], row["NETWR"], row["is_deleted"]])).collect();
    let expected = json!([
        ["100", "000010", "137.50", false],
        ["100", "000020", "48.90", true],
        ["200", "000010", "12.50", false]
    ]);
    assert_eq!(json!(seen), expected);
    assert!(rows[0].get("OPFLAG").is_none() && !project.run().ok().committed());
}

#[test]
fn the_change_files_example_ignores_before_images_and_keeps_abap_values() {
    let project = example("sap-change-files", "changes");

    assert_eq!(project.run().ok().rows("ignored"), 1);

    let row = |material: &str, stock: &str, created: Value, grade: &str| json!({"MANDT": "100", "MATNR": material, "WERKS": "1000", "LABST": stock, "ERSDA": created, "/BIC/ZGRADE": grade});
    let expected = [
        row("000000000000004711", "95.250", json!("2025-03-14"), "A"),
        row("000000000000004712", "8.500", Value::Null, "B"),
    ];
    assert_eq!(project.table("lake/stock").rows(), expected);
}

#[test]
fn the_landing_zone_example_takes_its_keys_and_types_from_the_zone() {
    let project = example("sap-landing-zone", "LandingZone");

    assert_eq!(project.run().ok().mark(), Some("2"));

    let table = project.table("lake/customers");
    assert_eq!(table.columns(), ["MANDT string", "KUNNR string", "ORT01 string", "ERDAT date"]);
    assert_eq!(table.column("ORT01"), ["Bergen", "Porto"]);
}

#[test]
fn slt_files_of_any_format_apply_in_the_order_of_their_names() {
    let project = changes("cdc: {preset: sap_slt}");
    project.write_parquet(
        "in/1.parquet",
        &batch(&[("K", Int64), ("V", Utf8)], &[json!({"K": 1, "V": "a"}), json!({"K": 2, "V": "a"})]),
    );
    project.write("in/2.csv", "K,V,IUUC_OPERAT_FLAG\n1,,D\n3,b,\n2,b,U\n");
    project.write_rows("in/3.jsonl", [json!({"K": 3, "V": "c", "IUUC_OPERAT_FLAG": "U"})]);

    project.run().ok();
    assert_eq!(pairs(&project), ["2=b", "3=c"]);

    project.write("in/4.csv", "K,V,IUUC_OPERAT_FLAG\n4,d,I\n5,d,?\n");
    project.run().fails(1, &["4.csv, line 3", "\"?\""]);
    project.write("in/4.csv", "K,V,OPFLAG\n2,d,D\n");
    project.run().fails(1, &["OPFLAG"]);
    assert_eq!(pairs(&project), ["2=b", "3=c"]);
}

#[test]
fn odp_orders_by_its_sequence_and_reads_record_modes() {
    let project = changes("cdc: {preset: sap_odp}");
    let header = "K,V,ODQ_CHANGEMODE,ODQ_ENTITYCNTR,ODQ_TSN,ODQ_RECORDNO";
    let (early, late) = ("20260102100000.000001000", "20260102100000.000002000");
    project.write("in/1.csv", format!("{header}\n1,new,U,1,{late},1\n1,old,U,-1,{late},2\n1,old,C,1,{early},1\n2,b,U,1,{early},10\n2,a,C,1,{early},9\n"));
    project.write("in/2.csv", "K,V,RECORDMODE\n3,a,N\n3,b,\n3,a,X\n4,a,N\n4,a,R\n");

    project.run().ok();

    assert_eq!(pairs(&project), ["1=new", "2=b", "3=b"]);
    assert_eq!(project.table("lake/t").columns(), ["K long", "V string"]);
}

#[test]
fn datasphere_deletes_on_x_and_puts_the_initial_load_first() {
    let project = changes("cdc: {preset: sap_datasphere}");
    let header = "K,V,__operation_type,__sequence_number,__timestamp";
    let rows =
        |rows: &[&str], day: u8| rows.iter().map(|row| format!("{row},,2026-01-0{day}T00:00:00\n")).collect::<String>();
    project.write("in/initial/part-1.csv", format!("{header}\n{}", rows(&["1,a,L", "2,a,L", "3,a,L"], 1)));
    project.write("in/initial/_SUCCESS", "");
    project.write("in/delta/part-0.csv", format!("{header}\n{}", rows(&["1,b,A", "1,a,B", "2,,X", "3,,M"], 2)));

    project.run().ok();

    assert_eq!(pairs(&project), ["1=b", "3=a"]);
}

#[test]
fn initial_dates_are_null_watermarks() {
    let project =
        changes("cdc: {preset: sap_slt}, watermark_column: AEDAT, watermark_type: date, watermark_format: yyyyMMdd");
    project.write("in/1.csv", "K,V,AEDAT\n1,a,20260401\n");
    project.run().ok();
    project.write("in/2.csv", "K,V,AEDAT\n2,a,00000000\n3,a,        \n4,a,0000-00-00\n5,a,someday\n6,a,20260402\n");

    let outcome = project.run().ok();

    assert_eq!(
        (outcome.rows("null_watermark"), outcome.rows("unparseable"), outcome.mark()),
        (3, 1, Some("2026-04-02"))
    );
}

#[test]
fn a_long_timestamp_keeps_its_seventh_digit() {
    let project = changes(
        "cdc: {preset: sap_slt}, watermark_column: TS, watermark_type: timestamp, watermark_format: yyyyMMddHHmmss.SSSSSSS",
    );
    project.write("in/1.csv", "K,V,TS\n1,a,20260102100000.0000000\n");
    project.run().ok();
    project.write("in/2.csv", "K,V,TS\n1,b,20260102100000.0000001\n");

    assert_eq!(project.run().ok().mark(), Some("2026-01-02 10:00:00.0000001"));
    assert_eq!(pairs(&project), ["1=b"]);
}

#[test]
#[cfg(feature = "odbc-system")]
fn a_connection_reads_the_table_through_odbc() {
    let project = Project::with_pipeline(
        "source: {type: sap-odm, connection: 'Driver=SQLite3;Database=sap.db', table: ZT}
load: {mode: cdc, cdc: {preset: sap_slt}, watermark_column: AEDAT, watermark_type: date, watermark_format: yyyyMMdd}
target: {type: delta, path: lake/t}
write: {match_keys: [K]}",
    );
    project.python(
        r#"
        import sqlite3
        sqlite3.connect("sap.db").executescript("""
            create table ZT (K integer, V text, IUUC_OPERAT_FLAG text, AEDAT text);
            insert into ZT values (1, 'b', 'U', '20260402'), (1, 'a', 'I', '20260401'), (2, 'a', 'I', '00000000');
        """)
        "#,
    );

    assert_eq!(project.run().ok().rows("null_watermark"), 1);
    assert_eq!(pairs(&project), ["1=b"]);
}

#[test]
fn a_source_needs_a_path_or_a_connection_but_not_both() {
    for (keys, word) in [("", "`path`"), ("path: in, connection: 'DSN=x', table: t", "does not go with")] {
        let pipeline = format!("source: {{type: sap-odm, {keys}}}\ntarget: {{type: delta, path: lake/t}}");
        Project::with_pipeline(&pipeline).run().fails(2, &[word]);
    }
}

fn zone(metadata: Value) -> Project {
    let project = Project::with_pipeline(
        "source: {type: sap-odm, path: zone}\nload: {mode: cdc, cdc: {preset: open_mirroring}}\ntarget: {type: delta, path: lake/t}",
    );
    project.write("zone/_metadata.json", metadata.to_string());
    project
}

fn keyed_zone() -> Project {
    zone(json!({"keyColumns": ["K"]}))
}

fn numbered(number: u64) -> String {
    format!("zone/{number:020}.parquet")
}

/// Lands rows of key, value and marker.
fn land(project: &Project, name: &str, rows: &[(i64, &str, i32)]) {
    let rows: Vec<_> =
        rows.iter().map(|(key, value, marker)| json!({"K": key, "V": value, "__rowMarker__": marker})).collect();
    project.write_parquet(name, &batch(&[("K", Int64), ("V", Utf8), ("__rowMarker__", Int32)], &rows));
}

fn archive(project: &Project, number: u64) {
    fs::create_dir_all(project.path("zone/_ProcessedFiles")).unwrap();
    fs::rename(project.path(&numbered(number)), project.path(&numbered(number).replace('/', "/_ProcessedFiles/")))
        .unwrap();
}

#[test]
fn a_zone_applies_by_file_and_then_row_however_the_runs_fall() {
    let files: [&[_]; 4] = [
        &[(1, "a", 0), (2, "a", 0), (3, "a", 0)],
        &[(1, "", 2), (1, "b", 0), (2, "b", 4), (2, "", 2)],
        &[],
        &[(4, "c", 1), (9, "", 2)],
    ];
    for run_each in [false, true] {
        let project = keyed_zone();
        for (number, rows) in (1..).zip(files) {
            land(&project, &numbered(number), rows);
            if run_each {
                assert_eq!(project.run().ok().mark(), Some(number.to_string().as_str()));
            }
        }

        assert_eq!(project.run().ok().committed(), !run_each);
        assert_eq!(pairs(&project), ["1=b", "3=a", "4=c"]);
    }
}

#[test]
fn a_zone_reads_a_parquet_file_that_was_compressed_as_a_whole() {
    let project = keyed_zone();
    land(&project, "plain.parquet", &[(1, "a", 0)]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut File::open(project.path("plain.parquet")).unwrap(), &mut gzip).unwrap();
    project.write(&format!("{}.gz", numbered(1)), gzip.finish().unwrap());

    project.run().ok();

    assert_eq!(pairs(&project), ["1=a"]);
}

#[test]
fn a_missing_number_holds_back_the_files_after_it() {
    let project = keyed_zone();
    [(1, "a"), (2, "b"), (4, "d")]
        .iter()
        .for_each(|&(number, value)| land(&project, &numbered(number), &[(1, value, 4)]));

    assert_eq!(project.run().ok().says(&["number 3", "missing"]).mark(), Some("2"));
    assert_eq!(pairs(&project), ["1=b"]);

    land(&project, &numbered(3), &[(1, "c", 4), (2, "c", 4)]);
    assert_eq!(project.run().ok().mark(), Some("4"));
    assert_eq!(pairs(&project), ["1=d", "2=c"]);
}

#[test]
fn a_bad_file_or_marker_fails_by_name_and_changes_nothing() {
    let project = keyed_zone();
    land(&project, &numbered(1), &[(1, "a", 0)]);
    for content in ["", "PAR1 not really PAR1"] {
        project.write(&numbered(2), content);
        project.run().fails(1, &["00000000000000000002.parquet"]);
    }
    land(&project, &numbered(2), &[(1, "b", 3)]);
    project.run().fails(1, &["00000000000000000002.parquet", "\"3\""]);
    assert!(!project.table("lake/t").exists());

    land(&project, &numbered(2), &[(1, "b", 1)]);
    project.run().ok();
    assert_eq!(pairs(&project), ["1=b"]);
}

#[test]
fn moved_files_are_read_where_fabric_put_them_until_they_are_purged() {
    let project = keyed_zone();
    let land_own = |number: u64| land(&project, &numbered(number), &[(number as i64, "a", 0)]);
    land_own(1);
    project.run().ok();
    (2..=3).for_each(land_own);
    (1..=2).for_each(|number| archive(&project, number));

    assert_eq!(project.run().ok().mark(), Some("3"));

    (5..=6).for_each(land_own);
    [3, 5].into_iter().for_each(|number| archive(&project, number));
    project.run().fails(1, &["number 4", "purged", "state set"]);
    project.cli(&["state", "set", "pipeline.yaml", "4"]).ok();
    project.run().ok();
    assert_eq!(project.table("lake/t").column("K"), [1, 2, 3, 5, 6]);
}

#[test]
fn a_recreated_zone_is_refused_but_a_copied_one_is_not() {
    for files in [1, 3] {
        let project = keyed_zone();
        (1..=2).for_each(|number| land(&project, &numbered(number), &[(7, "old", 4)]));
        project.run().ok();
        project.copy("zone", "copy");
        project.remove("zone");
        project.copy("copy", "zone");
        assert!(!project.run().ok().committed());

        (1..=2).for_each(|number| project.remove(&numbered(number)));
        (1..=files).for_each(|number| land(&project, &numbered(number), &[(1, "new", 4)]));

        project.run().fails(1, &["recreated", "--full-refresh"]);
        project.run_with(&["--full-refresh"]).ok();
        assert_eq!(pairs(&project), ["1=new"]);
    }
}

#[test]
fn a_zone_without_numbers_applies_each_name_once_in_the_order_of_landing() {
    let project = zone(json!({"KeyColumns": ["K"], "fileDetectionStrategy": "LastUpdateTimeFileDetection"}));
    let land_at = |name: &str, second: u64, rows: &[_]| {
        land(&project, name, rows);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + second);
        File::options().write(true).open(project.path(name)).unwrap().set_modified(time).unwrap();
    };
    land_at("zone/z.parquet", 1, &[(1, "a", 4)]);
    land_at("zone/m.parquet", 5, &[(1, "b", 4)]);
    project.run().ok();

    land_at("zone/z.parquet", 9, &[(1, "overwritten", 4)]);
    land_at("zone/late.parquet", 2, &[(2, "c", 4)]);

    assert_eq!(project.run().ok().mark(), Some("3"));
    assert_eq!(pairs(&project), ["1=b", "2=c"]);
}

#[test]
fn delimited_text_follows_every_declared_property() {
    let types = ["Int32", "String", "Double", "Single", "Int16", "DateTime", "IDate", "ITime", "Boolean", "ByteArray"];
    let names = ["K", "V", "d", "f", "s", "at", "day", "time", "b", "bytes"];
    let columns: Vec<_> = names.iter().zip(types).map(|(name, kind)| json!({"Name": name, "DataType": kind})).collect();
    let text = json!({
        "FirstRowAsHeader": true, "RowSeparator": "\r", "ColumnSeparator": "|", "QuoteCharacter": "'",
        "EscapeCharacter": "/", "NullValue": "N/A", "Encoding": "windows-1252",
    });
    let project = zone(json!({
        "keyColumns": ["K"], "FileFormat": "DelimitedText", "FileExtension": "psv",
        "SchemaDefinition": {"Columns": columns}, "FileFormatTypeProperties": text,
    }));
    let header = names.join("|") + "\r";
    let rows = b"1|'l/'\xe9t\xe9|x'|12.50-|0.5|007|2026-01-02 10:00:00.5|20260102|10:00:00|True|AQI=\r2|N/A|N/A||||00000000|''||\r";
    project.write("zone/00000000000000000001.psv", [header.as_bytes(), rows].concat());

    project.run().ok();

    let rows = project.table("lake/t").rows();
    let values: Vec<Vec<_>> = rows.iter().map(|row| names.iter().map(|name| &row[name]).collect()).collect();
    let first =
        json!([1, "l'été|x", -12.5, 0.5, 7, "2026-01-02T10:00:00.500Z", "2026-01-02", "10:00:00", true, "0102"]);
    assert_eq!(json!(values), json!([first, [2, null, null, null, null, null, null, "", null, null]]));

    project.write("zone/00000000000000000002.psv", header + "3||||70000|||||\r");
    project.run().fails(1, &["00000000000000000002.psv, line 2", "`s`", "Int16"]);
}

#[test]
fn a_zone_says_what_it_lacks() {
    let keyless = zone(json!({}));
    land(&keyless, &numbered(1), &[(1, "a", 0)]);
    assert!(!keyless.run().says(&["match_keys"]).committed());

    keyless.pipeline("source: {type: sap-odm, path: zone}\ntarget: {type: delta, path: lake/t}");
    keyless.run().fails(2, &["landing zone", "open_mirroring"]);

    zone(json!({"keyColumns": "K"})).run().fails(1, &["_metadata.json", "keycolumns"]);
    zone(json!({"fileDetectionStrategy": "Guess"})).run().fails(1, &["_metadata.json", "SequentialFileName"]);
}

#[test]
#[cfg(feature = "cloud")]
fn a_zone_and_a_mirror_are_told_apart_on_azure() {
    use highwater::object_store::ObjectStoreExt;

    let Server { url, options, .. } = &Server::azurite();
    let upload = |project: &Project, folder: &str| {
        let block = highwater::config::PluginConfig::new("sap-odm").with("path", format!("{url}/{folder}"));
        let root = block.with("storage_options", options.clone()).location("path").unwrap();
        for name in project.files(folder) {
            let content = fs::read(project.path(&format!("{folder}/{name}"))).unwrap();
            let (store, file) = (root.store().unwrap(), root.join(&name));
            tokio::runtime::Runtime::new().unwrap().block_on(store.put(file.path(), content.into())).unwrap();
        }
    };
    let run = |project: &Project, path: &str| {
        project
            .run_with(&[
                "--set",
                &format!("source.path={url}/{path}"),
                "--set",
                &format!("source.storage_options={options}"),
            ])
            .ok()
    };
    let (zone, mirror) = (keyed_zone(), example("sap-mirror", "mirror"));
    (1..=2).for_each(|number| land(&zone, &numbered(number), &[(number as i64, "a", 0)]));
    archive(&zone, 1);
    upload(&zone, "zone");
    upload(&mirror, "mirror");

    assert_eq!(run(&zone, "zone").mark(), Some("2"));
    assert_eq!(pairs(&zone), ["1=a", "2=a"]);
    assert_eq!(run(&mirror, "mirror/VBAP").rows("read"), 6);
}

#[test]
fn a_zone_without_keys_can_be_appended() {
    let project = zone(json!({}));
    project.pipeline(
        "source: {type: sap-odm, path: zone}\nload: {mode: incremental_cursor}\ntarget: {type: delta, path: lake/t}",
    );
    for number in 1..=2 {
        land(&project, &numbered(number), &[(1, "a", 0)]);
        project.run().ok();
    }

    assert_eq!(pairs(&project), ["1=a", "1=a"]);
}

#[test]
fn partition_folders_stay_columns_beside_files_of_another_format() {
    let project = changes("cdc: {preset: sap_slt}");
    project.write_parquet("in/WERKS=100/a.parquet", &batch(&[("K", Int64)], &[json!({"K": 1})]));
    project.write("in/done.txt", "");

    project.run().ok();

    assert_eq!(project.table("lake/t").rows(), [json!({"K": 1, "WERKS": "100"})]);
}

#[test]
fn a_flag_under_a_similar_name_is_refused() {
    let slt = changes("cdc: {preset: sap_slt}");
    slt.write("in/1.csv", "K,V,IUUC_OPERATION\n1,a,D\n");
    slt.run().fails(1, &["`IUUC_OPERATION`"]);

    let zone = keyed_zone();
    zone.write("zone/00000000000000000001.csv", "K,V,_rowMarker_\n1,a,2\n");
    zone.run().fails(1, &["`_rowMarker_`"]);
}

#[test]
fn zone_text_that_is_cut_before_its_marker_or_has_a_passing_name_is_not_applied() {
    let project = keyed_zone();
    project.write("zone/00000000000000000001.csv", "K,V,__rowMarker__\r\n1,a,\r\n2,a,0");
    project.write("zone/00000000000000000002.tmp.csv", "K,V\r\n1,b\r\n");
    assert_eq!(project.run().ok().says(&["2.tmp.csv"]).mark(), Some("1"));

    project.write("zone/00000000000000000002.csv", "K,V,__rowMarker__\r\n1,,");
    project.run().fails(1, &["00000000000000000002.csv, line 2", "ends before"]);
    assert_eq!(pairs(&project), ["1=a", "2=a"]);
}

#[test]
fn a_number_beyond_its_declared_float_type_is_malformed() {
    for (kind, large, small) in [("Double", "1e400", "1e-400"), ("Single", "-1e39", "1e-50")] {
        let columns = json!([{"Name": "K", "DataType": "Int32"}, {"Name": "V", "DataType": kind}]);
        let project = zone(json!({"keyColumns": ["K"], "SchemaDefinition": {"Columns": columns}}));
        project.write("zone/00000000000000000001.csv", format!("K,V\n1,{large}\n2,{small}\n3,0.0e5\n4,1.5\n"));

        project.run_with(&["--set", "source.on_malformed=skip"]).ok();

        assert_eq!(project.table("lake/t").column("K"), [3, 4]);
    }
}

#[test]
fn min_age_holds_back_moved_files_too() {
    for strategy in ["SequentialFileName", "LastUpdateTimeFileDetection"] {
        let project = zone(json!({"keyColumns": ["K"], "fileDetectionStrategy": strategy}));
        land(&project, &numbered(1), &[(1, "a", 0)]);
        archive(&project, 1);

        assert_eq!(project.run_with(&["--set", "source.min_age=1h"]).ok().rows("read"), 0);
        assert_eq!(project.run().ok().rows("read"), 1);
    }
}
