//! What a database knows of a table's key and indexes. Each product is asked in its own way.

mod mysql;
mod postgres;
mod sqlite;
mod standard;

use highwater_core::Result;

pub(crate) use sqlite::columns as sqlite_columns;

use super::{Dialect, TableName};
use crate::column::Column;
use crate::driver::{Row, Session};

#[derive(Debug, Clone, Default)]
pub(crate) struct Catalog {
    /// The columns of the primary key, in order.
    pub(crate) key: Vec<String>,
    /// Each set of columns in which the database lets no two rows be alike, the primary key among them.
    pub(crate) unique_keys: Vec<Vec<String>>,
    /// The columns of each index that can serve a range, in order. `None` for a view or a query, whose indexes cannot
    /// be seen.
    pub(crate) indexes: Option<Vec<Vec<String>>>,
    /// MySQL: every column, also the `INVISIBLE` ones, which `SELECT *` leaves out.
    pub(crate) columns: Vec<ListedColumn>,
}

#[derive(Debug, Clone)]
pub(crate) struct ListedColumn {
    pub(crate) name: String,
    pub(crate) nullable: bool,
    /// If a result can be continued from a value of the column, the `?` for that value.
    pub(crate) resume_marker: Option<String>,
}

impl Catalog {
    pub(crate) fn read(session: &Session, table: &TableName, columns: &[Column]) -> Result<Self> {
        match session.dialect {
            Dialect::Postgres => postgres::read(session, table),
            Dialect::MySql => mysql::read(session, table),
            Dialect::Sqlite => sqlite::read(session, table),
            _ => standard::read(session, table, columns),
        }
    }

    /// The catalog of a table, from the parts of all its indexes. Those of one index are together, and in order.
    fn of_table(parts: &[IndexPart]) -> Self {
        let (mut catalog, mut ranged) = (Self::default(), Vec::new());
        for index in parts.chunk_by(|a, b| a.index == b.index) {
            let columns: Vec<String> = index.iter().map(|part| part.column.to_owned()).collect();
            if index[0].is_primary {
                catalog.key.clone_from(&columns);
            }
            if index.iter().all(|part| part.is_unique) {
                catalog.add_unique_key(columns.clone());
            }
            if index[0].serves_ranges {
                ranged.push(columns);
            }
        }
        Self { indexes: Some(ranged), ..catalog }
    }

    fn add_unique_key(&mut self, columns: Vec<String>) {
        if !columns.is_empty() && !self.unique_keys.contains(&columns) {
            self.unique_keys.push(columns);
        }
    }

    pub(crate) fn column(&self, name: &str) -> Option<&ListedColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether an index that can serve a range starts with `column`, if that is known.
    pub(crate) fn is_indexed(&self, column: &str) -> Option<bool> {
        let starts_with_column = |columns: &Vec<String>| columns.first().is_some_and(|first| first == column);
        Some(self.indexes.as_ref()?.iter().any(starts_with_column))
    }
}

/// One column of one index that covers every row of its table.
struct IndexPart<'a> {
    /// Tells the index from the table's others.
    index: &'a str,
    /// Empty for an expression.
    column: &'a str,
    is_primary: bool,
    /// The index is unique, and this part of it is a whole column that is never NULL.
    is_unique: bool,
    /// A hash or full-text index does not.
    serves_ranges: bool,
}

fn cell(row: &Row, index: usize) -> &str {
    row.get(index).map_or("", String::as_str)
}
