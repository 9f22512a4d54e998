//! Talking to the driver manager. All of the crate's `unsafe` code is below this module.
//!
//! It uses the handles of `odbc_api::handles`, and `odbc_api::sys` for the calls that carry text, since those handles
//! fix one encoding at build time and drivers differ. The safe layer above them panics when a dead connection is
//! dropped, logs what a driver says without hiding passwords, and cannot fetch the rest of a value that overflows a
//! bound column.

mod block;
mod connection_string;
mod diagnostic;
mod encoding;
mod installed;
mod interrupt;
mod session;
mod sql;
mod statement;
mod wire;

pub(crate) use block::{Block, Cells, Slot};
pub(crate) use connection_string::ConnectionString;
pub(crate) use installed::Target;
pub(crate) use interrupt::Interrupt;
pub(crate) use session::Session;
pub(crate) use sql::Sql;
pub(crate) use statement::{Described, Row};
pub(crate) use wire::Wire;
