//! The order of file names, in which `export_9` comes before `export_10`.

/// Bytes that compare as the names do: runs of digits by value, and all else byte by byte. Of names that differ only in
/// leading zeros, the one with fewer comes first. No key is the start of another.
///
/// Remembered orders hold these keys, so the layout is part of the stored format.
pub(crate) fn sort_key(name: &str) -> Vec<u8> {
    let count = |bytes: &[u8]| u8::try_from(bytes.len()).unwrap_or(u8::MAX);
    let mut key = Vec::with_capacity(name.len() + 8);
    let mut leading_zeros = Vec::new();
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let (zeros, digits) = run.split_at(run.iter().take_while(|digit| **digit == b'0').count());
            key.extend([b'0', count(digits)]);
            key.extend(digits);
            leading_zeros.push(count(zeros));
        } else {
            key.extend(run);
        }
    }
    key.push(0);
    key.extend(leading_zeros);
    key
}

/// Whether two names differ only in their numbers, as the files of one export do.
pub(crate) fn are_one_series(a: &str, b: &str) -> bool {
    let letters = |name| str::chars(name).filter(|character| !character.is_ascii_digit());
    letters(a).eq(letters(b))
}

/// Whether `later` would come first if the names were taken for hexadecimal numbers of one width, such as `0009` and
/// `000A`.
pub(crate) fn hexadecimal_order_differs(earlier: &str, later: &str) -> bool {
    let is_alike = |(a, b): (u8, u8)| a == b || (a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    earlier.len() == later.len() && later < earlier && earlier.bytes().zip(later.bytes()).all(is_alike)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_digits_compare_by_value() {
        let ascending = [
            "",
            "0",
            "2026-1-9/a",
            "2026-01-10/a",
            "2026-2-1/a",
            "a",
            "a-1",
            "a.csv",
            "a1",
            "a01",
            "a1b",
            "a9",
            "a10",
            "a_2",
            "b",
        ];

        assert!(ascending.map(sort_key).is_sorted_by(|a, b| a < b && !b.starts_with(a)));
    }
}
