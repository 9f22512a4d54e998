//! What a plan tells the engine about its table: the keys that make rows unique, and the highest watermark.

use highwater::config::PluginConfig;
use highwater::source::{Plan, PlanRequest, Tracking};
use highwater::watermark::Window;
use highwater::{Context, registry};

use super::database::{Database, Product};

test_on!(all:
    unique_keys_are_those_that_no_two_rows_can_share,
    a_view_or_query_has_no_unique_keys,
    the_highest_watermark_is_found_also_below_the_window,
);

/// A connection string that works from any folder.
fn connection(db: &Database) -> String {
    db.connection().replace("source.db", db.path("source.db").to_str().unwrap())
}

/// Plans to read the `table` or `query` that `subject` names.
fn plan(connection: &str, subject: (&str, &str), request: &PlanRequest) -> Plan {
    let config = PluginConfig::new("odbc").with("connection", connection).with(subject.0, subject.1);
    let source = registry::source(&config).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(source.plan(&Context::default(), request)).unwrap()
}

/// Each key as its columns with commas between them, sorted.
pub fn unique_keys(connection: &str, subject: (&str, &str)) -> Vec<String> {
    let mut keys: Vec<_> =
        plan(connection, subject, &PlanRequest::default()).unique_keys.iter().map(|key| key.join(",")).collect();
    keys.sort();
    keys
}

fn unique_keys_are_those_that_no_two_rows_can_share(db: &Database) {
    db.sql(
        "CREATE TABLE t (a int NOT NULL, b int NOT NULL, code varchar(9) NOT NULL UNIQUE, optional int UNIQUE,
            x int NOT NULL, y int NOT NULL, name varchar(9) NOT NULL, PRIMARY KEY (b, a));
        CREATE UNIQUE INDEX pair ON t (y, x);
        CREATE UNIQUE INDEX partly_null ON t (x, optional);
        CREATE INDEX plain ON t (y)",
    );
    let partial =
        "CREATE UNIQUE INDEX some_rows ON t (x) WHERE y > 0; CREATE UNIQUE INDEX computed ON t (a, lower(name))";
    db.sql(db.pick(partial, "CREATE UNIQUE INDEX prefix ON t (name(3))", partial));

    assert_eq!(unique_keys(&connection(db), ("table", "t")), ["b,a", "code", "y,x"]);
}

fn a_view_or_query_has_no_unique_keys(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY); CREATE VIEW v AS SELECT * FROM t; CREATE TABLE heap (id int)");

    assert_eq!(unique_keys(&connection(db), ("table", "t")), ["id"]);
    for subject in [("table", "v"), ("table", "heap"), ("query", "SELECT * FROM t")] {
        assert_eq!(unique_keys(&connection(db), subject), [""; 0], "{subject:?}");
    }
}

#[test]
fn a_postgres_key_covers_partitions_but_not_tables_that_inherit() {
    let db = Database::new(Product::Postgres);
    db.sql(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
        CREATE TABLE whole (id int, note text, PRIMARY KEY (id) INCLUDE (note)) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF whole DEFAULT",
    );

    assert_eq!(unique_keys(&connection(&db), ("table", "parent")), [""; 0]);
    assert_eq!(unique_keys(&connection(&db), ("table", "whole")), ["id"]);
}

fn the_highest_watermark_is_found_also_below_the_window(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c integer)");
    let highest_and_ceiling = |subject, column: &str, after| {
        let mut window = Window::default();
        (window.column, window.after) = (Some(column.to_owned()), after);
        let mut request = PlanRequest::default();
        (request.tracking, request.window) = (Tracking::Watermark, Some(window));
        let plan = plan(&connection(db), subject, &request);
        (plan.highest, plan.ceiling.unwrap())
    };
    assert_eq!(highest_and_ceiling(("table", "t"), "id", Some(5)), (None, 5));
    db.insert("(1, 7), (7, 1), (2, NULL)");

    for (subject, column) in [(("table", "t"), "id"), (("table", "t"), "c"), (("query", "SELECT * FROM t"), "c")] {
        for (after, ceiling) in [(None, 7), (Some(6), 7), (Some(7), 7), (Some(8), 8), (Some(900), 900)] {
            assert_eq!(highest_and_ceiling(subject, column, after), (Some(7), ceiling), "{column} after {after:?}");
        }
    }
}
