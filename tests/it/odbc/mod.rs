//! The `odbc` source against real PostgreSQL, MariaDB and SQLite.

/// Makes a test of each function for each of the products, such as `name::postgres`.
macro_rules! test_on {
    ($products:tt: $($name:ident),+ $(,)?) => { $(test_on!(@one $name $products);)+ };
    (@one $name:ident all) => { test_on!(@each $name postgres Postgres mariadb MariaDb sqlite Sqlite); };
    (@one $name:ident servers) => { test_on!(@each $name postgres Postgres mariadb MariaDb); };
    (@each $name:ident $($test:ident $product:ident)+) => {
        mod $name {
            use crate::odbc::database::{Database, Product};
            $(#[test]
            fn $test() {
                super::$name(&Database::new(Product::$product));
            })+
        }
    };
}

mod connecting;
mod current_rows;
mod cursors;
mod database;
mod errors;
mod partitions;
mod plans;
mod relay;
mod servers;
mod values;
mod windows;
