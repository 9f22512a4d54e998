//! Which part of a line is code.

use super::keywords::is_clause;
use crate::options::CopybookFormat;

const INDICATOR: usize = 6;
const RIGHT_MARGIN: usize = 72;

/// The margins of COBOL's fixed format that a file keeps to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Margins {
    /// Columns 1 to 6, and those past 72, are not code.
    Both,
    /// Columns 1 to 6 are not code, but lines run past 72.
    Left,
    /// Any column is code.
    Free,
}

/// The code of one line.
pub(super) struct Code<'a> {
    pub text: &'a [char],
    /// The columns before it.
    pub indent: usize,
    /// It goes on with the last word or literal of the line before.
    pub continues: bool,
}

impl Margins {
    /// What `text` may keep to, likeliest first.
    pub fn candidates(text: &str, format: CopybookFormat) -> Vec<Self> {
        match format {
            CopybookFormat::Fixed => vec![Self::Both],
            CopybookFormat::Free => vec![Self::Free],
            CopybookFormat::Auto if text.lines().any(starts_entry_in_margin) => {
                vec![Self::Free, Self::Both, Self::Left]
            }
            CopybookFormat::Auto => vec![Self::Both, Self::Left, Self::Free],
        }
    }

    /// The line and column of the first lone `*` before an entry that these margins take for code. It may be a comment
    /// sign just as well as a mark in the sequence area.
    pub fn doubtful_star(self, text: &str) -> Option<(usize, usize)> {
        text.lines().zip(1..).find_map(|(line, number)| {
            let line: Vec<char> = line.chars().collect();
            let first = line.iter().position(|character| !character.is_whitespace())?;
            let mut word = line[first..].iter().take_while(|character| !character.is_whitespace());
            (word.all(|&character| character == '*') && self.code(&line).is_some()).then_some((number, first + 1))
        })
    }

    /// `None` for a comment, a debugging line or a compiler directive.
    pub fn code(self, line: &[char]) -> Option<Code<'_>> {
        let first = line.iter().position(|character| !character.is_whitespace())?;
        if line[first..].starts_with(&['*', '>']) {
            return None;
        }
        let (indent, end) = if self == Self::Free {
            (first, line.len())
        } else if let Some(tab) = line.iter().take(INDICATOR + 1).position(|&character| character == '\t') {
            // A tab's width is unknown, so the line has no columns.
            (if line[first] == '*' { first } else { tab }, line.len())
        } else {
            let end = if self == Self::Both { line.len().min(RIGHT_MARGIN) } else { line.len() };
            (fixed_start(&line[..end], first)?, end)
        };
        let text = &line[indent..end];
        let lead = text.iter().position(|character| !character.is_whitespace())?;
        let at_indicator = indent + lead == INDICATOR;
        match text[lead..] {
            ['*', ..] | ['>', '>', ..] | ['$', 'S' | 's', 'E' | 'e', 'T' | 't', ..] | ['/'] => None,
            ['/', ..] if indent + lead <= INDICATOR => None,
            ['-', ..] if at_indicator => Some(Code { text: &text[1..], indent: indent + 1, continues: true }),
            _ => Some(Code { text, indent, continues: false }),
        }
    }
}

/// Where the code of a fixed-format line starts. `first` is its first column that is not blank.
fn fixed_start(line: &[char], first: usize) -> Option<usize> {
    let (indicator, code) = line.get(INDICATOR..)?.split_first()?;
    let has_level = code.iter().find(|character| **character != ' ').is_some_and(char::is_ascii_digit);
    let is_comment = line.get(first) == Some(&'*') && !(*indicator == ' ' && has_level);
    let is_debugging = matches!(indicator, 'D' | 'd') && !code.first().is_some_and(|next| next.is_alphabetic());
    let level_straddles = first == INDICATOR - 1 && line[first].is_ascii_digit() && indicator.is_ascii_digit();
    (!is_comment && !is_debugging).then_some(if level_straddles { first } else { INDICATOR })
}

/// Whether an entry or a COPY statement starts in the columns that the fixed format ignores.
fn starts_entry_in_margin(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (Some(first), Some(name)) = (words.next(), words.next()) else { return false };
    let is_level = first.len() <= 2 && first.bytes().all(|byte| byte.is_ascii_digit());
    let is_name = name.starts_with(|first: char| first.is_alphanumeric() || ":'\"".contains(first))
        && name.contains(char::is_alphabetic)
        && !is_clause(&name.to_uppercase());
    line.len() - line.trim_start().len() < INDICATOR && is_name && (is_level || first.eq_ignore_ascii_case("COPY"))
}
