//! PostgreSQL's catalog, in one statement.

use highwater_core::Result;

use super::{Catalog, IndexPart, cell};
use crate::dialect::{Dialect, TableName};
use crate::driver::{Row, Session, Sql};

/// A row for each column of each index, or one row for a table without any.
///
/// An index of a table that others inherit from says nothing of their rows, which are read with its own.
const INDEX_PARTS: &str = "\
    SELECT c.relkind, i.indexrelid, a.attname, CAST(i.indisprimary AS int), \
        CAST(i.indisunique AND a.attnotnull AND (c.relkind = 'p' OR NOT EXISTS \
            (SELECT 1 FROM pg_catalog.pg_inherits h WHERE h.inhparent = c.oid)) AS int), \
        (SELECT m.amname FROM pg_catalog.pg_class x JOIN pg_catalog.pg_am m ON m.oid = x.relam \
            WHERE x.oid = i.indexrelid) \
    FROM pg_catalog.pg_class c \
    LEFT JOIN pg_catalog.pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL \
    LEFT JOIN generate_series(0, 31) n ON n < i.indnkeyatts \
    LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[n] \
    WHERE c.oid = to_regclass(CAST(? AS text)) ORDER BY i.indexrelid, n";

/// The `relkind` of a table, a partitioned table and a materialised view.
const STORED: [&str; 3] = ["r", "p", "m"];

pub(super) fn read(session: &Session, table: &TableName) -> Result<Catalog> {
    let rows = session.rows(&Sql::new(INDEX_PARTS).bind(table.sql(Dialect::Postgres)))?;
    if !rows.iter().any(|row| STORED.contains(&cell(row, 0))) {
        return Ok(Catalog::default());
    }
    Ok(Catalog::of_table(&rows.iter().map(index_part).collect::<Vec<_>>()))
}

fn index_part(row: &Row) -> IndexPart<'_> {
    IndexPart {
        index: cell(row, 1),
        column: cell(row, 2),
        is_primary: cell(row, 3) == "1",
        is_unique: cell(row, 4) == "1",
        serves_ranges: cell(row, 5) != "hash",
    }
}
