//! The codes of the warnings about delimited text.

highwater_core::warning_codes! {
    /// Lines above the header of a delimited file were taken for a title, and not loaded.
    pub(super) TITLE = "csv_title_skipped";
    /// A delimited file repeats its header among its rows, and the repeat was not loaded.
    pub(super) REPEATED_HEADER = "csv_header_repeated";
    /// A delimited file is not UTF-8, and was read as Windows-1252.
    pub(super) ENCODING = "csv_encoding_guessed";
    /// A row that looks like a total was loaded.
    pub(super) TOTAL = "csv_total_row";
    /// A column of numbers was loaded as text, because of a value that is no number.
    pub(super) NUMBERS_AS_TEXT = "csv_numbers_as_text";
    /// A decimal separator is not the one that the delimiter or the earlier files suggest.
    pub(super) DECIMAL_SEPARATOR = "csv_decimal_separator";
    /// Different texts, such as `4.1` and `4.10`, were loaded as one number.
    pub(super) SPELLINGS = "csv_spellings_merged";
}
