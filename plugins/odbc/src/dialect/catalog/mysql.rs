//! The catalog of MariaDB and MySQL, through `SHOW`.

use highwater_core::Result;

use super::{Catalog, IndexPart, ListedColumn, cell};
use crate::dialect::{Dialect, TableName};
use crate::driver::{Row, Session, Sql};

// The cells of `SHOW INDEX`.
const NON_UNIQUE: usize = 1;
const KEY_NAME: usize = 2;
const COLUMN_NAME: usize = 4;
const PREFIX_LENGTH: usize = 7;
const NULLABLE: usize = 9;
const INDEX_TYPE: usize = 10;

pub(super) fn read(session: &Session, table: &TableName) -> Result<Catalog> {
    let name = table.sql(Dialect::MySql);
    let indexes = session.rows(&Sql::new(format!("SHOW INDEX FROM {name}")))?;
    if indexes.is_empty() && is_view(session, table)? {
        return Ok(Catalog::default());
    }
    let columns = session.rows(&Sql::new(format!("SHOW COLUMNS FROM {name}")))?;
    let parts: Vec<_> = indexes.iter().map(index_part).collect();
    Ok(Catalog { columns: columns.iter().map(listed_column).collect(), ..Catalog::of_table(&parts) })
}

/// From a row of `SHOW COLUMNS`, which starts with the name, the type and whether it allows NULL.
fn listed_column(row: &Row) -> ListedColumn {
    ListedColumn {
        name: cell(row, 0).to_owned(),
        resume_marker: resume_marker(cell(row, 1)),
        nullable: cell(row, 2) != "NO",
    }
}

fn index_part(row: &Row) -> IndexPart<'_> {
    let is_primary = cell(row, KEY_NAME) == "PRIMARY";
    let is_whole_column = !cell(row, COLUMN_NAME).is_empty() && cell(row, PREFIX_LENGTH).is_empty();
    IndexPart {
        index: cell(row, KEY_NAME),
        column: cell(row, COLUMN_NAME),
        is_primary,
        is_unique: is_primary || (cell(row, NON_UNIQUE) == "0" && is_whole_column && cell(row, NULLABLE) != "YES"),
        serves_ranges: !["HASH", "FULLTEXT", "SPATIAL"].contains(&cell(row, INDEX_TYPE)),
    }
}

fn is_view(session: &Session, table: &TableName) -> Result<bool> {
    let sql = "SELECT 1 FROM information_schema.VIEWS \
        WHERE TABLE_SCHEMA = COALESCE(NULLIF(?, ''), DATABASE()) AND TABLE_NAME = ?";
    let views = session.rows(&Sql::new(sql).bind(table.schema().unwrap_or_default()).bind(table.table()))?;
    Ok(!views.is_empty())
}

/// The marker for a type that compares just as it sorts. An enum does not, nor a float through its text, nor a string
/// longer than a sort looks at.
fn resume_marker(column_type: &str) -> Option<String> {
    let mut words = column_type.split(['(', ')', ' ']);
    let (name, size) = (words.next()?, words.next().unwrap_or_default());
    let is_short = size.parse().is_ok_and(|size: usize| size <= 255);
    Some(match name {
        // MySQL caps a parameter that is cast to UNSIGNED at the highest signed number.
        "bigint" if column_type.contains("unsigned") => "CAST(? AS DECIMAL(20, 0))".to_owned(),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => "CAST(? AS SIGNED)".to_owned(),
        "decimal" => format!("CAST(? AS DECIMAL({size}))"),
        "date" | "datetime" | "timestamp" | "uuid" => "?".to_owned(),
        "char" | "varchar" if is_short => "?".to_owned(),
        "binary" | "varbinary" if is_short => "UNHEX(?)".to_owned(),
        _ => return None,
    })
}
