//! A statement and its parameters.

use serde::{Deserialize, Serialize};

/// SQL, and the text that is bound to each `?` in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sql {
    pub(crate) text: String,
    pub(crate) parameters: Vec<String>,
}

impl Sql {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parameters: Vec::new() }
    }

    pub(crate) fn bind(mut self, parameter: impl Into<String>) -> Self {
        self.parameters.push(parameter.into());
        self
    }

    /// Puts text before and after.
    pub(crate) fn between(self, before: &str, after: &str) -> Self {
        Self { text: format!("{before}{}{after}", self.text), ..self }
    }

    /// Joins those of `parts` that are not empty.
    pub(crate) fn join(parts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let join = |mut left: Self, right: Self| {
            left.parameters.extend(right.parameters);
            left.between("", &format!("{separator}{}", right.text))
        };
        parts.into_iter().filter(|part| !part.text.is_empty()).reduce(join).unwrap_or_default()
    }
}
