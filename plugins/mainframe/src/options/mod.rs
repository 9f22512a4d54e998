//! The keys of a `mainframe` source.

mod choices;
mod rules;

use std::collections::BTreeMap;

use highwater_core::Result;
use highwater_core::arrow::datatypes::{DataType, Field};
use highwater_core::config::PluginConfig;
use highwater_core::files::FileOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use choices::*;

use crate::codepage::CodePage;

/// Files of COBOL records, described by a copybook.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct Options {
    #[serde(flatten)]
    _files: FileOptions,
    /// The file that describes the records.
    pub copybook: Option<String>,
    /// The copybook itself, instead of `copybook`.
    pub copybook_text: Option<String>,
    /// Whether the copybook keeps to COBOL's columns.
    #[serde(default)]
    pub copybook_format: CopybookFormat,
    /// The folder of the members that COPY names. By default, the copybook's own.
    pub copy_library: Option<String>,
    /// The one 01 level to read, when the copybook has several.
    pub record: Option<String>,
    /// The code page: `cp037` or any other `cpNNN`, `ascii`, `iso-8859-1` or `utf-8`.
    #[serde(default = "default_encoding")]
    pub encoding: String,
    /// What the lengths in the copybook count in a file of UTF-8. By default, bytes.
    pub lengths_count: Option<LengthsCount>,
    /// How records are told apart.
    #[serde(default)]
    pub record_format: RecordFormat,
    /// The bytes of a fixed record, or the most that another may have. By default, the copybook's length.
    pub record_length: Option<usize>,
    /// How much room an OCCURS DEPENDING ON table takes.
    #[serde(default)]
    pub odo_storage: OdoStorage,
    /// The four bytes before each variable record and block.
    #[serde(default)]
    pub length_header: LengthHeader,
    /// For `record_format: length_field`. Without it, lengths follow from `segments` and DEPENDING ON counts.
    pub length_field: Option<LengthField>,
    /// Bytes to skip at the start of each file.
    #[serde(default)]
    pub header_bytes: u64,
    /// Bytes to skip at the end of each file.
    #[serde(default)]
    pub trailer_bytes: usize,
    /// Records to skip at the start of each file.
    #[serde(default)]
    pub header_records: u64,
    /// Records to skip at the end of each file.
    #[serde(default)]
    pub trailer_records: usize,
    /// The field of the trailer that counts the records. A mismatch fails the run.
    pub trailer_count: Option<String>,
    /// Which records `trailer_count` counts.
    #[serde(default)]
    pub trailer_counts: TrailerCounts,
    /// Bytes to skip at the start of each record, such as a printer-control character.
    #[serde(default)]
    pub record_prefix_bytes: usize,
    /// Bytes to skip at the end of each record.
    #[serde(default)]
    pub record_suffix_bytes: usize,
    /// What becomes of a record that ends before its layout does. Lines are padded by default, others are malformed.
    pub short_records: Option<ShortRecords>,
    /// Chooses a group by the value of a field, for files with several record types.
    pub segments: Option<Segments>,
    /// The ends of text from which spaces and low-values are removed.
    #[serde(default)]
    pub trim: Trim,
    /// What a low-value inside text becomes.
    #[serde(default)]
    pub inner_low_values: InnerLowValues,
    /// Text that consists wholly of one of these is NULL.
    #[serde(default)]
    pub text_null_if: Vec<Fill>,
    /// Whether FILLER fields become columns.
    #[serde(default)]
    pub fillers: Fillers,
    /// Which spellings of a zoned number are read.
    #[serde(default)]
    pub numbers: Numbers,
    /// What becomes of bytes that are not a number.
    #[serde(default)]
    pub on_invalid_number: OnInvalidNumber,
    /// `comma` if the program says DECIMAL-POINT IS COMMA.
    #[serde(default)]
    pub decimal_point: DecimalPoint,
    /// How COMP-1 and COMP-2 are stored.
    #[serde(default)]
    pub float_format: FloatFormat,
    /// The byte order of COMP-5, COMP-1 and COMP-2: `little` for files written on x86.
    #[serde(default)]
    pub native_byte_order: ByteOrder,
    /// The size of POINTER and INDEX: 4, or 8 for a 64-bit program.
    #[serde(default = "default_pointer_bytes")]
    pub pointer_bytes: usize,
    /// How Db2's pairs of level 49 length and text are read.
    #[serde(default)]
    pub varchar: Varchar,
    /// Settings for single fields, by copybook or column name.
    #[serde(default)]
    pub fields: BTreeMap<String, FieldOptions>,
    /// A larger file is read by several threads, in pieces of about this many bytes.
    #[serde(default = "default_split_bytes")]
    pub split_bytes: u64,
    /// The dotted paths that `columns` declares `binary`.
    #[serde(skip)]
    pub binary_columns: Vec<String>,
    /// `record_format` is not set, so the data may overrule it.
    #[serde(skip)]
    pub assumes_record_format: bool,
    /// `odo_storage` is not set, so the data may cast doubt on it.
    #[serde(skip)]
    pub assumes_odo_storage: bool,
}

fn default_encoding() -> String {
    "cp037".to_owned()
}

fn default_pointer_bytes() -> usize {
    4
}

fn default_split_bytes() -> u64 {
    32 << 20
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LengthHeader {
    /// `big` is `hi lo 00 00`, and `little` is `00 00 lo hi`.
    pub byte_order: ByteOrder,
    /// Whether the length includes the header's own four bytes.
    pub counts_itself: bool,
    /// Added to each record's length.
    pub add: i32,
}

impl Default for LengthHeader {
    fn default() -> Self {
        Self { byte_order: ByteOrder::Big, counts_itself: true, add: 0 }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct LengthField {
    /// The field that holds the record's length, or its type if there are `lengths`.
    pub field: String,
    /// The field's value is multiplied by this first.
    pub multiply: Option<u32>,
    /// Added to the field's value.
    #[serde(default)]
    pub add: i32,
    /// The length for each value of the field.
    #[serde(default)]
    pub lengths: BTreeMap<String, usize>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct Segments {
    /// The field that holds the record's type, or a list of the fields that together do.
    pub field: Vec<String>,
    /// For each group, the values for which it is filled. It is NULL for others. With a list of fields, each value is a
    /// list too.
    pub groups: BTreeMap<String, Vec<Vec<String>>>,
    /// What becomes of a record whose type no group lists.
    #[serde(default)]
    pub on_unlisted: OnUnlisted,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct FieldOptions {
    /// The field's own code page.
    pub encoding: Option<String>,
    /// The field is NULL when it consists wholly of one of these.
    pub null_if: Vec<Fill>,
    /// Where the byte is that marks the field as NULL. The copybook must have room for it.
    pub null_indicator: Option<NullIndicator>,
    /// For a table whose DEPENDING ON field holds a code: the number of entries for each value.
    pub counts: BTreeMap<String, usize>,
}

impl Options {
    /// Reads the keys, and checks the rules between them.
    pub fn from_config(config: &PluginConfig) -> Result<Self> {
        let mut options: Self = config.parse()?;
        options.assumes_record_format = config.get("record_format").is_none_or(Value::is_null);
        options.assumes_odo_storage = config.get("odo_storage").is_none_or(Value::is_null);
        options.binary_columns =
            config.declared()?.fields().iter().flat_map(|field| binary_paths(field.name(), field)).collect();
        let own_pages = options.fields.values().filter_map(|field| Some(("fields", field.encoding.as_ref()?)));
        for (key, name) in own_pages.chain([("encoding", &options.encoding)]) {
            CodePage::named(name).map_err(|error| config.error(key, error.message()).with_hint(CodePage::choices()))?;
        }
        match options.broken_rule() {
            Some((key, message)) => Err(config.error(key, message)),
            None => Ok(options),
        }
    }

    /// The bytes of each record that the copybook does not describe.
    pub fn margin_bytes(&self) -> usize {
        self.record_prefix_bytes + self.record_suffix_bytes
    }
}

/// The dotted paths of the fields that hold bytes, at or under `field`, which is at `path`.
fn binary_paths(path: &str, field: &Field) -> Vec<String> {
    match field.data_type() {
        DataType::Binary => vec![path.to_owned()],
        DataType::List(entry) => binary_paths(path, entry),
        DataType::Struct(members) => {
            members.iter().flat_map(|member| binary_paths(&format!("{path}.{}", member.name()), member)).collect()
        }
        _ => Vec::new(),
    }
}
