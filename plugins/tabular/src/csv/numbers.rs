//! Numbers as people write them: `1,234.5`, `1.234,5`, `1 234,5`, `12.50-`.

/// How a column writes its fractions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Point,
    Comma,
    /// Nothing has shown it, so each value must.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Number,
    /// Like `1,234` in a column of unknown style. It is read as if its separator were the decimal one.
    Ambiguous,
    Text,
}

/// What may separate thousands in either style.
const SPACERS: [&str; 5] = [" ", "\u{a0}", "\u{202f}", "'", "\u{2019}"];

impl Style {
    pub fn separator(self) -> Option<char> {
        match self {
            Self::Point => Some('.'),
            Self::Comma => Some(','),
            Self::Unknown => None,
        }
    }

    /// Writes the number that `text` spells to `out`, in JSON's grammar.
    ///
    /// Codes such as `007`, `+4930123` and `12E3` are text, unless the user has `declared` the column a number.
    pub fn read(self, text: &[u8], declared: bool, out: &mut Vec<u8>) -> Reading {
        let number = match self {
            Self::Point => spell(text, b'.', declared, out),
            Self::Comma => spell(text, b',', declared, out),
            Self::Unknown => {
                let (own, other) = if text.contains(&b',') { (b',', b'.') } else { (b'.', b',') };
                let other_way = spell(text, other, declared, out);
                match spell(text, own, declared, out) {
                    true if other_way && text.contains(&own) => return Reading::Ambiguous,
                    // Without a decimal comma in sight, `1.234.567` and `555 123 456` are more likely codes.
                    false => other_way && own == b',' && spell(text, other, declared, out),
                    true => true,
                }
            }
        };
        if number { Reading::Number } else { Reading::Text }
    }

    /// The style that a column's `values` prove: all are numbers in it, and one is not in the other.
    pub fn proven_by<'a>(values: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut point, mut comma, mut has_point, mut has_comma) = (true, true, false, false);
        let out = &mut Vec::new();
        for value in values.filter(|value| value.iter().any(|byte| matches!(byte, b'.' | b','))) {
            point = point && spell(value, b'.', false, out);
            comma = comma && spell(value, b',', false, out);
            has_point |= value.contains(&b'.') || value.iter().filter(|&&byte| byte == b',').count() > 1;
            has_comma |= value.contains(&b',') || value.iter().filter(|&&byte| byte == b'.').count() == 2;
            if !point && !comma {
                break;
            }
        }
        match (point, comma) {
            (true, false) if has_point => Self::Point,
            (false, true) if has_comma => Self::Comma,
            _ => Self::Unknown,
        }
    }
}

/// Whether `text` is a number or a code of digits, unlike a name or a note.
pub(super) fn is_data(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    matches!(split_digits(text), ([_, ..], [])) || Style::Unknown.read(text, false, &mut Vec::new()) != Reading::Text
}

/// Whether `text` is a number, a date, a time, a boolean, a UUID or an e-mail address, unlike a name or a note.
pub(super) fn is_value(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    let is_figure = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphabetic();
    let is_timestamp = matches!(text, [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..]);
    let is_uuid = text.len() == 36 && text.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let domain = text.iter().position(|byte| *byte == b'@').filter(|at| *at > 0).map(|at| &text[at..]);
    (text.iter().any(u8::is_ascii_digit) && text.iter().all(is_figure) && !text.contains(&b'_'))
        || is_data(text)
        || is_timestamp
        || is_uuid
        || boolean(text).is_some()
        || (domain.is_some_and(|domain| domain.contains(&b'.')) && !text.contains(&b' '))
}

pub(super) fn boolean(value: &[u8]) -> Option<bool> {
    if value.eq_ignore_ascii_case(b"true") { Some(true) } else { value.eq_ignore_ascii_case(b"false").then_some(false) }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Whether `text` is a number with this `decimal` separator. If so, `out` holds it in JSON's grammar.
fn spell(text: &[u8], decimal: u8, declared: bool, out: &mut Vec<u8>) -> bool {
    out.clear();
    let minus = text.strip_prefix(b"-").or(text.strip_prefix("\u{2212}".as_bytes())).or(text.strip_suffix(b"-"));
    let plus = text.strip_prefix(b"+").filter(|_| minus.is_none());
    out.extend(minus.map(|_| b'-'));
    let (mut whole, mut rest) = split_digits(minus.or(plus).unwrap_or(text));
    while let [b'0', _, ..] = whole {
        if !declared {
            return false;
        }
        whole = &whole[1..];
    }
    out.extend_from_slice(whole);

    let thousands = if decimal == b'.' { "," } else { "." };
    let separator = SPACERS.iter().chain([&thousands]).find(|separator| rest.starts_with(separator.as_bytes()));
    let mut groups = 0;
    while let Some(after) = separator.and_then(|separator| rest.strip_prefix(separator.as_bytes())) {
        let group;
        (group, rest) = split_digits(after);
        if group.len() != 3 || !matches!(whole, [b'1'..=b'9', more @ ..] if more.len() < 3) {
            return false;
        }
        out.extend_from_slice(group);
        groups += 1;
    }

    let has_fraction = rest.first() == Some(&decimal);
    if has_fraction {
        let fraction;
        (fraction, rest) = split_digits(&rest[1..]);
        if fraction.is_empty() {
            return false;
        }
        out.extend_from_slice(if whole.is_empty() { b"0." } else { b"." });
        out.extend_from_slice(fraction);
    } else {
        // Without a fraction, these shapes are more likely a telephone number or an IP address.
        let phone = plus.is_some() || (separator == Some(&" ") && decimal == b'.');
        let address = separator == Some(&".") && groups == 3;
        if whole.is_empty() || (!declared && (phone || address)) {
            return false;
        }
    }

    let (signed, power) = match rest {
        [] => return true,
        [b'e' | b'E', b'+' | b'-', power @ ..] => (true, power),
        [b'e' | b'E', power @ ..] => (false, power),
        _ => return false,
    };
    out.extend_from_slice(rest);
    groups == 0 && (signed || has_fraction || declared) && matches!(split_digits(power), ([_, ..], []))
}
