//! The codes of the warnings that the engine gives. Each plugin declares its own.

crate::warning_codes! {
    /// The pipeline names a column that the rows of this run do not have.
    pub(crate) ABSENT_COLUMN = "absent_column";
    /// The source could not be told what is committed, so it keeps those rows until a later run tells it.
    pub(crate) ACKNOWLEDGE_FAILED = "acknowledge_failed";
    /// The target cannot carry state, so a crash may repeat rows.
    pub(crate) AT_LEAST_ONCE = "at_least_once";
    /// A backfill was asked for rows above the mark, where it does not go.
    pub(crate) BACKFILL_PAST_MARK = "backfill_past_mark";
    /// A backfill met rows in the target whose watermark is NULL or does not parse, and left them.
    pub(crate) BAD_STORED_WATERMARK = "bad_stored_watermark";
    /// Rows were skipped because their watermark is NULL or does not parse.
    pub(crate) BAD_WATERMARK = "bad_watermark";
    /// Rows fail a check whose `on_fail` is `warn`, and were loaded all the same.
    pub(crate) CHECK_FAILED = "check_failed";
    /// A merge or a repair deleted nothing, because a row that the source seems to lack may be right all the same.
    pub(crate) DELETES_SKIPPED = "deletes_skipped";
    /// The first run that follows a table's changes found rows in the target, and kept those that the table lacks.
    pub(crate) EARLIER_ROWS_KEPT = "earlier_rows_kept";
    /// A backfill removed rows, and the source had none to put in their place.
    pub(crate) EMPTY_RANGE = "empty_range";
    /// A loaded file has changed, and `load.on_file_change: ignore` left it alone.
    pub(crate) FILE_CHANGED = "file_changed";
    /// `min_age` held a file back from a source that does not tell the engine which one.
    pub(crate) FILE_LEFT_OUT = "file_left_out";
    /// A file is too young or unfinished, and the target is without its rows for now.
    pub(crate) FILE_WAITS = "file_waits";
    /// A folder has files that are not read: another extension, a dead link, a pipe or a device.
    pub(crate) FILES_SKIPPED = "files_skipped";
    /// A watermark, or a mark that was set by hand, is ahead of the clock.
    pub(crate) FUTURE_WATERMARK = "future_watermark";
    /// `on_new_column: backfill` could not give some old rows their values.
    pub(crate) BACKFILL_INCOMPLETE = "backfill_incomplete";
    /// The source no longer has a column of the target, so new rows have NULL there, and `verify` leaves it out.
    pub(crate) COLUMN_LOST = "column_lost";
    /// The source has lost one column and gained another like it, so it was probably renamed.
    pub(crate) COLUMN_RENAMED = "column_renamed";
    /// The rows that are loaded were transformed in another way than new ones are.
    pub(crate) TRANSFORM_CHANGED = "transform_changed";
    /// Values that their column cannot hold are NULL there, and are kept in `_rescued`.
    pub(crate) VALUES_RESCUED = "values_rescued";
    /// `on_malformed: skip` left rows out.
    pub(crate) MALFORMED_ROWS = "malformed_rows";
    /// A column is new to the target, so its old rows have NULL there.
    pub(crate) NEW_COLUMN = "new_column";
    /// A partial update found no row to build on, so the columns that it lacks are NULL.
    pub(crate) PARTIAL_ROW = "partial_row";
    /// A repair or a backfill replaced or deleted rows that may have been right, if the source has forgotten what it once gave.
    pub(crate) REPAIR_MAY_UNDO = "repair_may_undo";
    /// A mark was set by hand below rows that are loaded, so the next run appends them again; or a repair could not tell changed rows from new ones.
    pub(crate) ROWS_MAY_REPEAT = "rows_may_repeat";
    /// A write reaches rows that another pipeline may have loaded into the same target.
    pub(crate) SHARED_TARGET = "shared_target";
    /// The copy of the state in `load.watermark_store` could not be read or written.
    pub(crate) STATE_COPY_FAILED = "state_copy_failed";
    /// The state can be read, but a run would refuse it.
    pub(crate) STATE_REFUSED = "state_refused";
    /// Nothing but its operation ordered a delete after another change to its key.
    pub(crate) TIED_CHANGES = "tied_changes";
    /// A merge replaced rows without knowing that its own were newer.
    pub(crate) UNORDERED_MERGE = "unordered_merge";
    /// A column has held only empty lists or objects so far, so it is not written.
    pub(crate) UNTYPED_COLUMN = "untyped_column";
    /// A key of the pipeline has no effect.
    pub(crate) UNUSED_SETTING = "unused_setting";
    /// Values lost digits or their zone on the way into their column.
    pub(crate) VALUES_CHANGED = "values_changed";
    /// `load.current_rows` is true, but a run read several rows for one key.
    pub(crate) KEY_NOT_UNIQUE = "key_not_unique";
    /// A row or a delete of a merge has NULL in every key column.
    pub(crate) NULL_KEY = "null_key";
    /// A file waited for `min_age` during a large load, and the mark passed some of its rows.
    pub(crate) ROWS_MISSED = "rows_missed";
    /// All the rows of the source are below the mark, as after it was emptied and filled again.
    pub(crate) SOURCE_BELOW_MARK = "source_below_mark";
    /// The glob in `source.path` matches no file.
    pub(crate) NO_FILE_MATCHES = "no_file_matches";
    /// Files lie in folders named `name=value`, and `source.folder_columns` does not say whether those are columns.
    pub(crate) FOLDER_COLUMNS_IGNORED = "folder_columns_ignored";
    /// A file shares no column with the pipeline's first file, so it may not belong in the table.
    pub(crate) UNRELATED_FILE = "unrelated_file";
    /// A pipeline without a position removed rows that fail `transform.where`, and `load.current_rows` is not set.
    pub(crate) FILTERED_KEYS_REMOVED = "filtered_keys_removed";
    /// Only file names ordered the rows of a key, and they look hexadecimal, which their order does not allow for.
    pub(crate) HEXADECIMAL_NAMES = "hexadecimal_names";
    /// A followed pipeline's target could not be compacted, which is tried again after more commits.
    pub(crate) COMPACTION_FAILED = "compaction_failed";
    /// The source did not give the figures that `status` and the metrics show.
    pub(crate) GAUGES_UNAVAILABLE = "gauges_unavailable";
    /// The record of the run could not be written, so `status` is behind, or the next run looks for deleted rows again.
    pub(crate) RUN_RECORD_FAILED = "run_record_failed";
    /// `verify` found differences in an append whose history the source may not have.
    pub(crate) UNVERIFIABLE_HISTORY = "unverifiable_history";
    /// Others kept changing the files that were to be compacted, so some are left for the next time.
    pub(crate) COMPACTION_DEFERRED = "compaction_deferred";
    /// `source.files: latest` took a file though another is newer, or though a later one was loaded before.
    pub(crate) LATEST_FILE_UNCLEAR = "latest_file_unclear";
    /// `load.detect_deletes` met keys in the source's files that the target lacks, and that no run will load.
    pub(crate) KEYS_MISSING = "keys_missing";
    /// The rows that are loaded were appended, or merged by other keys than new ones are.
    pub(crate) KEYS_CHANGED = "keys_changed";
    /// A plugin warned without a code of its own.
    pub(crate) OTHER = "other";
}
