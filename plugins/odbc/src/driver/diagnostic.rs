//! What a driver says of a failure, and whether trying again can help.
//!
//! The class of the SQLSTATE decides, except where a driver is known to give a vague or misleading one. There the
//! database's own error number, or at worst its words, come first.

use highwater_core::Error;
use odbc_api::handles::AnyHandle;
use odbc_api::sys::{self, SqlReturn};

use super::connection_string::hide;
use super::encoding::{Encoding, Text};
use crate::dialect::Dialect;

/// More than a block can have rows, each of which may add a warning.
const MOST_RECORDS: i16 = 2048;

/// One diagnostic record.
#[derive(Debug, Clone)]
pub(super) struct Diagnostic {
    pub(super) state: String,
    /// The database's own number for the error.
    pub(super) code: i32,
    pub(super) message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// It may be gone in a moment: no connection, a full or starting server, a deadlock, a timeout.
    Passing,
    /// The login, a name, the SQL or a permission is wrong.
    Pipeline,
    /// The database cannot compute or read a value.
    Data,
    Unknown,
}

impl Diagnostic {
    /// The records of the last call on `handle`.
    pub(super) fn all(handle: &impl AnyHandle, encoding: Encoding) -> impl Iterator<Item = Self> {
        (1..=MOST_RECORDS).map_while(move |number| Self::read(handle, number, encoding))
    }

    fn read(handle: &impl AnyHandle, number: i16, encoding: Encoding) -> Option<Self> {
        const ROOM: i16 = 2047;
        let (kind, handle) = (handle.handle_type(), handle.as_handle());
        let (mut state, mut code, mut message) = (Text::with_room(encoding, 5), 0, Text::with_room(encoding, ROOM));
        // SAFETY: the handle is live, and the buffers have the lengths that ODBC expects or is given.
        let returned = unsafe {
            if encoding == Encoding::Utf8 {
                sys::SQLGetDiagRec(
                    kind,
                    handle,
                    number,
                    state.as_mut_ptr(),
                    &mut code,
                    message.as_mut_ptr(),
                    ROOM,
                    &mut 0,
                )
            } else {
                sys::SQLGetDiagRecW(
                    kind,
                    handle,
                    number,
                    state.as_mut_ptr(),
                    &mut code,
                    message.as_mut_ptr(),
                    ROOM,
                    &mut 0,
                )
            }
        };
        let is_found = matches!(returned, SqlReturn::SUCCESS | SqlReturn::SUCCESS_WITH_INFO);
        is_found.then(|| Self { state: state.read(), code, message: message.read() })
    }

    /// Whether it is more than a success, a warning or the end of the data.
    pub(super) fn is_error(&self) -> bool {
        !matches!(self.class(), "00" | "01" | "02")
    }

    pub(super) fn to_error(&self, dialect: Dialect, secrets: &[String]) -> Error {
        let message = hide(&self.message, secrets).split_whitespace().collect::<Vec<_>>().join(" ");
        let message = message.trim_end_matches("; Error while executing the query");
        let message = format!("{message} (SQLSTATE {})", self.state);
        match self.cause(dialect) {
            Cause::Passing => Error::io(message).retryable(),
            Cause::Pipeline => Error::config(message),
            Cause::Data => Error::data(message),
            Cause::Unknown => Error::io(message),
        }
    }

    fn class(&self) -> &str {
        self.state.get(..2).unwrap_or_default()
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.message.contains(phrase))
    }

    fn cause(&self, dialect: Dialect) -> Cause {
        let particular = match dialect {
            Dialect::Postgres => self.postgres_cause(),
            Dialect::MySql => self.mysql_cause(),
            Dialect::Sqlite => self.sqlite_cause(),
            Dialect::SqlServer => self.sql_server_cause(),
            _ => None,
        };
        particular.unwrap_or_else(|| self.standard_cause())
    }

    fn standard_cause(&self) -> Cause {
        match self.class() {
            "08" | "40" => Cause::Passing,
            "HY" if self.state.starts_with("HYT") => Cause::Passing,
            // Parameters, unsupported SQL, the login, the database, the schema, syntax and access, the driver manager.
            // ODBC 2 had 37 and S0 in place of 42.
            "07" | "0A" | "28" | "3D" | "3F" | "42" | "37" | "S0" | "IM" => Cause::Pipeline,
            // unixODBC reports a driver that does not load as a mere warning.
            "01" if self.says(&["Can't open lib"]) => Cause::Pipeline,
            "21" | "22" => Cause::Data,
            _ => Cause::Unknown,
        }
    }

    fn postgres_cause(&self) -> Option<Cause> {
        // The driver gives every refused login the state of a refused connection.
        const REFUSALS: [&str; 6] = [
            "password",
            "authentication failed",
            "does not exist",
            "pg_hba",
            "permission denied",
            "not permitted to log in",
        ];
        match self.state.as_str() {
            _ if self.class() == "08" && self.says(&REFUSALS) => Some(Cause::Pipeline),
            // Too many connections, a lock that timed out, a server that is stopping or starting.
            "53300" | "55P03" | "57P01" | "57P02" | "57P03" | "57P05" => Some(Cause::Passing),
            _ => None,
        }
    }

    fn mysql_cause(&self) -> Option<Cause> {
        match self.code {
            // Too many connections, locks, and a server that is away.
            1040 | 1203 | 1226 | 1205 | 1213 | 1053 | 2002 | 2003 | 2006 | 2013 => Some(Cause::Passing),
            // The login: its password, database, host, plugin, or a locked or expired account.
            1044 | 1045 | 1046 | 1049 | 1130 | 1698 | 1820 | 1862 | 2059 | 3118 | 4151 => Some(Cause::Pipeline),
            // The statement: its names, syntax, functions, collations and permissions, or a broken view.
            1052 | 1054 | 1055 | 1060 | 1064 | 1111 | 1140 | 1142 | 1143 | 1146 | 1227 | 1241 | 1248 | 1267 | 1305
            | 1356 | 1370 | 1449 | 1582 | 1630 => Some(Cause::Pipeline),
            // A subquery with several rows, a value out of range, JSON that is not valid.
            1242 | 1690 | 3141 => Some(Cause::Data),
            _ => None,
        }
    }

    /// Nearly every state is HY000. The low byte of the code is SQLite's primary result code.
    fn sqlite_cause(&self) -> Option<Cause> {
        match self.code & 0xff {
            // BUSY, LOCKED
            5 | 6 => Some(Cause::Passing),
            // ERROR stands for a wrong statement, and for a function that fails on a value.
            1 if self.says(&["overflow", "malformed"]) => Some(Cause::Data),
            // ERROR, PERM, READONLY, CANTOPEN, AUTH
            1 | 3 | 8 | 14 | 23 => Some(Cause::Pipeline),
            // CORRUPT, TOOBIG, NOTADB
            11 | 18 | 26 => Some(Cause::Data),
            _ => None,
        }
    }

    /// The drivers give the state 42000 to every error that they do not know.
    fn sql_server_cause(&self) -> Option<Cause> {
        match self.code {
            // Azure SQL is moving, resuming or throttling the database.
            615 | 926 | 4221 | 10928 | 10929 | 40143 | 40197 | 40501 | 40540 | 40613 | 49918..=49920 => {
                Some(Cause::Passing)
            }
            // Locks, memory, a killed session, and a database that is recovering or failing over.
            596 | 601 | 701 | 922 | 976 | 983 | 1204 | 1205 | 1222 | 8645 | 8651 => Some(Cause::Passing),
            // The database or the login.
            4060 | 18456 => Some(Cause::Pipeline),
            // A conversion, an overflow, a division by zero.
            241 | 245 | 8114 | 8115 | 8134 => Some(Cause::Data),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_number_overrides_a_state_that_misleads() {
        for (dialect, state, code, message, cause) in [
            (Dialect::SqlServer, "42000", 40613, "Database is not currently available", Cause::Passing),
            (Dialect::SqlServer, "42000", 102, "Incorrect syntax", Cause::Pipeline),
            (Dialect::MySql, "42000", 1203, "already has more than 'max_user_connections'", Cause::Passing),
            (Dialect::MySql, "HY000", 1049, "Unknown database", Cause::Pipeline),
            (Dialect::Postgres, "08001", 101, "the database system is starting up", Cause::Passing),
            (Dialect::Postgres, "08001", 101, "password authentication failed", Cause::Pipeline),
            (Dialect::Oracle, "42S02", 942, "table or view does not exist", Cause::Pipeline),
            (Dialect::Db2, "40001", -911, "deadlock or timeout", Cause::Passing),
            (Dialect::Hana, "", 1, "", Cause::Unknown),
        ] {
            let diagnostic = Diagnostic { state: state.to_owned(), code, message: message.to_owned() };

            assert_eq!(diagnostic.cause(dialect), cause, "{diagnostic:?}");
        }
    }
}
