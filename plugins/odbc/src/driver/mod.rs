//! Talking to the driver manager. All of the crate's `unsafe` code is below this module.
//!
//! It calls ODBC through `odbc_api::sys`: the safe wrappers panic when a dead connection is dropped, log what a driver
//! says without hiding passwords, and cannot fetch the rest of a value that overflows a bound column.

mod block;
mod connection_string;
mod diagnostic;
mod installed;
mod session;
mod statement;

pub(crate) use block::{Block, Cells, Slot, Wire};
pub(crate) use connection_string::ConnectionString;
pub(crate) use installed::Target;
pub(crate) use session::{Interrupt, Session};
pub(crate) use statement::{Described, Row, Sql};
