//! COBOL's words for the clauses of an entry.

use super::Usage;

/// Words that start a clause, yet are also met as the names of fields.
pub(super) const AMBIGUOUS: &[&str] =
    &["VALUE", "VALUES", "SIGN", "INDEX", "POINTER", "BLANK", "JUST", "EXTERNAL", "GLOBAL", "NATIONAL", "USAGE"];

const OTHER_CLAUSES: &[&str] = &[
    "PIC",
    "PICTURE",
    "REDEFINES",
    "RENAMES",
    "OCCURS",
    "DEPENDING",
    "ASCENDING",
    "DESCENDING",
    "INDEXED",
    "LEADING",
    "TRAILING",
    "SYNC",
    "SYNCHRONIZED",
    "SYNCHRONISED",
    "JUSTIFIED",
    "VOLATILE",
    "GROUP-USAGE",
    "IS",
];

/// Words that may go on with a VALUE clause.
pub(super) const VALUE_WORDS: &[&str] = &[
    "THRU",
    "THROUGH",
    "ALL",
    "&",
    "ZERO",
    "ZEROS",
    "ZEROES",
    "SPACE",
    "SPACES",
    "LOW-VALUE",
    "LOW-VALUES",
    "HIGH-VALUE",
    "HIGH-VALUES",
    "QUOTE",
    "QUOTES",
    "NULL",
    "NULLS",
    "WHEN",
    "SET",
    "TO",
    "FALSE",
    "IS",
    "NX",
    "U",
    "H",
];

/// Whether a word, in upper case, starts a clause.
pub(super) fn is_clause(word: &str) -> bool {
    AMBIGUOUS.contains(&word) || OTHER_CLAUSES.contains(&word) || Usage::named(word).is_some()
}
