//! What a database knows of a table's key and indexes.

use highwater_core::Result;

use super::{Dialect, TableName};
use crate::driver::{Described, Row, Session, Sql};

#[derive(Debug, Clone, Default)]
pub(crate) struct Catalog {
    /// The columns of the primary key, in order.
    pub(crate) key: Vec<String>,
    /// The columns of each index, in order. `None` for a view or a query, whose indexes cannot be seen.
    pub(crate) indexes: Option<Vec<Vec<String>>>,
    /// MySQL: the columns that a result can be continued from, each with the marker for its last value.
    pub(crate) resumable: Vec<(String, String)>,
}

impl Catalog {
    pub(crate) fn read(session: &Session, table: &TableName) -> Result<Self> {
        match session.dialect {
            Dialect::Postgres => postgres(session, table),
            Dialect::MySql => mysql(session, table),
            Dialect::Sqlite => sqlite(session, table),
            _ => standard(session, table),
        }
    }

    /// Whether an index starts with `column`, if that is known.
    pub(crate) fn is_indexed(&self, column: &str) -> Option<bool> {
        let mut lists = self.indexes.as_ref()?.iter().chain([&self.key]);
        Some(lists.any(|columns| columns.first().is_some_and(|first| first == column)))
    }
}

fn cell(row: &Row, index: usize) -> &str {
    row.get(index).map_or("", String::as_str)
}

/// The cells at `column` of each run of rows that agree at `index`.
fn grouped(rows: &[Row], index: usize, column: usize) -> Vec<Vec<String>> {
    let groups = rows.chunk_by(|a, b| cell(a, index) == cell(b, index));
    groups.map(|rows| rows.iter().map(|row| cell(row, column).to_owned()).collect()).collect()
}

/// The cells at `column` of the rows that have `value` at `index`.
fn cells_where(rows: &[Row], index: usize, value: &str, column: usize) -> Vec<String> {
    rows.iter().filter(|row| cell(row, index) == value).map(|row| cell(row, column).to_owned()).collect()
}

fn postgres(session: &Session, table: &TableName) -> Result<Catalog> {
    let sql = "SELECT c.relkind, i.indexrelid, CAST(i.indisprimary AS int), a.attname FROM pg_catalog.pg_class c \
        LEFT JOIN pg_catalog.pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL \
        LEFT JOIN generate_series(0, 31) n ON n < i.indnkeyatts \
        LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[n] \
        WHERE c.oid = to_regclass(CAST(? AS text)) ORDER BY i.indexrelid, n";
    let rows = session.rows(&Sql::new(sql).bind(table.sql(Dialect::Postgres)))?;
    let is_stored = rows.iter().any(|row| ["r", "p", "m"].contains(&cell(row, 0)));
    Ok(Catalog {
        key: cells_where(&rows, 2, "1", 3),
        indexes: is_stored.then(|| grouped(&rows, 1, 3)),
        ..Catalog::default()
    })
}

fn mysql(session: &Session, table: &TableName) -> Result<Catalog> {
    let name = table.sql(Dialect::MySql);
    let indexes = session.rows(&Sql::new(format!("SHOW INDEX FROM {name}")))?;
    let views = "SELECT 1 FROM information_schema.VIEWS \
        WHERE TABLE_SCHEMA = COALESCE(NULLIF(?, ''), DATABASE()) AND TABLE_NAME = ?";
    let views = Sql::new(views).bind(table.schema().unwrap_or_default()).bind(table.table());
    let is_view = indexes.is_empty() && !session.rows(&views)?.is_empty();
    let columns = session.rows(&Sql::new(format!("SHOW COLUMNS FROM {name}")))?;
    let resumable = columns.iter().filter_map(|row| Some((cell(row, 0).to_owned(), resume_marker(cell(row, 1))?)));
    Ok(Catalog {
        key: cells_where(&indexes, 2, "PRIMARY", 4),
        indexes: (!is_view).then(|| grouped(&indexes, 2, 4)),
        resumable: resumable.collect(),
    })
}

/// The marker for a type that compares just as it sorts. An enum does not, nor a float through its text, nor a string
/// longer than a sort looks at.
fn resume_marker(column_type: &str) -> Option<String> {
    let mut words = column_type.split(['(', ')', ' ']);
    let (name, size) = (words.next()?, words.next().unwrap_or_default());
    let is_short = size.parse().is_ok_and(|size: usize| size <= 255);
    Some(match name {
        "bigint" if column_type.contains("unsigned") => "CAST(? AS UNSIGNED)".to_owned(),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => "CAST(? AS SIGNED)".to_owned(),
        "decimal" => format!("CAST(? AS DECIMAL({size}))"),
        "date" | "datetime" | "timestamp" | "uuid" => "?".to_owned(),
        "char" | "varchar" if is_short => "?".to_owned(),
        "binary" | "varbinary" if is_short => "UNHEX(?)".to_owned(),
        _ => return None,
    })
}

fn sqlite(session: &Session, table: &TableName) -> Result<Catalog> {
    let ask = |sql: &str| session.rows(&Sql::new(sql).bind(table.table()));
    let key = ask("SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk")?;
    let indexes =
        ask("SELECT l.name AS list, c.name AS member FROM pragma_index_list(?) l, pragma_index_info(l.name) c \
        WHERE NOT l.partial ORDER BY l.name, c.seqno")?;
    let is_view = !ask("SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ? COLLATE NOCASE")?.is_empty();
    Ok(Catalog { key: key.concat(), indexes: (!is_view).then(|| grouped(&indexes, 0, 1)), ..Catalog::default() })
}

/// Cells are numbered from 0 in ODBC's results: 1 is the schema in both; a key has its column at 3 and its place at 4,
/// and an index its name at 5 and its column at 8.
fn standard(session: &Session, table: &TableName) -> Result<Catalog> {
    let mut key = session.statement()?.primary_keys(table.schema(), table.table())?;
    let indexes = session.statement()?.indexes(table.schema(), table.table())?;
    // Without a schema, a driver lists the tables of this name in every schema.
    if grouped(&key, 1, 1).len() > 1 || grouped(&indexes, 1, 1).len() > 1 {
        return Ok(Catalog::default());
    }
    key.sort_by_key(|row| cell(row, 4).parse::<u16>().ok());
    Ok(Catalog {
        key: key.iter().map(|row| cell(row, 3).to_owned()).collect(),
        indexes: Some(grouped(&indexes, 5, 8)),
        ..Catalog::default()
    })
}

/// The columns of `SELECT list FROM from` in SQLite, whose driver guesses types and cuts names at a dot.
///
/// A column without a declared type is given that of its values, which takes a scan.
pub(crate) fn sqlite_columns(
    session: &Session,
    list: &str,
    from: &str,
    table: Option<&TableName>,
) -> Result<Vec<Described>> {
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
