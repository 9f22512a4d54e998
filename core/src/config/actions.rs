//! A transform as one list of actions, whether it is written as `steps` or with the keys of a fixed order, and what
//! becomes of a column on its way through them.

use arrow::datatypes::DataType;
use globset::{GlobBuilder, GlobMatcher};

use super::{Check, Each, Step, Transform, choices};
use crate::types::same_name;
use crate::{Error, Result};

type Pairs<'a> = &'a [(String, String)];

/// What stands for the column in the expression of `each`.
pub(crate) const EACH_COLUMN: &str = "{col}";

#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    Derive { columns: Pairs<'a>, at_once: bool },
    Cast(Pairs<'a>),
    Each(&'a Each),
    Where(&'a str),
    Check(&'a Check),
    Rename { names: Pairs<'a>, must_exist: bool },
    Select(&'a [String]),
    Drop { names: &'a [String], must_exist: bool },
}

/// A name as both dialects take it.
fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| same_name(listed, name))
}

impl<'a> Action<'a> {
    fn of(step: &'a Step) -> (&'static str, Self) {
        match step {
            Step::Derive(columns) => ("derive", Self::Derive { columns, at_once: false }),
            Step::DeriveAtOnce(columns) => ("derive_at_once", Self::Derive { columns, at_once: true }),
            Step::Cast(types) => ("cast", Self::Cast(types)),
            Step::Each(each) => ("each", Self::Each(each)),
            Step::Where(sql) => ("where", Self::Where(sql)),
            Step::Check(check) => ("check", Self::Check(check)),
            Step::Rename(names) => ("rename", Self::Rename { names, must_exist: true }),
            Step::RenameIfPresent(names) => ("rename_if_present", Self::Rename { names, must_exist: false }),
            Step::Select(names) => ("select", Self::Select(names)),
            Step::Drop(names) => ("drop", Self::Drop { names, must_exist: true }),
            Step::DropIfPresent(names) => ("drop_if_present", Self::Drop { names, must_exist: false }),
        }
    }

    /// The columns that it sets by name, each with its SQL.
    pub fn assignments(self) -> Vec<(&'a str, String)> {
        match self {
            Self::Derive { columns, .. } => columns.iter().map(|(name, sql)| (name.as_str(), sql.clone())).collect(),
            Self::Cast(types) => {
                types.iter().map(|(name, to)| (name.as_str(), format!("CAST({} AS {to})", quoted(name)))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Its SQL, each with the key that it is under. That of `each` is for a column called `{col}`.
    pub fn expressions(self, key: &str) -> Vec<(String, String)> {
        match self {
            Self::Each(each) => vec![(key.to_owned(), each.sql_for(EACH_COLUMN))],
            Self::Where(sql) => vec![(key.to_owned(), sql.to_owned())],
            Self::Check(check) => vec![(key.to_owned(), check.rule.clone())],
            _ => self.assignments().into_iter().map(|(name, sql)| (format!("{key}.{name}"), sql)).collect(),
        }
    }

    /// Whether it may give `column` other values.
    pub fn sets(self, column: &str) -> bool {
        match self {
            Self::Derive { columns, .. } | Self::Cast(columns) => {
                columns.iter().any(|(name, _)| same_name(name, column))
            }
            Self::Each(each) => Selection::of(each).is_ok_and(|selection| selection.may_take(column)),
            _ => false,
        }
    }

    /// What `column` is called afterwards, unless it is gone.
    pub fn name_after(self, column: &'a str) -> Option<&'a str> {
        match self {
            Self::Rename { names, .. } => {
                Some(names.iter().find(|(old, _)| same_name(old, column)).map_or(column, |(_, new)| new))
            }
            Self::Select(names) if !lists(names, column) => None,
            Self::Drop { names, .. } if lists(names, column) => None,
            _ => Some(column),
        }
    }

    pub fn name_before(self, column: &'a str) -> &'a str {
        let Self::Rename { names, .. } = self else { return column };
        names.iter().find(|(_, new)| same_name(new, column)).map_or(column, |(old, _)| old)
    }
}

impl Transform {
    /// Each with its key.
    pub(crate) fn actions(&self) -> Vec<(String, Action<'_>)> {
        let fixed = [
            (!self.derive.is_empty(), "derive", Action::Derive { columns: &self.derive, at_once: false }),
            (self.filter.is_some(), "where", Action::Where(self.filter.as_deref().unwrap_or_default())),
            (!self.rename.is_empty(), "rename", Action::Rename { names: &self.rename, must_exist: true }),
            (!self.select.is_empty(), "select", Action::Select(&self.select)),
            (!self.drop.is_empty(), "drop", Action::Drop { names: &self.drop, must_exist: true }),
        ];
        let mut actions = Vec::new();
        for (is_set, key, action) in fixed {
            if is_set {
                actions.push((format!("transform.{key}"), action));
            }
        }
        for (number, (key, action)) in (1..).zip(self.steps.iter().map(Action::of)) {
            actions.push((format!("transform.steps.{number}.{key}"), action));
        }
        actions
    }

    /// Whether it has a `where`.
    pub(crate) fn filters(&self) -> bool {
        self.filter.is_some() || self.steps.iter().any(|step| matches!(step, Step::Where(_)))
    }

    /// Whether a `where` or a check may leave a row out.
    pub(crate) fn may_drop_rows(&self) -> bool {
        self.filters() || self.steps.iter().any(|step| matches!(step, Step::Check(_)))
    }

    pub(crate) fn derives(&self, column: &str) -> bool {
        self.actions().into_iter().any(|(_, action)| matches!(action, Action::Derive { .. }) && action.sets(column))
    }

    /// The output column that a source column becomes with its values unchanged.
    pub(crate) fn output_of<'a>(&'a self, column: &'a str) -> Option<&'a str> {
        let after =
            |name, (_, action): (String, Action<'a>)| if action.sets(name) { None } else { action.name_after(name) };
        self.actions().into_iter().try_fold(column, after)
    }

    /// The source column whose values an output column has unchanged.
    pub(crate) fn source_of<'a>(&'a self, output: &'a str) -> Option<&'a str> {
        let column = self.actions().into_iter().rfold(output, |name, (_, action)| action.name_before(name));
        if same_name(self.output_of(column)?, output) { Some(column) } else { None }
    }
}

impl Each {
    pub(crate) fn sql_for(&self, column: &str) -> String {
        // The placeholder may already stand in quotes, as a name or as text.
        let bare = self.expression.replace(&quoted(EACH_COLUMN), EACH_COLUMN);
        let as_text = format!("'{}'", column.replace('\\', "\\\\").replace('\'', "\\'"));
        let parts: Vec<_> = bare.split("'{col}'").map(|part| part.replace(EACH_COLUMN, &quoted(column))).collect();
        parts.join(&as_text)
    }
}

type TypeTest = fn(&DataType) -> bool;

/// The kinds of type that `each` can choose. A column that has had no value yet counts as text.
const KINDS: [(&str, TypeTest); 11] = [
    ("any", |_| true),
    ("string", |it| it.is_string() || it.is_null()),
    ("numeric", DataType::is_numeric),
    ("int", |it| *it == DataType::Int32),
    ("long", |it| *it == DataType::Int64),
    ("floating", DataType::is_floating),
    ("decimal", DataType::is_decimal),
    ("boolean", |it| *it == DataType::Boolean),
    ("date", |it| matches!(it, DataType::Date32 | DataType::Date64)),
    ("timestamp", |it| matches!(it, DataType::Timestamp(..))),
    ("timestamp_ltz", |it| matches!(it, DataType::Timestamp(_, Some(_)))),
];

/// A pattern is made anew for each question about a column, so the usual ones avoid compiling a glob.
enum NamePattern<'a> {
    Any,
    Exact(&'a str),
    Glob(GlobMatcher),
}

impl<'a> NamePattern<'a> {
    fn new(pattern: &'a str) -> Result<Self> {
        if pattern == "*" {
            return Ok(Self::Any);
        }
        if !pattern.contains(['*', '?', '[', '{']) {
            return Ok(Self::Exact(pattern));
        }
        let glob = GlobBuilder::new(pattern).backslash_escape(false).build().map_err(Error::config)?;
        Ok(Self::Glob(glob.compile_matcher()))
    }

    fn is_match(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(exact) => *exact == name,
            Self::Glob(glob) => glob.is_match(name),
        }
    }
}

/// The columns that an `each` is for.
pub(crate) struct Selection<'a> {
    pub names: Vec<&'a str>,
    selectors: Vec<Selector<'a>>,
    except: Vec<NamePattern<'a>>,
}

enum Selector<'a> {
    Name(&'a str),
    Kind(NamePattern<'a>, TypeTest),
}

impl<'a> Selection<'a> {
    pub fn of(each: &'a Each) -> Result<Self> {
        if each.columns.is_empty() || !each.expression.contains(EACH_COLUMN) {
            return Err(Error::config("it needs `columns`, and an `expression` with `{col}` in it")
                .with_hint("write it like `each: {columns: ['*:string'], expression: 'trim({col})'}`"));
        }
        let except = each.except.iter().map(|pattern| NamePattern::new(pattern)).collect::<Result<_>>()?;
        let mut selection = Self { names: Vec::new(), selectors: Vec::new(), except };
        for selector in &each.columns {
            let Some((pattern, kind)) = selector.rsplit_once(':') else {
                selection.names.push(selector);
                selection.selectors.push(Selector::Name(selector));
                continue;
            };
            let Some((_, test)) = KINDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind)) else {
                let hint = choices(kind, "kinds", &KINDS.map(|(name, _)| name));
                return Err(Error::config(format!("`{kind}` is no kind of type")).with_hint(hint));
            };
            selection.selectors.push(Selector::Kind(NamePattern::new(pattern)?, *test));
        }
        Ok(selection)
    }

    /// The index of the first selector that takes a column.
    pub fn selector_of(&self, column: &str, data_type: &DataType) -> Option<usize> {
        self.first_taking(column, |test| test(data_type))
    }

    /// Whether it takes a column of this name and some type.
    pub fn may_take(&self, column: &str) -> bool {
        self.first_taking(column, |_| true).is_some()
    }

    fn first_taking(&self, column: &str, is_of_kind: impl Fn(TypeTest) -> bool) -> Option<usize> {
        if self.except.iter().any(|pattern| pattern.is_match(column)) {
            return None;
        }
        self.selectors.iter().position(|selector| match selector {
            Selector::Name(name) => same_name(name, column),
            Selector::Kind(pattern, test) => pattern.is_match(column) && is_of_kind(*test),
        })
    }
}
