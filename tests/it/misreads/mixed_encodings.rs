//! Bytes that make sense both as UTF-8 and as Windows-1252.

use super::*;

#[test]
fn utf8_that_looks_like_a_capital_and_a_mark_is_not_garbled_by_an_odd_byte() {
    for word in ["KOŠICE", "DŮM", "UŻYTY", "MILOŠ", "Přemysl", "Mąka", "DENİZ", "Hưng"] {
        for (rest, line) in [(&b",a\nb,\xfc\n"[..], "line 3 has a byte"), (b",\xfc\n", "line 2 has a byte")] {
            let project = project("csv", "header: true", "a.csv", [b"name,note\n", word.as_bytes(), rest].concat());

            project.run().fails(1, &["mixes encodings", line, "line 2 has UTF-8"]);
        }
    }
}

#[test]
fn windows_1252_with_a_mark_after_a_capital_still_reads() {
    let rows = b"id,name\n1,\xabP\xc5\xbb\n2,UME\xc5\x96LULE\xc5\n3,\x94HYV\xc4\x94\n4,CAF\xc9\x92S\n";
    let project = project("csv", "", "a.csv", rows);

    project.run().ok();

    assert_eq!(project.table("out").column("name"), ["CAFÉ’S", "UMEÅ–LULEÅ", "«PÅ»", "”HYVÄ”"]);
}
