//! From `init` alone, a whole database stays equal to its copy through days of traffic, deletes and DDL.
//!
//! The comparison owes nothing to highwater: the database's own client prints the source, and deltalake reads the copy.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::database::{Database, Product};

const DAYS: u32 = 4;
const DAY_OF_TRUNCATES: u32 = 3;

const COMPARE: &str = "
    import json, datetime, decimal, collections, deltalake, pyarrow.types as t

    def reader(kind):
        if t.is_timestamp(kind): return datetime.datetime.fromisoformat
        if t.is_date(kind): return datetime.date.fromisoformat
        if t.is_boolean(kind): return lambda text: text in ('true', '1')
        if t.is_integer(kind) or t.is_decimal(kind): return decimal.Decimal
        return float if t.is_floating(kind) else str

    source = json.load(open('_source.json'))
    for name, table in source.items():
        copy = deltalake.DeltaTable('lake/' + name).to_pyarrow_table(columns=table['columns'])
        readers = [reader(field.type) for field in copy.schema]
        typed = lambda row: tuple(None if text is None else read(text) for read, text in zip(readers, row))
        wanted = collections.Counter(map(typed, table['rows']))
        found = collections.Counter(tuple(row.values()) for row in copy.to_pylist())
        assert wanted == found, f'{name} lacks {wanted - found} and has {found - wanted}'
    print(len(source))
";

/// How an application stamps the rows of a table.
#[derive(Clone, Copy)]
enum Stamps {
    /// One column is set by every insert and update.
    Always(&'static str),
    /// `updated_at` is NULL until an update.
    AfterUpdate,
    /// The same, with no `created_at` beside it.
    AfterUpdateAlone,
    /// A column that looks the part, and does not move with an update.
    Fixed(&'static str),
    None,
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Primary,
    Composite,
    Unique,
    None,
}

const TABLES: [(&str, Key, Stamps); 31] = [
    ("orders", Key::Primary, Stamps::Always("updated_at")),
    ("customers", Key::Primary, Stamps::AfterUpdate),
    ("order_lines", Key::Composite, Stamps::Always("modified_at")),
    ("payments", Key::Primary, Stamps::Fixed("created_at")),
    ("users", Key::Primary, Stamps::Fixed("password_changed_at")),
    ("products", Key::Unique, Stamps::Always("LastModifiedDate")),
    ("audit_log", Key::None, Stamps::Fixed("created_at")),
    ("countries", Key::Primary, Stamps::None),
    ("sessions", Key::Primary, Stamps::Always("updated_at")),
    ("notes", Key::Primary, Stamps::AfterUpdateAlone),
    ("Order Status", Key::Primary, Stamps::None),
    ("imports", Key::None, Stamps::Always("updated_at")),
    // The smaller schema ends here.
    ("addresses", Key::Primary, Stamps::AfterUpdate),
    ("carts", Key::Primary, Stamps::Always("updatedAt")),
    ("cart_items", Key::Composite, Stamps::AfterUpdate),
    ("categories", Key::Primary, Stamps::Always("last_update")),
    ("coupons", Key::Unique, Stamps::None),
    ("employees", Key::Primary, Stamps::Fixed("hire_date")),
    ("exchange_rates", Key::Composite, Stamps::Fixed("exchange_date")),
    ("inventory", Key::Composite, Stamps::Always("write_date")),
    ("invoices", Key::Primary, Stamps::Always("date_modified")),
    ("invoice_lines", Key::Composite, Stamps::None),
    ("page_views", Key::None, Stamps::Fixed("viewed_at")),
    ("product_tags", Key::None, Stamps::None),
    ("refunds", Key::Primary, Stamps::Fixed("status_updated_at")),
    ("reviews", Key::Unique, Stamps::AfterUpdate),
    ("shipments", Key::Primary, Stamps::Fixed("shipped_at")),
    ("suppliers", Key::Primary, Stamps::Always("changed_on")),
    ("tickets", Key::Primary, Stamps::AfterUpdateAlone),
    ("user", Key::Primary, Stamps::Always("updated_at")),
    ("warehouses", Key::Primary, Stamps::Fixed("inserted_at")),
];

struct Shop {
    db: Database,
    tables: Vec<(&'static str, Key, Stamps)>,
    random: fastrand::Rng,
    last_id: u32,
}

impl Shop {
    fn create(&self, (name, key, stamps): (&str, Key, Stamps)) -> String {
        let time = self.db.pick(if name.len() % 2 == 0 { "timestamptz" } else { "timestamp" }, "datetime(6)", "");
        let stamps = match stamps {
            Stamps::Always(column) | Stamps::Fixed(column) => format!(", \"{column}\" {time} NOT NULL"),
            Stamps::AfterUpdate => format!(", created_at {time} NOT NULL, updated_at {time} NULL"),
            Stamps::AfterUpdateAlone => format!(", updated_at {time} NULL"),
            Stamps::None => String::new(),
        };
        let constraint = match key {
            Key::Primary => ", PRIMARY KEY (id)",
            Key::Composite => ", PRIMARY KEY (code, id)",
            Key::Unique => ", UNIQUE (code)",
            Key::None => "",
        };
        format!(
            "CREATE TABLE \"{name}\" (id integer NOT NULL, code varchar(20) NOT NULL, quantity integer, \
             price decimal(8,2), note varchar(40), due date{stamps}{constraint});"
        )
    }

    fn insert(&mut self, (name, _, stamps): (&str, Key, Stamps), count: u32, now: &str) -> String {
        let (column, stamp) = match stamps {
            Stamps::Always(column) | Stamps::Fixed(column) => (format!(", \"{column}\""), format!(", '{now}'")),
            Stamps::AfterUpdate => (", created_at".to_owned(), format!(", '{now}'")),
            Stamps::AfterUpdateAlone | Stamps::None => Default::default(),
        };
        let mut rows = Vec::new();
        for _ in 0..count {
            self.last_id += 1;
            let (id, note) = (self.last_id, ["NULL", "''", "'Größe'", "'a, \"b\"'"][self.random.usize(..4)]);
            rows.push(format!("({id}, 'c{id}', {}, {}.25, {note}, '2021-03-04'{stamp})", id % 7, id % 90));
        }
        format!("INSERT INTO \"{name}\" (id, code, quantity, price, note, due{column}) VALUES {};", rows.join(", "))
    }

    fn update(&mut self, (name, _, stamps): (&str, Key, Stamps), set: &str, now: &str) -> String {
        let stamp = match stamps {
            Stamps::Always(column) => format!(", \"{column}\" = '{now}'"),
            Stamps::AfterUpdate | Stamps::AfterUpdateAlone => format!(", updated_at = '{now}'"),
            Stamps::Fixed(_) | Stamps::None => String::new(),
        };
        format!("UPDATE \"{name}\" SET {set}{stamp} WHERE id % 5 = {};", self.random.u32(..5))
    }

    /// Inserts, updates and deletes in every table. The first of them commit after the last run, with a time before it.
    fn traffic(&mut self, day: u32) {
        let (late, now) = (format!("2021-01-0{day} 11:55:00"), format!("2021-01-0{} 12:00:00", day + 1));
        let mut sql = String::new();
        for table in self.tables.clone() {
            sql += &self.insert(table, 2, &late);
            sql += &self.update(table, &format!("note = 'day {day}', quantity = quantity + 1"), &now);
            sql += &self.update(table, "id = id + 100000, code = code || 'x'", &now);
            sql += &format!("DELETE FROM \"{}\" WHERE id % 6 = {};", table.0, self.random.u32(..6));
            sql += &self.insert(table, 8, &now);
        }
        self.db.sql(&format!("{sql} SELECT 1"));
    }

    /// Changes some tables of every kind.
    fn migrate(&mut self, day: u32) {
        let (mut sql, now) = (String::new(), format!("2021-01-0{} 12:00:00", day + 1));
        let retype = self.db.pick("ALTER COLUMN {} TYPE", "MODIFY {}", "");
        let changed = self.tables[..8].to_vec();
        for table in changed {
            let name = table.0;
            match day {
                1 => sql += &format!("ALTER TABLE {name} ADD COLUMN region varchar(5) DEFAULT 'EU';"),
                2 => {
                    for (column, wider) in [("quantity", "bigint"), ("price", "decimal(14,4)")] {
                        sql += &format!("ALTER TABLE {name} {} {wider};", retype.replace("{}", column));
                    }
                    sql += &self.update(table, "quantity = 5000000000, price = 1234567890.1234", &now);
                }
                3 => sql += &format!("ALTER TABLE {name} RENAME COLUMN region TO area;"),
                _ => sql += &format!("ALTER TABLE {name} DROP COLUMN due;"),
            }
        }
        if day == 2 {
            let new = ("returns", Key::Primary, Stamps::Always("updated_at"));
            sql += &(self.create(new) + &self.insert(new, 5, &now));
            self.tables.push(new);
        }
        if day == DAY_OF_TRUNCATES {
            sql += "TRUNCATE TABLE sessions; TRUNCATE TABLE imports; TRUNCATE TABLE notes;";
        }
        self.db.sql(&format!("{sql} SELECT 1"));
    }

    /// Every table and view with its columns and rows, as the database prints them.
    fn dump(&self) -> BTreeMap<String, Value> {
        let db = &self.db;
        let schema = db.pick("public", &db.name, "");
        let listed = db.sql(&format!(
            "SELECT table_name || '/' || column_name FROM information_schema.columns \
             WHERE table_schema = '{schema}' AND table_name NOT LIKE '%partition' ORDER BY table_name, ordinal_position"
        ));
        let mut tables: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (table, column) in listed.lines().filter_map(|line| line.split_once('/')) {
            tables.entry(table).or_default().push(column);
        }
        let select = |(table, columns): (&&str, &Vec<&str>)| {
            let texts = columns.iter().map(|column| format!("CAST(\"{column}\" AS {})", db.pick("text", "char", "")));
            let array = db.pick("json_build_array", "JSON_ARRAY", "");
            format!("SELECT {array}('{table}', {}) FROM \"{table}\"", texts.collect::<Vec<_>>().join(", "))
        };
        let printed = db.sql(&tables.iter().map(select).collect::<Vec<_>>().join(";"));
        let rows: Vec<Vec<Value>> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let entry = |(table, columns): (&str, Vec<&str>)| {
            let rows: Vec<_> = rows.iter().filter(|row| row[0] == table).map(|row| &row[1..]).collect();
            (format!("{schema}/{table}"), json!({"columns": columns, "rows": rows}))
        };
        tables.into_iter().map(entry).collect()
    }

    #[track_caller]
    fn run_and_compare(&self, views: usize) {
        self.db.run().ok();
        self.db.write("_source.json", json!(self.dump()).to_string());
        assert_eq!(self.db.python(COMPARE), (self.tables.len() + views).to_string());
    }
}

fn stays_equal(product: Product, tables: usize) -> Database {
    let (db, random) = (Database::new(product), fastrand::Rng::with_seed(18));
    let mut shop = Shop { db: db.clone(), tables: TABLES[..tables].to_vec(), random, last_id: 0 };
    let mut sql = String::new();
    for table in shop.tables.clone() {
        let mut create = shop.create(table);
        if table.0 == "invoices" {
            create = create.replace(';', " PARTITION BY RANGE (id);")
                + "CREATE TABLE low_partition PARTITION OF invoices FOR VALUES FROM (0) TO (1000); \
                   CREATE TABLE high_partition PARTITION OF invoices DEFAULT;";
        }
        sql += &(create + &shop.insert(table, 30, "2021-01-01 12:00:00"));
    }
    // A session's change shows in the view, and moves no order's `updated_at`.
    db.sql(&format!(
        "{sql} CREATE VIEW report AS SELECT o.id, o.updated_at, (SELECT count(*) FROM sessions) AS visits FROM orders o"
    ));

    db.cli(&["init", &db.connection(), "--tables", "*", "--tables", "!tmp_*", "-o", "pipeline.yaml"]).ok();

    shop.run_and_compare(1);
    for day in 1..=DAYS {
        shop.traffic(day);
        shop.migrate(day);
        // Of the emptied tables only this one has a watermark, which would not bring back rows that were merely hidden.
        if day == DAY_OF_TRUNCATES {
            let refused = db.run().fails(1, &["sessions", "the source has no rows", "--allow-deletes"]);
            assert_eq!(refused.reports.iter().filter(|report| report["status"] == "failed").count(), 1);
            db.run_with(&["--select", "sessions", "--allow-deletes"]).ok();
        }
        shop.run_and_compare(1);
    }
    db
}

/// The tables that were loaded by a watermark, which a copy in full would not show.
fn incremental_tables(db: &Database) -> Vec<String> {
    let reports = db.run().ok().reports;
    let marked = reports.iter().filter(|report| report["watermark"]["new"].is_string());
    let mut names: Vec<_> =
        marked.map(|it| it["pipeline"].as_str().unwrap().rsplit('.').next().unwrap().into()).collect();
    names.sort();
    names
}

#[test]
fn a_schema_of_thirty_tables_on_postgres_stays_equal() {
    let db = stays_equal(Product::Postgres, TABLES.len());

    let expected = "addresses cart_items carts categories customers inventory invoices order_lines orders products \
        reviews sessions suppliers user";
    assert_eq!(incremental_tables(&db).join(" "), expected);
}

#[test]
fn a_smaller_schema_on_mariadb_stays_equal() {
    let db = stays_equal(Product::MariaDb, 12);

    assert_eq!(incremental_tables(&db), ["customers", "order_lines", "orders", "products", "sessions"]);
}

#[test]
fn one_table_gets_the_same_care_and_a_pattern_must_match() {
    let db = Database::new(Product::MariaDb);
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, createdAt datetime NOT NULL, updatedAt datetime); \
         INSERT INTO t VALUES (1, '2021-01-01', NULL), (2, '2021-01-01', NULL); \
         CREATE TABLE zeros (id int PRIMARY KEY, updated_at datetime NOT NULL); INSERT INTO zeros VALUES (1, 0)",
    );
    let init = |arguments: &[&str]| db.cli(&[&["init", &db.connection(), "--target", "lake"], arguments].concat());

    init(&["--tables", "t", "--tables", "tt*"]).fails(2, &["`tt*` matches no table"]);
    init(&["--table", "zeros", "-o", "-"]).ok().prints(&["mode: full", "Some rows have no time in updated_at"]);
    init(&["--table", "t", "-o", "pipeline.yaml"]).ok();
    db.run().ok();
    db.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, '2021-01-02', NULL)");
    db.run().ok();

    assert!(db.read("pipeline.yaml").contains("coalesce(`updatedAt`, `createdAt`)"));
    assert_eq!(db.ids(), [2, 3]);
}

#[test]
fn columns_and_keys_that_only_look_the_part_lose_no_row() {
    let db = Database::new(Product::Sqlite);
    db.sql(
        "CREATE TABLE posts (id integer PRIMARY KEY, v int, edited_at datetime, created_at datetime NOT NULL, updated_at datetime); \
         CREATE TABLE rivals (id integer PRIMARY KEY, v int, modified_at datetime NOT NULL, updated_at datetime); \
         CREATE TABLE loose (k text PRIMARY KEY, v int, updated_at datetime NOT NULL); \
         CREATE TABLE unset (k text PRIMARY KEY, v int, updated_at datetime); \
         INSERT INTO posts VALUES (1, 0, NULL, '2021-01-01', NULL), (2, 0, NULL, '2021-02-01', NULL); \
         INSERT INTO rivals VALUES (1, 0, '2021-01-01', NULL), (2, 0, '2021-02-01', NULL); \
         INSERT INTO loose VALUES (NULL, 1, '2021-01-01'), (NULL, 2, '2021-01-02'); \
         INSERT INTO unset VALUES ('a', 0, '2021-01-01')",
    );
    db.cli(&["init", "source.db", "--tables", "*", "-o", "pipeline.yaml"]).ok();
    db.run().ok();

    for table in ["posts", "rivals"] {
        db.sql(&format!("UPDATE {table} SET v = 5, updated_at = '2021-03-01' WHERE id = 1"));
    }
    assert_eq!(incremental_tables(&db), ["posts", "unset"]);

    let values = |table: &str| db.table(&format!("lake/{table}")).column("v");
    assert_eq!(["posts", "rivals", "loose"].map(values), [[0, 5], [0, 5], [1, 2]]);
    db.sql("INSERT INTO unset VALUES ('b', 0, NULL)");
    db.run().fails(1, &["pipeline.unset", "updated_at"]);
}

#[test]
fn a_key_that_has_gained_a_column_is_named_in_the_cure() {
    let db = Database::new(Product::Postgres);
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, updated_at timestamptz NOT NULL); INSERT INTO t VALUES (1, '2021-01-01')",
    );
    db.cli(&["init", &db.connection(), "--table", "t", "-o", "pipeline.yaml"]).ok();
    db.run().ok();

    db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD tenant int NOT NULL DEFAULT 1, ADD PRIMARY KEY (id, tenant)");

    db.run().fails(2, &["its key is (id, tenant)", "--full-refresh"]);
}
