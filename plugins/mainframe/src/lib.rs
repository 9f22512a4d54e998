//! COBOL copybook and EBCDIC source for highwater.
//!
//! Linking this crate registers the source `mainframe`. It exports nothing.
//!
//! A copybook is parsed (`copybook`), measured (`layout`) and compiled once (`decode`). Each file is divided among
//! threads (`splits`), and each split is cut into blocks of records (`records`) whose fields (`value`) are decoded a
//! column at a time (`scan`).

mod codepage;
mod codes;
mod copybook;
mod decode;
mod layout;
mod options;
mod records;
mod scan;
mod source;
mod splits;
mod value;

use highwater_core::inventory;
use highwater_core::registry::Plugin;

inventory::submit! {
    Plugin::source::<options::Options>("mainframe", "Files of COBOL records, in EBCDIC or ASCII, with a copybook", source::build)
        .with_example("type: mainframe\npath: extracts/\ncopybook: customer.cpy\nencoding: cp037\nrecord_format: fixed\n")
}
