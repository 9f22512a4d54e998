//! The codes of the warnings about JSON.

highwater_core::warning_codes! {
    /// A column of JSON has values of several types, or is nested too deeply, and is kept as JSON text.
    pub(crate) KEPT_AS_TEXT = "json_kept_as_text";
    /// A JSON object has one key twice, and its last value was loaded.
    pub(crate) REPEATED_KEY = "json_key_repeated";
    /// A JSON string holds half of a surrogate pair, which was kept as its escape.
    pub(crate) LONE_SURROGATE = "json_lone_surrogate";
    /// A JSON file is one object around a list of objects or a pandas table, and was loaded as one row.
    pub(crate) WRAPPED_RECORDS = "json_wrapped_records";
    /// A JSON file has `null` in place of a record, which was passed over.
    pub(crate) NULL_RECORD = "json_null_record";
    /// A JSON file has NUL bytes between its records, which were passed over.
    pub(crate) NUL_PADDING = "json_nul_padding";
}
