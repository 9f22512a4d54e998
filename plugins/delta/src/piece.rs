//! The part of a data file that one split reads.

use std::ops::Range;

use highwater_core::arrow::datatypes::SchemaRef;
use highwater_core::sink::BatchStream;
use highwater_core::watermark::Window;
use highwater_core::{Result, types};
use highwater_formats::Reader;
use serde::{Deserialize, Serialize};

use crate::deletion_vector::DeletionVector;
use crate::log::{self, DataFile, Table};
use crate::scan::OpenFile;
use crate::schema::Layout;

/// A larger file is divided.
const PIECE_BYTES: u64 = 32 << 20;
const MOST_PIECES: u64 = 4096;

/// Some rows of a data file. It is plain data.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Piece {
    file: DataFile,
    /// Only the row groups whose middle lies in these bytes, so that planning needs no footer.
    bytes: Option<Range<u64>>,
    /// Only the rows that this vector deletes.
    within: Option<DeletionVector>,
}

impl Piece {
    /// The live rows of `file`.
    fn whole(file: &DataFile) -> Self {
        let mut file = file.reference();
        // The protocol reads an empty partition value as NULL.
        file.partition_values.iter_mut().flatten().for_each(|(_, value)| drop(value.take_if(|value| value.is_empty())));
        Self { file, bytes: None, within: None }
    }

    /// The live rows of `file`, in pieces of a size for one thread, or in one if it must be `kept_whole`.
    pub fn divide(file: &DataFile, kept_whole: bool) -> Vec<Self> {
        let size = file.size.unwrap_or(0);
        let count = size.div_ceil(PIECE_BYTES).min(MOST_PIECES);
        if kept_whole || count <= 1 {
            return vec![Self::whole(file)];
        }
        let step = size.div_ceil(count);
        (0..count)
            .map(|index| Self { bytes: Some(index * step..(index + 1).saturating_mul(step)), ..Self::whole(file) })
            .collect()
    }

    /// The rows that are live in `file` and not in `other`, which is the same file with another deletion vector.
    pub fn difference(file: &DataFile, other: &DataFile) -> Option<Self> {
        Some(Self { within: Some(other.deletion_vector.clone()?), ..Self::whole(file) })
    }

    /// Names it in messages.
    pub fn label(&self) -> String {
        match &self.bytes {
            Some(bytes) => format!("{}, from about byte {}", self.file.name(), bytes.start),
            None => self.file.name(),
        }
    }

    /// About its stored size.
    pub fn bytes(&self) -> u64 {
        self.bytes.as_ref().map_or(self.file.size.unwrap_or(0), |bytes| bytes.end - bytes.start)
    }

    /// The first of the files that it needs which no longer exists.
    pub async fn missing_file(&self, table: &Table) -> Result<Option<String>> {
        let mut files = vec![table.locate(&self.file.path)?];
        for vector in self.file.deletion_vector.iter().chain(&self.within) {
            files.extend(vector.file(table)?);
        }
        for file in files {
            if log::size_of(&file).await?.is_none() {
                return Ok(Some(file.to_string()));
            }
        }
        Ok(None)
    }

    /// Streams its rows with exactly the schema `columns`. Row groups that are outside `window` may be left out.
    pub async fn read(
        &self,
        table: &Table,
        layout: &Layout,
        columns: &SchemaRef,
        window: Option<&Window>,
    ) -> Result<BatchStream> {
        let file = OpenFile::open(table, &self.file).await?;
        let mut groups: Vec<_> = (0..file.reader.metadata().num_row_groups()).collect();
        if let Some(bytes) = &self.bytes {
            let mut end = 0;
            let last = self.file.size.unwrap_or(0).saturating_sub(1);
            groups.retain(|&group| {
                let size = file.reader.metadata().row_group(group).compressed_size().unsigned_abs();
                end += size;
                bytes.contains(&(end - size / 2).min(last))
            });
        }
        if let Some(wanted) = window.and_then(|window| in_window(&file.reader, layout, window)) {
            groups.retain(|&group| wanted[group]);
        }
        let rows: Option<Vec<_>> = match &self.within {
            Some(vector) => Some((vector.load(table).await? - &file.deleted).iter().collect()),
            None => None,
        };
        file.read(layout, columns, Some(&groups), rows.as_deref())
    }
}

/// `None` if the file does not store the watermark's column under a known name and in the table's type.
fn in_window(reader: &Reader, layout: &Layout, window: &Window) -> Option<Vec<bool>> {
    let column = window.column.as_deref().filter(|column| !layout.is_partition(column) && !layout.maps_by_id())?;
    let (path, field) = (layout.physical_path(column)?, types::field(layout.schema(), column)?);
    let leaf =
        reader.leaves().iter().position(|leaf| leaf.path == path && leaf.field.data_type() == field.data_type())?;
    Some(reader.row_groups_in_window(leaf, window))
}
