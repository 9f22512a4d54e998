use fastrand::Rng;
use serde_json::json;

use super::*;

fn string(rng: &mut Rng) -> String {
    let pieces = ["a", "\"", "\\", "\n", "}\n{", "é", "大", "😀", "\u{1}", "/", "a longer run of plain text"];
    (0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()).collect()
}

/// A value whose type follows from the first letter of `key`, unless `wild`.
fn value(rng: &mut Rng, key: &str, depth: usize, wild: bool) -> Value {
    let kind = if wild { rng.choice(['i', 'f', 's', 'b', 'o', 'l']) } else { key.chars().next() };
    match kind.filter(|_| rng.u8(..8) > 0) {
        Some('i') => json!(rng.i64(..) >> rng.u32(..64)),
        Some('f') => json!((rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30))),
        Some('s') => json!(string(rng)),
        Some('b') => json!(rng.bool()),
        Some('o') if depth < 3 => object(rng, depth + 1, wild),
        Some('l') if depth < 3 => {
            (0..rng.usize(..4)).map(|_| value(rng, &key[1..], depth + 1, wild && key.len() > 2)).collect()
        }
        _ => Value::Null,
    }
}

fn object(rng: &mut Rng, depth: usize, wild: bool) -> Value {
    let mut keys =
        ["i", "f", "s", "b", "o", "lii", "lo", "lls", "s \"quoted\" and rather long", "s \"quoted\" and rather wide"];
    rng.shuffle(&mut keys);
    keys[..rng.usize(..6)].iter().map(|key| (*key, value(rng, key, depth, wild))).collect()
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(map) => map.iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, without_nulls(v))).collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

/// Records on one line each, with pretty-printed ones among them.
fn file(rng: &mut Rng, records: &[Value]) -> String {
    let spell = |record| match rng.u8(..5) {
        0 => format!("{record:#}\n"),
        1 => format!("{record:#}\r\n\n").replace("\n  ", "\n"),
        _ => format!("{record}\n"),
    };
    records.iter().map(spell).collect()
}

fn cut_at_random(rng: &mut Rng) -> Read {
    Read { buffer: rng.usize(1..400), range: rng.usize(1..600), ..Read::default() }
}

#[test]
fn random_records_load_as_serde_json_reads_them_however_the_file_is_cut() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let records: Vec<_> = (0..rng.usize(1..20)).map(|_| object(rng, 0, false)).collect();
        let loaded = cut_at_random(rng).load(file(rng, &records));
        assert!(loaded.is_clean() && loaded.warnings.is_empty(), "seed {seed}: {loaded:?}");
        assert_eq!(loaded.rows(), records.iter().map(without_nulls).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn mixed_types_widen_to_the_same_table_however_the_file_is_cut() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let records: Vec<_> = (0..rng.usize(1..12)).map(|_| object(rng, 0, true)).collect();
        let text = file(rng, &records);
        let (whole, cut) = (load(&text), cut_at_random(rng).load(&text));
        assert!(whole.is_clean() && cut.is_clean(), "seed {seed}");
        assert_eq!((&whole.fields, whole.text()), (&cut.fields, cut.text()), "seed {seed}");
    }
}

#[test]
fn damaged_text_is_accepted_exactly_when_serde_json_accepts_it() {
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let mut text = format!("[{},{}]", object(rng, 1, true), object(rng, 1, true)).into_bytes();
        text = if rng.bool() { text } else { object(rng, 0, true).to_string().into_bytes() };
        for _ in 0..rng.usize(1..3) {
            let (at, byte) = (rng.usize(..text.len()), *rng.choice(b"{}[]\",:\\ \n0-.eEtu\x01\xc3\xff").unwrap());
            match rng.u8(..3) {
                0 => text[at] = byte,
                1 => text.insert(at, byte),
                _ => drop(text.remove(at)),
            }
        }
        let is_record = |raw: &serde_json::value::RawValue| raw.get().starts_with('{');
        let mut values = serde_json::Deserializer::from_slice(&text).into_iter::<Box<serde_json::value::RawValue>>();
        let valid = values.all(|value| {
            value.is_ok_and(|raw| {
                let items = serde_json::from_str::<Vec<Box<_>>>(raw.get());
                is_record(&raw) || items.is_ok_and(|items| items.iter().all(|item| is_record(item)))
            })
        });
        let loaded = Read { buffer: rng.usize(1..200), ..Read::default() }.once(&text, &Fields::empty());
        assert_eq!(loaded.is_clean(), valid, "seed {seed}: {}", text.escape_ascii());
    }
}
