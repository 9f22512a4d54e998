//! Values that other engines store in ways of their own.

use serde_json::json;

use super::*;

/// Defines `legacy(table, id)`: a file as Spark writes it in its legacy calendar, in Los Angeles. Each of its values
/// shows 0001-01-01 at midnight there.
const LEGACY: &str = "
        def legacy(table, id, version='3.5.0', keys=('legacyDateTime', 'legacyINT96'), int96=False):
            day = (dt.date(1, 1, 1) - dt.date(1970, 1, 1)).days - 2
            rows = pa.table({
                'id': [id, id + 10],
                'day': pa.array([day, 0], pa.date32()),
                'at': pa.array([(day * 24 + 8) * 3600 * 10**6, 0], TIMESTAMP),
                'days': pa.array([[None, day], None], pa.list_(pa.date32())),
            })
            notes = {'version': version, 'timeZone': 'America/Los_Angeles'} | dict.fromkeys(keys, '')
            rows = rows.replace_schema_metadata({f'org.apache.spark.{key}': value for key, value in notes.items()})
            return add(table, f'{id}.parquet', rows, int96=int96)
        days = {'type': 'array', 'elementType': 'date', 'containsNull': True}
        start = head({'id': 'long', 'day': 'date', 'at': 'timestamp', 'days': days})";

/// A row of such a file as Spark reads it. Before 1883, Los Angeles was 7:52:58 behind Greenwich.
fn first_day(id: i64) -> Value {
    json!({"id": id, "day": "0001-01-01", "at": "0001-01-01T07:52:58Z", "days": [null, "0001-01-01"]})
}

#[test]
fn the_footer_decides_which_values_are_in_sparks_legacy_calendar() {
    let project = copying("");
    let files = "
        commit('in', 0, *start,
            legacy('in', 1),
            legacy('in', 2, int96=True),
            legacy('in', 3, version='2.4.8', keys=()),
            legacy('in', 4, version='3.0.1', keys=(), int96=True),
            legacy('in', 5, keys=('legacyDateTime',), int96=True),
            legacy('in', 6, keys=()))";
    python(&project, &format!("{LEGACY}{files}"));
    let (stored_day, stored_at) = ("0000-12-30", "0000-12-30T08:00:00Z");
    let expected = [
        first_day(1),
        first_day(2),
        first_day(3),
        json!({"id": 4, "day": stored_day, "at": first_day(4)["at"], "days": [null, stored_day]}),
        json!({"id": 5, "day": "0001-01-01", "at": stored_at, "days": [null, "0001-01-01"]}),
        json!({"id": 6, "day": stored_day, "at": stored_at, "days": [null, stored_day]}),
    ];

    for source in ["source.type=delta", "source.type=parquet"] {
        project.run_with(&["--set", source, "--full-refresh"]).ok();
        let mut rows = project.table("out").rows();
        rows.sort_by_key(|row| row["id"].as_i64());
        assert_eq!(rows[..6], expected, "{source}");
        assert_eq!(rows[6], json!({"id": 11, "day": "1970-01-01", "at": "1970-01-01T00:00:00Z", "days": null}));
        if project.path("in/_delta_log").exists() {
            project.remove("in/_delta_log");
        }
    }
}

#[test]
fn a_row_group_in_the_legacy_calendar_is_not_skipped_by_its_stored_bounds() {
    let project = Project::with_pipeline(
        "
        source: {type: parquet, path: in}
        load: {mode: incremental_parameter, watermark_column: day}
        target: {path: out}",
    );
    python(
        &project,
        "
        rows = pa.table({'day': pa.array([dt.date(1500, 1, 10)])})
        add('in', 'a.parquet', rows.replace_schema_metadata({'org.apache.spark.version': '2.4.8'}))
        ",
    );

    project.run_with(&["--from", "1499-12-31", "--to", "1500-01-02"]).ok();

    assert_eq!(project.table("out").column("day"), ["1500-01-01"]);
}

#[test]
fn a_merge_and_a_compaction_keep_the_dates_of_rows_in_the_legacy_calendar() {
    let project = loading("", "match_keys: [id]");
    python(&project, &format!("{LEGACY}\n        commit('out', 0, *start, legacy('out', 1), legacy('out', 2))"));

    load(&project, [json!({"id": 11, "day": null, "at": null, "days": null})]).ok();
    let stats = actions(&project, 1, "add").iter().map(|add| add["stats"].to_string()).collect::<String>();
    assert!(stats.contains("0001-01-01T07:52:58"), "{stats}");
    assert!(project.table("out").rows().contains(&first_day(1)));
    maintain(&project);

    let (files, rows) = (project.table("out").files(), project.table("out").rows());
    assert!(rows.contains(&first_day(1)) && rows.contains(&first_day(2)), "{rows:?}");
    let notes = format!("print(pq.read_metadata('out/' + {}).metadata)", files[0]["path"]);
    assert_eq!((files.len(), python(&project, &notes).as_str()), (1, "None"));
}

#[test]
fn a_decimal_partition_value_may_have_an_exponent() {
    let project = copying("");
    python(
        &project,
        "
        texts = ['0E-18', '1.5E-7', '-1.2E+3', '2.50']
        files = [add('in', f'{id}.parquet', pa.table({'id': [id]}), partitionValues={'p': text}) for id, text in enumerate(texts)]
        commit('in', 0, *head({'id': 'long', 'p': 'decimal(38,18)'}, partitions=['p']), *files)
        ",
    );

    project.run().ok();

    python(
        &project,
        "same(query('out'), [{'id': id, 'p': Decimal(text)} for id, text in enumerate(['0', '0.00000015', '-1200', '2.5'])])",
    );
}

#[test]
fn a_shredded_variant_in_a_mapped_table_is_read_as_json_and_followed_by_the_feed() {
    let project = copying("");
    python(
        &project,
        r"
        def part(typed):
            return pa.struct({'value': pa.binary(), 'typed_value': typed})
        stored = pa.struct({'metadata': pa.binary(), 'value': pa.binary(), 'typed_value': pa.struct([pa.field('a', part(pa.int64()), False)])})
        names = b'\x11\x02\x00\x01\x02ab'
        values = [
            {'metadata': names, 'typed_value': {'a': {'typed_value': 7}}},
            {'metadata': names, 'value': b'\x02\x01\x01\x00\x01\x04', 'typed_value': {'a': {'value': b'\x09hi'}}},
            {'metadata': names, 'value': b'\x00'},
            None,
        ]
        notes = {name: {'delta.columnMapping.id': id, 'delta.columnMapping.physicalName': f'c{id}'} for id, name in enumerate(['id', 'v'])}
        properties = {'delta.columnMapping.mode': 'name', 'delta.enableChangeDataFeed': 'true'}
        protocol, metadata = head({'id': 'long', 'v': 'variant'}, notes=notes, properties=properties)
        features = ['columnMapping', 'variantType', 'variantShredding']
        protocol = {'minReaderVersion': 3, 'minWriterVersion': 7, 'readerFeatures': features, 'writerFeatures': features}
        rows = pa.table({'c0': [1, 2, 3, 4], 'c1': pa.array(values, stored)})
        commit('in', 0, {'protocol': protocol}, metadata, add('in', 'a.parquet', rows))
        ",
    );
    let expected = sorted([json!(r#"{"a":7}"#), json!(r#"{"a":"hi","b":true}"#), json!("null"), Value::Null]);

    project.run().ok();
    assert_eq!(project.table("out").column("v"), expected);

    project.pipeline("source: {type: delta-cdf, path: in}\nload: {mode: incremental_cursor}\ntarget: {path: audit}");
    project.run().ok();
    assert_eq!(project.table("audit").column("v"), expected);
}

/// Copies a table with one variant, whose keys and bytes are given in Python.
fn copy_variant(keys: &str, value: &str) -> (Project, Outcome) {
    let project = copying("");
    let script = format!(
        "
        keys = [key.encode() for key in {keys}]
        names = bytes([1, len(keys), *(len(b''.join(keys[:end])) for end in range(len(keys) + 1))]) + b''.join(keys)
        _, metadata = head({{'v': 'variant'}})
        protocol = {{'minReaderVersion': 3, 'minWriterVersion': 7, 'readerFeatures': ['variantType'], 'writerFeatures': ['variantType']}}
        rows = pa.table({{'v': [{{'metadata': names, 'value': bytes({value})}}]}})
        commit('in', 0, {{'protocol': protocol}}, metadata, add('in', 'a.parquet', rows))
        "
    );
    python(&project, &script);
    let outcome = project.run();
    (project, outcome)
}

#[test]
fn a_variant_may_have_an_empty_key_and_keys_in_sparks_order() {
    for (keys, text) in [("['', 'a']", r#"{"":1,"a":2}"#), ("['😀', 'Ａ']", r#"{"😀":1,"Ａ":2}"#)] {
        let (project, outcome) = copy_variant(keys, "[2, 2, 0, 1, 0, 2, 4, 12, 1, 12, 2]");

        outcome.ok();
        assert_eq!(project.table("out").column("v"), [text]);
    }
}

#[test]
fn a_variant_that_nests_too_deeply_is_refused_with_a_hint() {
    let arrays =
        "b''.join(bytes([7, 1, 0, 0]) + (6 * inner + 1).to_bytes(2, 'little') for inner in range(128, -1, -1))";

    copy_variant("[]", &format!("{arrays} + bytes(1)")).1.fails(1, &["`v`", "128 levels", "hint: flatten"]);
}

#[test]
fn a_table_is_read_up_to_41_structs_deep() {
    for levels in [41, 42] {
        let project =
            Project::with_pipeline("source: {type: delta, path: in, columns: {v: json}}\ntarget: {path: out}");
        let script = format!(
            "
        kind, value = 'long', 1
        for _ in range({levels}):
            kind = {{'type': 'struct', 'fields': [{{'name': 'a', 'type': kind, 'nullable': True, 'metadata': {{}}}}]}}
            value = {{'a': value}}
        commit('in', 0, *head({{'v': kind}}), add('in', 'a.parquet', pa.table({{'v': [value]}})))
        "
        );
        python(&project, &script);

        match levels {
            41 => assert_eq!(project.run().ok().rows("loaded"), 1),
            _ => drop(project.run().fails(1, &["limit of 41 structs", "hint: read a copy"])),
        }
    }
}

#[test]
fn a_variant_that_cannot_be_read_fails_the_run_without_a_panic() {
    let cases = [("[44, 255, 255, 255, 127]", "out of range"), ("[80, 1]", "UUID"), ("[2, 1, 7, 0, 1, 0]", "a key")];
    for (value, words) in cases {
        let (_project, outcome) = copy_variant("[]", value);

        assert!(!outcome.stderr.contains("panicked"), "{}", outcome.stderr);
        outcome.fails(1, &["`v`", words]);
    }
}

#[test]
#[ignore = "needs the conformance data"]
fn sparks_variants_are_read_as_json_also_inside_arrays_structs_and_maps() {
    let project = copying("");
    project.copy(conformance("more-tables/unshredded-variant"), "in");

    assert_eq!(project.run().ok().rows("loaded"), 102);

    python(
        &project,
        r#"
        rows = query('out')
        assert sorted(row['id'] for row in rows) == sorted([0, 1, *range(100)])
        for row in rows:
            v = '{"key":%d}' % row['id']
            assert row == {
                'id': row['id'],
                'v': v,
                'array_of_variants': [v, None, v, None, v],
                'struct_of_variants': {'v': v},
                'map_of_variants': [(str(row['id']), v), ('nullKey', None)],
                'array_of_struct_of_variants': [{'v': v}, {'v': None}, None, {'v': v}, None, {'v': v}],
                'struct_of_array_of_variants': {'v': [None, v]},
            }, row
        "#,
    );
}

#[test]
#[ignore = "needs the conformance data"]
fn parquet_of_old_writers_loads_with_the_rows_that_pyarrow_sees() {
    for (name, rows) in [("repeated_no_annotation", 6), ("dict-page-offset-zero", 39)] {
        let project = Project::with_pipeline("source: {type: parquet, path: in.parquet}\ntarget: {path: out}");
        project.copy(conformance(&format!("more-tables/{name}.parquet")), "in.parquet");

        assert_eq!(project.run().ok().rows("loaded"), rows, "{name}");

        python(&project, "assert query('out') == pq.ParquetFile('in.parquet').read().to_pylist()");
    }
}
