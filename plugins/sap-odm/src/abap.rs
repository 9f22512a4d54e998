//! ABAP's values as they land in text.

use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use highwater_core::arrow::datatypes::{DataType, FieldRef, Schema};
use highwater_core::types;
use highwater_tabular::internal::CsvSettings;

/// Common fields of type CLNT, NUMC, CHAR or TIMS that hold digits. A file in which none happens to start with a zero
/// would make them numbers, and the next file would not fit.
const TEXT_FIELDS: &[&str] = &[
    "AEZET", "ANLN1", "AUFNR", "AUGBL", "BELNR", "BUKRS", "BUZEI", "BWART", "CHARG", "CLIENT", "CPUTM", "EBELN",
    "EBELP", "EKGRP", "EKORG", "EQUNR", "ERZET", "ETENR", "GJAHR", "HKONT", "KOKRS", "KOSTL", "KUNAG", "KUNNR",
    "LGORT", "LIFNR", "MANDANT", "MANDT", "MATKL", "MATNR", "MBLNR", "MJAHR", "MONAT", "PERNR", "POSNR", "PRCTR",
    "PSTLZ", "RACCT", "RBUKRS", "RCLNT", "SAKNR", "SPART", "UZEIT", "VBELN", "VGBEL", "VGPOS", "VKORG", "VTWEG",
    "WERKS", "ZEILE",
];

/// Whether `text` is the initial value of a date or timestamp: blank, or zeros such as `00000000` and `0000-00-00`.
pub(crate) fn is_initial(text: &str) -> bool {
    let text = text.trim();
    text.is_empty() || (text.starts_with('0') && text.bytes().all(|byte| b"0-./: TZ+,".contains(&byte)))
}

/// Whether `text` reads as DATS, TIMESTAMP or TIMESTAMPL, whose initial values are not numbers of the same shape.
fn is_calendar(text: &[u8]) -> bool {
    let (digits, fraction) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let shaped = (digits.len() == 8 && fraction.is_empty()) || digits.len() == 14;
    let within = |at: usize, low: &[u8], high: &[u8]| (low..=high).contains(&&digits[at..at + 2]);
    shaped
        && (within(0, b"19", b"20") || digits.starts_with(b"9999"))
        && within(4, b"01", b"12")
        && within(6, b"01", b"31")
}

/// Makes delimited text keep ABAP's codes, dates and timestamps as text.
pub(crate) fn keep_codes(mut settings: CsvSettings) -> CsvSettings {
    settings.is_text_column = |name| TEXT_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(name));
    settings.is_text_value = is_calendar;
    settings
}

/// `YYYYMMDD` or `YYYYMMDDhhmmss[.fffffff]` in ISO 8601. Anything else is left as it is.
pub(crate) fn to_iso(text: &str) -> String {
    let text = text.trim();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let date = || format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..8]);
    match digits {
        8 if text.len() == 8 => date(),
        14 => format!("{}T{}:{}:{}", date(), &text[8..10], &text[10..12], &text[12..]),
        _ => text.to_owned(),
    }
}

/// Respells the text columns that `known` makes dates or timestamps, so that the engine can convert them. The
/// `watermark` keeps its text, which its format describes.
pub(crate) fn respell_dates(batch: RecordBatch, known: &Schema, watermark: Option<&str>) -> Result<RecordBatch> {
    let is_date = |field: &FieldRef| {
        field.data_type() == &DataType::Utf8
            && !watermark.is_some_and(|name| name.eq_ignore_ascii_case(field.name()))
            && types::field(known, field.name()).is_some_and(|known| known.data_type().is_temporal())
    };
    let fields = batch.schema_ref().fields();
    if !known.fields().iter().any(|field| field.data_type().is_temporal()) || !fields.iter().any(is_date) {
        return Ok(batch);
    }
    let respell = |(field, column): (&FieldRef, &ArrayRef)| -> (String, ArrayRef, bool) {
        let iso = |text: Option<&str>| text.filter(|text| !is_initial(text)).map(to_iso);
        let dates = || Arc::new(column.as_string::<i32>().iter().map(iso).collect::<StringArray>()) as ArrayRef;
        (field.name().clone(), if is_date(field) { dates() } else { column.clone() }, true)
    };
    Ok(RecordBatch::try_from_iter_with_nullable(fields.iter().zip(batch.columns()).map(respell))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blanks_and_zeros_are_initial() {
        assert!(
            ["", "        ", "0", "00000000", "0000-00-00", "0.0000000", "0000-00-00 00:00:00"]
                .into_iter()
                .all(is_initial)
        );
        assert!(!["00010101", "n/a", "-", "2026-02-30"].into_iter().any(is_initial));
    }

    #[test]
    fn dates_and_timestamps_are_told_from_amounts() {
        assert!(
            ["20260401", "99991231", "20260401235959", "20260401235959.1234567"]
                .map(str::as_bytes)
                .into_iter()
                .all(is_calendar)
        );
        assert!(!["20261301", "12345678", "20260401.50", "2026", ""].map(str::as_bytes).into_iter().any(is_calendar));
    }
}
