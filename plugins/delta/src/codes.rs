//! The codes of the warnings that the Delta plugins give.

highwater_core::warning_codes! {
    /// A commit landed, but the checkpoint or the removal of old log, state or data files after it failed.
    pub(crate) UPKEEP_FAILED = "delta_upkeep_failed";
    /// A new Delta table's folder already held Parquet files, which another tool's VACUUM would delete.
    pub(crate) FOREIGN_FILES = "delta_foreign_files";
    /// `target.partition_by` is not how the existing Delta table is partitioned, and has no effect.
    pub(crate) PARTITIONING_DIFFERS = "delta_partitioning_differs";
}
