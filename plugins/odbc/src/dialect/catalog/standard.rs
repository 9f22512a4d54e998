//! The catalog of any other database, through ODBC's own functions.

use highwater_core::Result;

use super::{Catalog, IndexPart, cell};
use crate::column::Column;
use crate::dialect::TableName;
use crate::driver::{Row, Session};

// The cells of `SQLPrimaryKeys` and `SQLStatistics`, from 0.
const SCHEMA: usize = 1;
const KEY_COLUMN: usize = 3;
const KEY_POSITION: usize = 4;
const NON_UNIQUE: usize = 3;
const INDEX_NAME: usize = 5;
const INDEX_TYPE: usize = 6;
const INDEX_COLUMN: usize = 8;
const FILTER: usize = 12;

// The values of `INDEX_TYPE` for a row about the table itself, and for a hash index.
const TABLE_STATISTICS: &str = "0";
const HASHED: &str = "2";

/// Warehouses such as Fabric and Snowflake list primary keys that they do not enforce. So only a unique index, which
/// every enforced key has, counts as a unique key.
pub(super) fn read(session: &Session, table: &TableName, columns: &[Column]) -> Result<Catalog> {
    let mut key = session.statement()?.primary_keys(table)?;
    let mut indexes = session.statement()?.indexes(table)?;
    // Without a schema, a driver lists the tables of this name in every schema.
    if spans_schemas(&key) || spans_schemas(&indexes) {
        return Ok(Catalog::default());
    }
    indexes.retain(|row| cell(row, INDEX_TYPE) != TABLE_STATISTICS && cell(row, FILTER).is_empty());
    let mut catalog = Catalog::of_table(&indexes.iter().map(|row| index_part(row, columns)).collect::<Vec<_>>());

    key.sort_by_key(|row| cell(row, KEY_POSITION).parse::<u16>().ok());
    catalog.key = key.iter().map(|row| cell(row, KEY_COLUMN).to_owned()).collect();
    if indexes.is_empty() {
        // The driver may list no indexes at all.
        catalog.indexes = Some(vec![catalog.key.clone()]);
    }
    Ok(catalog)
}

fn spans_schemas(rows: &[Row]) -> bool {
    rows.iter().any(|row| cell(row, SCHEMA) != cell(&rows[0], SCHEMA))
}

fn index_part<'a>(row: &'a Row, columns: &[Column]) -> IndexPart<'a> {
    let name = cell(row, INDEX_COLUMN);
    let is_never_null = columns.iter().any(|column| column.name == name && !column.nullable);
    IndexPart {
        index: cell(row, INDEX_NAME),
        column: name,
        is_primary: false,
        is_unique: cell(row, NON_UNIQUE) == "0" && is_never_null,
        serves_ranges: cell(row, INDEX_TYPE) != HASHED,
    }
}
