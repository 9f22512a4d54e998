//! The `jsonfile` source of highwater: JSON Lines, arrays, wrapped arrays and concatenated objects.
//!
//! One pass parses the text into Arrow buffers and infers the types. A batch whose types had to widen is parsed again.

mod codes;
mod column;
mod decoder;
mod fault;
mod framing;
mod in_memory;
mod members;
mod range;
mod record;
mod scan;
mod source;
#[cfg(test)]
mod tests;
mod wrapped;

use highwater_core::inventory;
use highwater_core::registry::Plugin;
#[doc(hidden)]
pub use in_memory::parse_records;

inventory::submit! {
    Plugin::source::<source::Options>("jsonfile", "JSON Lines, JSON arrays and concatenated objects", source::build)
        .with_example("type: jsonfile\npath: landing/events\n")
}
