//! From the type that a driver describes to the way that a column is read.

use super::Dialect;
use crate::column::{Column, Kind};
use crate::driver::{Described, Wire};

// The type codes of ODBC, then those that drivers add.
const UNKNOWN: i16 = 0;
const CHAR: i16 = 1;
const NUMERIC: i16 = 2;
const DECIMAL: i16 = 3;
const INTEGER: i16 = 4;
const SMALLINT: i16 = 5;
const FLOAT: i16 = 6;
const REAL: i16 = 7;
const DOUBLE: i16 = 8;
const VARCHAR: i16 = 12;
const BOOLEAN: i16 = 16;
const DATE: i16 = 91;
const TIME: i16 = 92;
const TIMESTAMP: i16 = 93;
const LONGVARCHAR: i16 = -1;
const BINARY: i16 = -2;
const VARBINARY: i16 = -3;
const LONGVARBINARY: i16 = -4;
const BIGINT: i16 = -5;
const TINYINT: i16 = -6;
const BIT: i16 = -7;
const WCHAR: i16 = -8;
const WVARCHAR: i16 = -9;
const GUID: i16 = -11;
const DB2_BLOB: i16 = -98;
const DB2_DECFLOAT: i16 = -360;
const SQL_SERVER_UDT: i16 = -151;
const SQL_SERVER_TIME: i16 = -154;
const SQL_SERVER_DATETIMEOFFSET: i16 = -155;

/// A column that may be longer than this many characters or bytes counts as having no limit.
const LONGEST_BOUND: usize = 4000;

/// Room for the text of any number or time of a fixed size.
const SHORT: Option<usize> = Some(46);

/// The most bytes of MySQL's `VECTOR`, and of SQL Server's `varchar` with a limit.
const LONGEST_VECTOR: usize = 65_532;
const LONGEST_VARCHAR: usize = 8000;

pub(crate) const POSTGRES_TEXT: &str = "CAST({} AS text)";

// SQLite's own text of a real has only 15 digits, and its driver cuts text at a NUL.
const SQLITE_REAL: &str = "CASE typeof({}) WHEN 'real' THEN printf('%!.20e', {}) ELSE {} END";
const SQLITE_INTEGER: &str = "CASE typeof({}) WHEN 'real' THEN printf('%!.17g', {}) ELSE {} END";
const SQLITE_TEXT: &str = "CASE \
    WHEN typeof({}) = 'real' AND CAST(CAST({} AS TEXT) AS REAL) <> {} THEN printf('%!.17g', {}) \
    WHEN typeof({}) = 'blob' OR instr({}, char(0)) OR unicode({}) = 1 THEN char(1) || json_quote('' || {}) \
    ELSE {} END";

const LOCAL: Kind = Kind::Timestamp { zoned: false };
const ZONED: Kind = Kind::Timestamp { zoned: true };

impl Dialect {
    pub(crate) fn column(self, described: &Described) -> Column {
        let mut column = standard(described, self.quote(&described.name));
        match self {
            Self::Postgres => postgres(described, &mut column),
            Self::Sqlite => sqlite(described, &mut column),
            Self::MySql => mysql(described, &mut column),
            Self::SqlServer => sql_server(described, &mut column),
            Self::Oracle => oracle(described, &mut column),
            Self::Db2 if matches!(column.kind, Kind::Timestamp { .. }) => {
                column.marker = "CAST(CAST(? AS VARCHAR(32)) AS TIMESTAMP(9))".to_owned();
            }
            Self::Hana => hana(described, &mut column),
            Self::Db2 | Self::Other(_) => {}
        }
        column
    }
}

impl Column {
    /// Reads a column of SQLite as text, whatever type it claims.
    pub(crate) fn make_sqlite_text(&mut self) {
        (self.kind, self.template, self.wire) = (Kind::Text, SQLITE_TEXT.to_owned(), Wire::Escaped);
    }

    /// Reads a `rowversion` as the number that its eight bytes spell.
    pub(crate) fn make_rowversion_number(&mut self) {
        (self.kind, self.wire, self.width) = (Kind::Int64, Wire::Text, SHORT);
        self.template = "CAST({} AS bigint)".to_owned();
        self.marker = "CAST(CAST(CAST(? AS VARCHAR(40)) AS bigint) AS binary(8))".to_owned();
    }
}

/// Numbers travel as text, which every driver can make exactly: some have no 64-bit integers.
fn standard(described: &Described, sql: String) -> Column {
    let Described { size, scale, unsigned, .. } = *described;
    let bounded = |bytes_each: usize| (1..=LONGEST_BOUND).contains(&size).then(|| size * bytes_each);
    let (kind, wire, width) = match described.sql_type {
        BIT | BOOLEAN => (Kind::Boolean, Wire::Text, SHORT),
        TINYINT if !unsigned => (Kind::Int8, Wire::Text, SHORT),
        TINYINT => (Kind::Int16, Wire::Text, SHORT),
        SMALLINT if !unsigned => (Kind::Int16, Wire::Text, SHORT),
        SMALLINT => (Kind::Int32, Wire::Text, SHORT),
        // Virtuoso's driver has no code for it.
        INTEGER if described.type_name == "bigint" => (Kind::Int64, Wire::Text, SHORT),
        INTEGER if !unsigned => (Kind::Int32, Wire::Text, SHORT),
        BIGINT if unsigned => (Kind::Decimal(20, 0), Wire::Text, SHORT),
        INTEGER | BIGINT => (Kind::Int64, Wire::Text, SHORT),
        NUMERIC | DECIMAL => match Kind::decimal(size, scale) {
            Kind::Digits => (Kind::Digits, Wire::Text, None),
            kind => (kind, Wire::Text, SHORT),
        },
        DB2_DECFLOAT => (Kind::Digits, Wire::Text, None),
        REAL => (Kind::Float32, Wire::Double, SHORT),
        FLOAT | DOUBLE => (Kind::Float64, Wire::Double, SHORT),
        DATE => (Kind::Date, Wire::Timestamp, SHORT),
        TIMESTAMP => (LOCAL, Wire::Timestamp, SHORT),
        BINARY | VARBINARY => (Kind::Binary, Wire::Bytes, bounded(1)),
        LONGVARBINARY | DB2_BLOB | SQL_SERVER_UDT => (Kind::Binary, Wire::Bytes, None),
        TIME | SQL_SERVER_TIME | GUID => (Kind::Text, Wire::Text, SHORT),
        CHAR | VARCHAR | WCHAR | WVARCHAR => (Kind::Text, Wire::Wide, bounded(4)),
        _ => (Kind::Text, Wire::Wide, None),
    };
    let bound = match kind {
        Kind::Date => "DATE".to_owned(),
        Kind::Timestamp { .. } => "TIMESTAMP".to_owned(),
        Kind::Decimal(precision, _) => format!("DECIMAL({precision}, 0)"),
        Kind::Digits => "DECIMAL(31, 0)".to_owned(),
        _ => "BIGINT".to_owned(),
    };
    Column {
        name: described.name.clone(),
        sql,
        template: "{}".to_owned(),
        marker: format!("CAST(CAST(? AS VARCHAR(40)) AS {bound})"),
        kind,
        wire,
        width,
        fraction: u8::try_from(scale).unwrap_or(9).min(9),
        nullable: described.nullable,
        as_written: false,
        is_rowversion: false,
    }
}

/// The server sends text in any case. Calling it text keeps the driver from parsing it, which is slow and loses
/// offsets, infinities and digits.
fn postgres(described: &Described, column: &mut Column) {
    // The driver describes a `varchar` without a limit as one of 255.
    let bounded = described.sql_type == VARCHAR && described.size != 255;
    let (kind, template, bound) = match described.type_name.as_str() {
        "bool" => (Kind::Boolean, POSTGRES_TEXT, ""),
        "int2" | "smallserial" => (Kind::Int16, "{}", "bigint"),
        "int4" | "serial" => (Kind::Int32, "{}", "bigint"),
        "int8" | "bigserial" => (Kind::Int64, "{}", "bigint"),
        "oid" => (Kind::Int64, "CAST({} AS bigint)", "bigint"),
        "float4" => (Kind::Float32, POSTGRES_TEXT, ""),
        "float8" => (Kind::Float64, POSTGRES_TEXT, ""),
        "numeric" if described.sql_type == VARCHAR => (Kind::Digits, POSTGRES_TEXT, "numeric"),
        "numeric" => (column.kind, POSTGRES_TEXT, "numeric"),
        "money" => (Kind::Decimal(23, 4), "CAST(CAST({} AS numeric) AS text)", ""),
        "date" => (Kind::Date, POSTGRES_TEXT, "date"),
        "timestamptz" | "timestamp with time zone" => (ZONED, POSTGRES_TEXT, "timestamptz"),
        "timestamp" | "timestamp without time zone" => (LOCAL, POSTGRES_TEXT, "timestamp"),
        "bytea" => (Kind::Binary, "encode({}, 'hex')", ""),
        // The cast would drop the padding.
        "char" | "bpchar" => (Kind::Text, "{}", ""),
        _ if column.kind.is_integer() => (column.kind, "{}", "bigint"),
        _ => (Kind::Text, POSTGRES_TEXT, ""),
    };
    column.width = match kind {
        Kind::Text if described.sql_type == CHAR || (bounded && described.type_name == "varchar") => column.width,
        Kind::Text | Kind::Digits | Kind::Binary => None,
        _ => SHORT,
    };
    column.wire = if kind == Kind::Binary { Wire::Hex } else { Wire::Text };
    (column.kind, column.template, column.fraction) = (kind, template.to_owned(), 6);
    column.marker = format!("CAST(? AS {bound})");
}

fn mysql(described: &Described, column: &mut Column) {
    match column.kind {
        _ if described.type_name == "bit" => {
            // The size is in bits from one driver and in bytes from the other.
            column.kind = if described.sql_type == BIT { Kind::Boolean } else { Kind::Decimal(20, 0) };
            (column.template, column.wire, column.width) = ("{} + 0".to_owned(), Wire::Text, SHORT);
        }
        // MariaDB's driver knows neither `VECTOR` nor MySQL's `JSON`, and a vector makes the rest of its row NULL.
        // MySQL's driver gives a vector's size in dimensions.
        _ if described.type_name == "vector" || (described.sql_type == UNKNOWN && described.size <= LONGEST_VECTOR) => {
            (column.kind, column.wire, column.width) = (Kind::Binary, Wire::Bytes, None);
            column.template = "CAST({} AS BINARY)".to_owned();
        }
        // The driver makes a zero date NULL without a word, and a time of more than 24 hours an error.
        _ if matches!(described.sql_type, DATE | TIME | TIMESTAMP) => {
            (column.template, column.wire) = ("CAST({} AS CHAR)".to_owned(), Wire::Text);
            if described.type_name == "timestamp" {
                column.kind = ZONED;
            }
        }
        Kind::Float32 => column.template = "{} + 0e0".to_owned(),
        Kind::Text => column.wire = Wire::Text,
        _ => {}
    }
    column.fraction = 6;
    column.marker = match column.kind {
        Kind::Date => "CAST(? AS DATE)",
        Kind::Timestamp { .. } => "CAST(? AS DATETIME(6))",
        kind if kind.is_integer() => "CAST(? AS SIGNED)",
        _ => "CAST(? AS DECIMAL(65, 0))",
    }
    .to_owned();
}

/// Any column may hold any value, so the declared type is a claim that each value is checked against.
fn sqlite(described: &Described, column: &mut Column) {
    let declared = described.type_name.as_str();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    let sizes: Vec<i16> = declared.split(['(', ',', ')']).skip(1).filter_map(|size| size.trim().parse().ok()).collect();
    column.kind = match () {
        () if declared.is_empty() => Kind::Untyped,
        () if has(&["bool"]) => Kind::Boolean,
        () if has(&["int"]) && !has(&["point", "interval"]) => Kind::Int64,
        () if has(&["char", "clob", "text"]) => Kind::Text,
        () if has(&["blob", "binary"]) => Kind::Binary,
        () if has(&["real", "floa", "doub"]) => Kind::Float64,
        () if has(&["timestamptz", "with time zone"]) => ZONED,
        () if has(&["datetime", "timestamp"]) => LOCAL,
        () if has(&["date"]) => Kind::Date,
        () if has(&["dec", "num"]) => match sizes[..] {
            [precision] => Kind::decimal(precision.unsigned_abs().into(), 0),
            [precision, scale] => Kind::decimal(precision.unsigned_abs().into(), scale),
            _ => Kind::Digits,
        },
        () => Kind::Text,
    };
    let (template, wire) = match column.kind {
        Kind::Binary => ("CASE WHEN {} IS NOT NULL THEN hex({}) END", Wire::Hex),
        Kind::Float64 => (SQLITE_REAL, Wire::Text),
        Kind::Int64 => (SQLITE_INTEGER, Wire::Text),
        Kind::Boolean | Kind::Date | Kind::Timestamp { .. } => ("{}", Wire::Text),
        _ => (SQLITE_TEXT, Wire::Escaped),
    };
    (column.template, column.wire, column.width) = (template.to_owned(), wire, None);
    (column.marker, column.fraction) = ("?".to_owned(), 9);
}

fn sql_server(described: &Described, column: &mut Column) {
    if described.sql_type == SQL_SERVER_DATETIMEOFFSET {
        (column.kind, column.wire, column.width) = (ZONED, Wire::Timestamp, SHORT);
        column.template = "CAST(SWITCHOFFSET({}, '+00:00') AS datetime2(7))".to_owned();
        column.marker = "CAST(? AS datetimeoffset(7))".to_owned();
    } else if column.kind == LOCAL {
        // Fabric's warehouse stops at six digits.
        column.marker = format!("CAST(? AS datetime2({}))", column.fraction.clamp(6, 7));
    } else if matches!(described.sql_type, VARCHAR | LONGVARCHAR) && !(1..=LONGEST_VARCHAR).contains(&described.size) {
        // It comes in parts, and Microsoft's driver loses characters between them when it converts from UTF-8.
        column.template = "CAST({} AS nvarchar(max))".to_owned();
    }
    column.is_rowversion = column.kind == Kind::Binary && matches!(&*described.type_name, "timestamp" | "rowversion");
}

fn oracle(described: &Described, column: &mut Column) {
    const TIMESTAMP: &str = "TO_TIMESTAMP(?, 'YYYY-MM-DD HH24:MI:SS.FF')";
    let name = described.type_name.as_str();
    if name == "date" {
        // It has a time of day. Comparing it with a timestamp would convert the column and lose its index.
        (column.kind, column.fraction) = (LOCAL, 0);
        column.marker = "TO_DATE(?, 'YYYY-MM-DD HH24:MI:SS')".to_owned();
    } else if name.starts_with("timestamp") || column.kind == LOCAL {
        (column.kind, column.wire, column.width) = (LOCAL, Wire::Timestamp, SHORT);
        (column.marker, column.fraction) = (TIMESTAMP.to_owned(), column.fraction.max(1));
        if name.contains("time zone") {
            (column.kind, column.template) = (ZONED, "SYS_EXTRACT_UTC({})".to_owned());
            column.marker = format!("FROM_TZ({TIMESTAMP}, '+00:00')");
        }
    } else {
        // A bare NUMBER, and FLOAT which is a kind of it, are described as doubles.
        if column.kind == Kind::Float64 && !name.starts_with("binary") {
            (column.kind, column.wire, column.width) = (Kind::Digits, Wire::Text, Some(180));
        }
        column.marker = "TO_NUMBER(?)".to_owned();
    }
}

/// A bare DECIMAL and SMALLDECIMAL are floating, and are described with their most digits and no real scale.
fn hana(described: &Described, column: &mut Column) {
    if described.type_name == "smalldecimal"
        || (described.type_name == "decimal" && column.kind == Kind::Decimal(34, 0))
    {
        (column.kind, column.width) = (Kind::Digits, None);
    }
}
