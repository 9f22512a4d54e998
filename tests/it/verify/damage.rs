//! Targets that are damaged at random.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::*;

/// The columns besides the key, each with values of which no two are the same.
fn choices() -> [(&'static str, DataType, Vec<Value>); 4] {
    let list = DataType::List(Arc::new(Field::new("element", DataType::Int64, true)));
    let point =
        DataType::Struct(vec![Field::new("x", DataType::Float64, true), Field::new("y", DataType::Utf8, true)].into());
    [
        ("text", DataType::Utf8, vec![json!(null), json!(""), json!("a"), json!("A")]),
        ("number", DataType::Float64, vec![json!(null), json!("NaN"), json!(0.0), json!(0.1)]),
        ("list", list, vec![json!(null), json!([]), json!([null]), json!([1, 2]), json!([2, 1])]),
        (
            "point",
            point,
            vec![json!(null), json!({}), json!({"x": "NaN"}), json!({"x": 1, "y": ""}), json!({"y": "1"})],
        ),
    ]
}

fn write(project: &Project, folder: &str, rows: &[Value]) {
    let mut columns = vec![("k", DataType::Int64)];
    columns.extend(choices().map(|(name, kind, _)| (name, kind)));
    for (index, rows) in rows.chunks(25).enumerate() {
        project.write_parquet(&format!("{folder}/{index}.parquet"), &batch(&columns, rows));
    }
}

#[test]
fn verify_counts_each_kind_of_damage_exactly_and_finds_none_after_a_repair() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let has_keys = seed % 2 == 0;
        let project = Project::with_pipeline(&format!(
            "source: {{type: parquet, path: in}}\nwrite: {{{}}}\n\
             target: {{path: t, properties: {{delta.enableChangeDataFeed: {}}}}}",
            if has_keys { "match_keys: k" } else { "" },
            seed % 3 == 0,
        ));
        let mut row = |k: Option<i64>| {
            let values = choices().map(|(name, _, values)| (name.to_owned(), random.choice(values).unwrap()));
            Value::from_iter(values.into_iter().chain([("k".to_owned(), json!(k))]))
        };
        let mut source: Vec<_> = (0..60).map(|k| row((k > 0).then_some(k))).collect();
        let strangers: Vec<_> = (100..100 + seed as i64 % 4).map(|k| row(Some(k))).collect();
        let (mut missing, mut extra, mut changed) = (0, strangers.len(), 0);
        let mut damaged = strangers;
        for row in &source {
            match random.u8(..12) {
                0 => missing += 1,
                1 => {
                    damaged.extend([row.clone(), row.clone()]);
                    extra += 1;
                }
                2 | 3 => {
                    let (name, _, mut others) = random.choice(choices()).unwrap();
                    others.retain(|value| *value != row[name]);
                    damaged.push(row.clone());
                    damaged.last_mut().unwrap()[name] = random.choice(others).unwrap();
                    changed += 1;
                }
                _ => damaged.push(row.clone()),
            }
        }
        if !has_keys {
            // A true twin, of which the target has one.
            source.push(json!({"k": -1}));
            source.push(json!({"k": -1}));
            damaged.push(json!({"k": -1}));
            (missing, extra, changed) = (missing + changed + 1, extra + changed, 0);
        }
        random.shuffle(&mut damaged);
        write(&project, "in", &source);
        write(&project, "damaged", &damaged);
        project.run_with(&["--set", "source.path=damaged", "--set", "write.mode=overwrite"]).ok();

        let found = project.verify(&[]).fails(4, &[]).json();
        let repaired = project.verify(&["--repair"]).ok().json();

        let equal = source.len() - missing - changed;
        let expected = json!({"equal": equal, "missing": missing, "extra": extra, "different": changed, "pending": 0});
        assert_eq!([&found["rows"], &repaired["rows"]], [&expected; 2], "seed {seed}");
        assert_eq!(project.verify(&[]).verdict(), format!("equal: {} equal", source.len()), "seed {seed}");
        project.run_with(&["--set", "target.path=fresh"]).ok();
        assert_eq!(project.table("t").rows(), project.table("fresh").rows(), "seed {seed}");
        assert_eq!(project.table("t").version(), 1, "seed {seed}");
    }
}

#[test]
fn damage_that_leaves_the_count_and_each_columns_values_as_they_were_is_found() {
    let project = pipeline("", "");
    deliver(&project, "1", &["a 1 x", "b 2 y", "c 3 z", "c 3 z"]);
    project.run().ok();
    assert_eq!(project.verify(&[]).verdict(), "equal: 4 equal");

    deliver(&project, "1", &["a 1 y", "b 2 x", "c 3 z", "c 3 z"]);
    assert_eq!(project.verify(&[]).verdict(), "different: 2 equal, 2 missing, 2 extra");

    deliver(&project, "1", &["a 1 x", "b 2 y", "b 2 y", "b 2 y"]);
    assert_eq!(project.verify(&[]).verdict(), "different: 2 equal, 2 missing, 2 extra");
}

#[test]
fn a_key_that_both_sides_have_twice_is_once_too_often_for_a_merge() {
    let project = pipeline("", "");
    deliver(&project, "1", &["a 1 x", "b 2 y", "b 2 y"]);
    project.run().ok();

    assert_eq!(project.verify(&["--set", "write.match_keys=k"]).verdict(), "different: 2 equal, 1 extra");
}
