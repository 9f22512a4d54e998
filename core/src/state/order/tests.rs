use std::sync::Arc;

use arrow::array::StringArray;

use super::*;

fn encoded(collation: Collation, value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    collation.put(&mut out, value);
    out
}

#[track_caller]
fn assert_ascending(values: &[&str]) {
    for pair in values.windows(2) {
        let [low, high] = [pair[0], pair[1]].map(|text| encoded(Collation::ByValue, text.as_bytes()));
        assert!(low < high && !high.starts_with(&low), "{pair:?}");
    }
}

/// The order of a change with the watermark 7.
fn order(sequence: &[Option<&str>], file: Option<(&str, u64)>) -> Vec<u8> {
    let mut writer = OrderWriter::new(1, Some(&[7]), 0);
    for value in sequence {
        writer.sequence("seq", Some(&(Arc::new(StringArray::from(vec![*value])) as ArrayRef))).unwrap();
    }
    let position = file.map(|(name, _)| Position { name: name.to_owned(), offset: 0 });
    let tie_break = TieBreak { position: position.as_ref(), by_row: true, upsert_wins: false };
    writer.finish(tie_break, [file.map_or(0, |(_, row)| row)].into_iter(), &[Operation::Update]).value(0).to_vec()
}

#[test]
fn numbers_and_times_sort_by_value_even_as_text() {
    assert_ascending(&["-100", "-9.5", "-9.25", "-9", "0", ".25", "0.5", "9", "009.10", "000A", "10", "1F", "100"]);
    assert_ascending(&["1969-12-31", "2026-01-02", "2026-01-02T12:00:00+02:00", "2026-01-02 10:00:00.5Z"]);
    assert_ascending(&["9:59:59", "10:00:00", "10:00:00.25", "10:00:00.5"]);
    assert_eq!(encoded(Collation::ByValue, b" 09.00 "), encoded(Collation::ByValue, b"9"));
}

#[test]
fn the_log_positions_of_each_database_sort_as_they_were_written() {
    assert_ascending(&["0/9", "0/A", "0/FFFFF8", "0/1000028", "0/FFFFFFFF", "1/0", "F/0", "10/0"]);
    assert_ascending(&["mysql-bin.000009:99", "mysql-bin.000009:120", "mysql-bin.999999:5", "mysql-bin.1000000:4"]);
    assert_ascending(&["0000002A:000001F8:0003", "0000002A:00000200:0001", "00000030:00000000:0000"]);
    assert_ascending(&["0x000123.00000999.0010", "0x000123.00000abc.0000", "0x000123.00001000.0001"]);
}

#[test]
fn other_text_sorts_by_its_bytes() {
    assert_ascending(&["-Nab0000_", "-Nac00-00", "-Nac0000z"]);
    assert_ascending(&["AAAAAAAAB9E=", "AAAAAAAAC/E="]);
    assert_ascending(&["alpha-2", "beta-1"]);
    assert_ascending(&["20260102T100000Z", "20260102T100001.5Z"]);
    assert_ascending(&["019b5a19-0000-7000", "019b5a2c-0000-7000"]);
}

#[test]
fn binary_values_sort_as_their_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    let awkward = [0, 1, 9, 10, 12, 13, b' ', b'-', b'.', b'0', b'9', b'A', 0xfe, 0xff];
    let mut value = || (0..random.usize(..4)).map(|_| random.choice(awkward).unwrap()).collect::<Vec<u8>>();
    for _ in 0..20_000 {
        let (a, b) = (value(), value());
        // Whatever follows a value must not count before it does.
        let [left, right] =
            [(&a, 0xff), (&b, 0)].map(|(it, next)| [encoded(Collation::Bytes, it), vec![next]].concat());

        assert_eq!(left < right, a < b, "{a:?} {b:?}");
    }
}

#[test]
fn a_file_that_was_written_again_is_not_older_for_its_row_numbers() {
    let applied = order(&[], Some(("export_10", 5)));

    assert!(!is_older(&order(&[], Some(("export_10", 2))), &applied));
    assert!(is_older(&order(&[], Some(("export_9", 8))), &applied));
    assert!(!is_older(&order(&[], Some(("export_11", 0))), &applied));
}

#[test]
fn an_order_of_format_1_becomes_the_order_that_its_change_has_now() {
    let mark = (7 ^ Mark::MIN).to_be_bytes();
    let row_5 = [&[0; 15][..], &[5, 0x81]].concat();
    let cases: [(&[u8], Option<&str>); 6] = [
        (b"\0", None),
        (b"\x02\0\0\0", Some("0")),
        (b"\x02\0\x02105\0", Some("10.5")),
        (b"\x02\0\x021F\0", Some("1F")),
        (&[1, !0, !1, !b'9', !b'2', !0], Some("-9.2")),
        (b"\x0310GG\0", Some("0/FF")),
    ];
    for (old, value) in cases {
        let in_table = [&mark, old, old, &[1]].concat();
        let in_file = [&mark, old, b"export_10.csv\0", &row_5].concat();

        assert_eq!(migrate(&in_table, &[]), order(&[value, value], None), "{value:?}");
        assert_eq!(migrate(&in_file, &[]), order(&[value], Some(("export_10.csv", 5))), "{value:?}");
    }
    assert_eq!(migrate(&mark, &[]), mark);
    assert_eq!(migrate(&[&mark[..], b"\x02\0"].concat(), &[]), mark);
    assert_eq!(migrate(&[], &[]), [0; 0]);
}
