//! The name of a table, as a user writes it.

use super::Dialect;

/// `table`, `schema.table` or `catalog.schema.table`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TableName {
    /// Each part, and whether it was quoted. There is at least one.
    parts: Vec<(String, bool)>,
}

impl TableName {
    /// A part may be in any dialect's quotes, which it needs if it has a dot. `None` if a part is empty or left open.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = Vec::new();
        let mut chars = text.trim().chars().peekable();
        loop {
            let mut part = String::new();
            let open = chars.next_if(|c| matches!(c, '"' | '`' | '['));
            if let Some(close) = open.map(|open| if open == '[' { ']' } else { open }) {
                loop {
                    let c = chars.next()?;
                    if c == close && chars.next_if_eq(&close).is_none() {
                        break;
                    }
                    part.push(c);
                }
            } else {
                part.extend(std::iter::from_fn(|| chars.next_if(|c| *c != '.')));
            }
            if part.is_empty() || part.contains('\0') {
                return None;
            }
            parts.push((part, open.is_some()));
            match chars.next() {
                None => return Some(Self { parts }),
                Some('.') => {}
                Some(_) => return None,
            }
        }
    }

    /// The name as the database would take it without our quotes, if that is another.
    pub(crate) fn folded(&self, dialect: Dialect) -> Option<Self> {
        let fold = |(part, quoted): &(String, bool)| (if *quoted { part.clone() } else { dialect.fold(part) }, *quoted);
        Some(Self { parts: self.parts.iter().map(fold).collect() }).filter(|folded| folded != self)
    }

    pub(crate) fn sql(&self, dialect: Dialect) -> String {
        self.parts.iter().map(|(part, _)| dialect.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub(crate) fn table(&self) -> &str {
        self.parts.last().map_or("", |(part, _)| part)
    }

    pub(crate) fn schema(&self) -> Option<&str> {
        self.parts.iter().nth_back(1).map(|(part, _)| part.as_str())
    }

    pub(crate) fn catalog(&self) -> Option<&str> {
        self.parts.iter().nth_back(2).map(|(part, _)| part.as_str())
    }
}
