//! Delta Lake source, sink and state stores for highwater.
//!
//! Linking this crate registers the plugins. It has no API of its own.

mod bounds;
mod codes;
mod deletion_vector;
mod log;
mod partition;
mod piece;
mod scan;
mod schema;
mod sink;
mod source;
mod stores;
mod variant;

/// What the `delta-cdf` plugin builds on. It is not part of the API, and any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::log::{Actions, DataFile, Head, Keep, Metadata, Table};
    pub use crate::piece::Piece;
    pub use crate::schema::Layout;
    pub use crate::sink::FEED_COLUMNS;
}
