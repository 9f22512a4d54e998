//! SQLite's catalog, and the types of its columns, through its pragmas.

use highwater_core::Result;

use super::{Catalog, IndexPart, cell};
use crate::dialect::{Dialect, TableName};
use crate::driver::{Described, Row, Session, Sql};

const INDEX_PARTS: &str = "\
    SELECT l.name AS list, c.name AS member, l.`unique` AND t.`notnull` AS is_unique \
    FROM pragma_index_list(?) l, pragma_index_info(l.name) c LEFT JOIN pragma_table_xinfo(?) t ON t.cid = c.cid \
    WHERE NOT l.partial ORDER BY l.name, c.seqno";

pub(super) fn read(session: &Session, table: &TableName) -> Result<Catalog> {
    let about_table = |sql: &str| Sql::new(sql).bind(table.table());
    let views = about_table("SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE");
    if !session.rows(&views)?.is_empty() {
        return Ok(Catalog::default());
    }
    let indexes = session.rows(&about_table(INDEX_PARTS).bind(table.table()))?;
    // An `INTEGER PRIMARY KEY` is the table's own order, and is not listed among its indexes.
    let key = session.rows(&about_table("SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk"))?;
    let parts: Vec<_> = key.iter().map(key_part).chain(indexes.iter().map(index_part)).collect();
    Ok(Catalog::of_table(&parts))
}

fn key_part(row: &Row) -> IndexPart<'_> {
    IndexPart { index: "", column: cell(row, 0), is_primary: true, is_unique: true, serves_ranges: true }
}

fn index_part(row: &Row) -> IndexPart<'_> {
    IndexPart {
        index: cell(row, 0),
        column: cell(row, 1),
        is_primary: false,
        is_unique: cell(row, 2) == "1",
        serves_ranges: true,
    }
}

/// The columns of `SELECT list FROM from` in SQLite, whose driver guesses types and cuts names at a dot.
///
/// A column without a declared type is given that of its values, which takes a scan.
pub(crate) fn columns(session: &Session, list: &str, from: &str, table: Option<&TableName>) -> Result<Vec<Described>> {
    session.run("DROP VIEW IF EXISTS temp.highwater_columns")?;
    session.run(&format!("CREATE TEMP VIEW highwater_columns AS SELECT {list} FROM {from}"))?;
    let rows =
        session.rows(&Sql::new("SELECT name, lower(type) AS declared FROM pragma_table_info('highwater_columns')"))?;
    let required = "SELECT name FROM pragma_table_info(?) WHERE `notnull` OR (pk = 1 AND lower(type) = 'integer')";
    let required = table.map(|table| session.rows(&Sql::new(required).bind(table.table()))).transpose()?;
    let required = required.unwrap_or_default().concat();
    let mut columns: Vec<_> = (rows.iter())
        .map(|row| Described {
            name: cell(row, 0).to_owned(),
            sql_type: 0,
            type_name: cell(row, 1).to_owned(),
            size: 0,
            scale: 0,
            unsigned: false,
            nullable: !required.iter().any(|name| name == cell(row, 0)),
        })
        .collect();

    // Newer versions report BLOB for a column that was declared without a type.
    let declared_blobs = "SELECT name FROM pragma_table_xinfo(?) WHERE type <> ''";
    let declared = table.map(|table| session.rows(&Sql::new(declared_blobs).bind(table.table()))).transpose()?;
    let declared = declared.unwrap_or_default().concat();
    let is_untyped = |column: &Described| {
        column.type_name.is_empty() || (column.type_name == "blob" && !declared.contains(&column.name))
    };
    let untyped: Vec<_> = columns.iter_mut().filter(|column| is_untyped(column)).collect();
    type_by_values(session, untyped)?;
    Ok(columns)
}

/// Gives each column the type that holds all of its values exactly, if it has any.
fn type_by_values(session: &Session, columns: Vec<&mut Described>) -> Result<()> {
    const CLASSES: &str = "group_concat(DISTINCT \
        CASE WHEN typeof({}) = 'integer' AND CAST({} AS REAL) <> {} THEN 'long integer' ELSE typeof({}) END)";
    if columns.is_empty() {
        return Ok(());
    }
    let list: Vec<_> = columns.iter().map(|it| CLASSES.replace("{}", &Dialect::Sqlite.quote(&it.name))).collect();
    let found = session.rows(&Sql::new(format!("SELECT {} FROM highwater_columns", list.join(", "))))?.concat();
    for (column, classes) in columns.into_iter().zip(found) {
        match ["blob", "text", "real", "integer"].into_iter().find(|class| classes.contains(class)) {
            Some("real") if classes.contains("long") => "text".clone_into(&mut column.type_name),
            Some(widest) => widest.clone_into(&mut column.type_name),
            None => {}
        }
    }
    Ok(())
}
