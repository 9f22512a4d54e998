//! The codes of the warnings about mainframe files.

highwater_core::warning_codes! {
    /// A copybook has a clause that may not mean what it was taken to mean.
    pub(crate) COPYBOOK = "mainframe_copybook_doubt";
    /// The first bytes of a mainframe file speak against its record format or code page.
    pub(crate) FORMAT = "mainframe_format_doubt";
    /// A field holds bytes that are not a number, which `on_invalid_number` loaded as NULL.
    pub(crate) INVALID_NUMBER = "mainframe_invalid_number";
    /// A redefined item or one of several 01 levels is read in records to which it may not apply.
    pub(crate) REDEFINED = "mainframe_redefined";
    /// Records have data past the end of their layout, which was not loaded.
    pub(crate) EXTRA_DATA = "mainframe_extra_data";
    /// A record has a type that `segments.groups` does not list.
    pub(crate) UNLISTED_TYPE = "mainframe_unlisted_type";
    /// Lines of UTF-8 have characters of several bytes, and `lengths_count` does not say what the copybook counts.
    pub(crate) LENGTHS = "mainframe_lengths_unclear";
}
