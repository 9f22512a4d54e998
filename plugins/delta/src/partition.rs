//! Partition values, which the log holds as text in place of the data files.

use std::borrow::Cow;

use highwater_core::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use highwater_core::arrow::compute::{CastOptions, cast_with_options};
use highwater_core::arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use highwater_core::arrow::util::display::{ArrayFormatter, FormatOptions};
use highwater_core::types::Number;
use highwater_core::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::log::DataFile;
use crate::schema::{Layout, same_name};

/// What is escaped in the name of a folder.
const IN_FOLDER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// What is escaped in a path in the log.
const IN_URI: &AsciiSet = &IN_FOLDER.remove(b'/').remove(b'=');

/// Disks limit a name to 255 bytes. Only the log says what a file's values are, so a folder's name may be cut.
const LONGEST_FOLDER_WORD: usize = 100;

/// The physical name and the text of each partition value, in the table's order.
pub(crate) type PartitionValues = Vec<(String, Option<String>)>;

/// The values of `file`, under the table's spelling of their names. One that it lacks is NULL.
pub(crate) fn values_of(layout: &Layout, file: &DataFile) -> PartitionValues {
    let names = layout.partition_columns.iter().filter_map(|name| layout.physical_path(name)?.pop());
    names.map(|name| (name.clone(), value_of(file, &name).map(str::to_owned))).collect()
}

/// The text of the value that `file` has for the partition column with this physical name.
pub(crate) fn value_of<'a>(file: &'a DataFile, physical_name: &str) -> Option<&'a str> {
    let values = file.partition_values.as_ref()?;
    let any_case = || values.iter().find(|(name, _)| same_name(name, physical_name)).map(|(_, value)| value);
    values.get(physical_name).or_else(any_case)?.as_deref()
}

/// Reads values. The empty text is NULL in a column that cannot hold it.
pub(crate) fn parse<'a>(texts: impl Iterator<Item = Option<&'a str>>, data_type: &DataType) -> Result<ArrayRef> {
    let holds_empty = matches!(data_type, DataType::Utf8 | DataType::Binary);
    let texts = texts.map(|text| match (text?, data_type) {
        ("", _) if !holds_empty => None,
        (text, DataType::Decimal128(precision, scale)) => {
            Some(without_exponent(text, *precision, *scale).map_or(Cow::Borrowed(text), Cow::Owned))
        }
        (text, _) => Some(Cow::Borrowed(text)),
    });
    let texts: StringArray = texts.collect();
    Ok(cast_with_options(&texts, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// A decimal in plain digits, if it fits exactly. Java writes small ones with an exponent, such as `0E-18`.
fn without_exponent(text: &str, precision: u8, scale: i8) -> Option<String> {
    let unscaled = Number::parse(text.as_bytes())?.to_decimal(precision, scale)?;
    Some(Decimal128Type::format_decimal(unscaled, precision, scale))
}

/// The text of a value. One that would not be read back as it is, is an error.
pub(crate) fn format(column: &dyn Array, row: usize) -> Result<Option<String>> {
    if column.is_null(row) {
        return Ok(None);
    }
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let text = match column.data_type() {
        DataType::Binary => String::from_utf8(column.as_binary::<i32>().value(row).to_vec())
            .map_err(|_| Error::data("Delta cannot partition by bytes that are not UTF-8"))?,
        _ => ArrayFormatter::try_new(column, &options)?.value(row).try_to_string()?,
    };
    let text = if column.data_type().is_floating() { text.replace("inf", "Infinity") } else { text };
    parse([Some(text.as_str())].into_iter(), column.data_type())?;
    Ok(Some(text))
}

/// The folder of a partition, with a trailing slash, or nothing if there are no values.
pub(crate) fn folder(values: &[(String, Option<String>)]) -> String {
    let word = |text: &str| {
        let mut word = String::new();
        for c in text.chars() {
            if word.len() >= LONGEST_FOLDER_WORD {
                break;
            }
            word.extend(utf8_percent_encode(c.encode_utf8(&mut [0; 4]), IN_FOLDER));
        }
        word
    };
    let name = |(column, value): &(String, Option<String>)| {
        let value = value.as_deref().filter(|value| !value.is_empty()).unwrap_or("__HIVE_DEFAULT_PARTITION__");
        format!("{}={}/", word(column), word(value))
    };
    values.iter().map(name).collect()
}

/// A file's name as the log spells it.
pub(crate) fn to_uri(name: &str) -> String {
    utf8_percent_encode(name, IN_URI).to_string()
}
