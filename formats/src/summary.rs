//! What a file's footer says of its columns.

use highwater_core::arrow::array::{Array, ArrayRef, UInt64Array, make_comparator, new_null_array};
use highwater_core::arrow::compute::SortOptions;
use highwater_core::arrow::datatypes::Field;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::{Bounds, Leaf};

/// Describes a finished file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Summary {
    /// Its bytes.
    pub size: u64,
    /// Its rows.
    pub rows: u64,
    /// Its leaves, except those inside lists and maps.
    pub leaves: Vec<LeafSummary>,
}

/// The statistics of one leaf over a whole file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LeafSummary {
    /// The names that lead to it.
    pub path: Vec<String>,
    /// The rows in which it, or a struct around it, is NULL. It is exact.
    pub nulls: Option<u64>,
    /// The lowest value, as one element. Long text is cut, outward. `None` if all are NULL, if there may be a NaN, or
    /// if it is not known.
    pub min: Option<ArrayRef>,
    /// Like `min`: the highest value.
    pub max: Option<ArrayRef>,
}

impl Summary {
    pub(super) fn of(metadata: &ParquetMetaData, leaves: &[Leaf], size: u64) -> Self {
        let flat = leaves.iter().enumerate().filter(|(_, leaf)| !leaf.repeated);
        let leaves = flat.map(|(index, leaf)| {
            let Bounds { min, max, nulls } = row_group_bounds(metadata, index, &leaf.field);
            let with_values: Vec<usize> = (0..nulls.len())
                .filter(|&group| {
                    nulls.is_null(group) || nulls.value(group) < metadata.row_group(group).num_rows() as u64
                })
                .collect();
            LeafSummary {
                path: leaf.path.clone(),
                nulls: nulls.iter().sum(),
                min: outermost(&min, &with_values, false),
                max: outermost(&max, &with_values, true),
            }
        });
        Self { size, rows: metadata.file_metadata().num_rows() as u64, leaves: leaves.collect() }
    }
}

fn outermost(bounds: &ArrayRef, groups: &[usize], descending: bool) -> Option<ArrayRef> {
    let compare = make_comparator(bounds, bounds, SortOptions { descending, nulls_first: true }).ok()?;
    let first = groups.iter().copied().min_by(|&a, &b| compare(a, b))?;
    bounds.logical_nulls().is_none_or(|nulls| nulls.is_valid(first)).then(|| bounds.slice(first, 1))
}

pub(super) fn row_group_bounds(metadata: &ParquetMetaData, leaf: usize, field: &Field) -> Bounds {
    let groups = metadata.row_groups();
    let statistics = |group: &'_ RowGroupMetaData| group.column(leaf).statistics().cloned();
    let nulls: UInt64Array = groups.iter().map(|group| statistics(group)?.null_count_opt()).collect();
    let schema = metadata.file_metadata().schema_descr();
    let column = schema.column(leaf);
    // Old writers compared bytes and unsigned numbers as if they were signed.
    let signed = column.sort_order().is_signed()
        && !matches!(column.physical_type(), PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY);
    let misordered = |found: Statistics| found.is_min_max_deprecated() && found.min_bytes_opt().is_some() && !signed;
    let trusted =
        column.physical_type() != PhysicalType::INT96 && !groups.iter().filter_map(statistics).any(misordered);
    let convert = std::panic::AssertUnwindSafe(|| {
        let converter = StatisticsConverter::from_column_index(leaf, field, schema).ok()?;
        Some((converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?))
    });
    let converted = if trusted { std::panic::catch_unwind(convert).ok().flatten() } else { None };
    let unknown = || new_null_array(field.data_type(), groups.len());
    let (min, max) = converted.unwrap_or_else(|| (unknown(), unknown()));
    Bounds { min, max, nulls }
}
