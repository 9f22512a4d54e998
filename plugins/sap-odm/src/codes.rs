//! The codes of the warnings about landing zones.

highwater_core::warning_codes! {
    /// A landing zone holds files whose names or extensions its metadata does not provide for, and they were skipped.
    pub(crate) FILES_SKIPPED = "zone_files_skipped";
    /// A numbered file is missing from a landing zone, which holds back those after it.
    pub(crate) FILE_MISSING = "zone_file_missing";
    /// A column has NULL values, though the landing zone's metadata declares that it has none.
    pub(crate) UNDECLARED_NULL = "zone_undeclared_null";
    /// A landing zone's text has timestamps finer than the microseconds that the target keeps.
    pub(crate) DIGITS_DROPPED = "zone_timestamp_digits_dropped";
}
