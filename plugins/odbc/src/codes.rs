//! The codes of this source's warnings.

highwater_core::warning_codes! {
    /// A database's watermark column allows NULLs, and a row with NULL in it is never loaded.
    pub(crate) NULLABLE_WATERMARK = "nullable_watermark";
    /// No index of the database can serve a range of the watermark, so every run scans the table.
    pub(crate) UNINDEXED_WATERMARK = "unindexed_watermark";
    /// `partitions` is set, but there is no column to divide the table by.
    pub(crate) PARTITIONS_IGNORED = "partitions_ignored";
    /// A large result could not be read in pages, so the driver may have held all of it in memory.
    pub(crate) UNPAGED_RESULT = "unpaged_result";
    /// An ODBC driver is not set up for Unicode, so text outside ASCII may change on its way to or from the database.
    pub(crate) DRIVER_ENCODING = "driver_encoding";
    /// PostgreSQL's `infinity` or `-infinity` was loaded as the last or the first moment that the target can hold.
    pub(crate) INFINITE_TIME = "infinite_time";
    /// The date `0000-00-00` of MariaDB or MySQL was loaded as NULL.
    pub(crate) ZERO_DATE = "zero_date";
    /// A database's timestamps have digits below the microsecond, which the target does not keep.
    pub(crate) SUBMICROSECOND_TIME = "submicrosecond_time";
}
