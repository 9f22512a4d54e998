//! The loaded rows that a later window will see again, and their stored form.

use arrow::datatypes::Fields;
use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::fingerprint::Fingerprint;
use super::order;
use crate::watermark::Mark;
use crate::{Error, Result, wire};

/// The version of the layout, and of the fingerprints and orders in it.
const FORMAT: u8 = 2;

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Remembered {
    /// For an append: a multiset, sorted by mark and fingerprint.
    pub rows: Vec<RememberedRow>,
    /// How the source was read when those fingerprints were taken.
    pub bases: Vec<Basis>,
    /// For a merge: the latest change to each key, or under `on_match: ignore` the earliest, sorted by key.
    pub keys: Vec<RememberedKey>,
    /// The lower-case columns of those keys, sorted.
    pub key_columns: Vec<String>,
    /// The sequence columns in their orders.
    pub sequence_columns: Vec<String>,
}

/// What some fingerprints were taken of. Under another basis, the same row may have another fingerprint.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub(crate) struct Basis {
    /// The lower-case columns that they cover, sorted.
    pub columns: Vec<String>,
    /// The types of those columns, as far as they are known.
    #[serde(with = "super::fields")]
    pub types: Fields,
    /// Stands for the settings by which the source was read, if they are known.
    pub reading: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RememberedRow {
    pub mark: Mark,
    pub fingerprint: Fingerprint,
    /// An index into [`Remembered::bases`].
    pub basis: u32,
    pub count: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RememberedKey {
    pub key: Fingerprint,
    pub mark: Mark,
    pub fingerprint: Fingerprint,
    pub order: Vec<u8>,
    /// After a soft delete, or under `on_match: ignore`: the order of the upsert whose values the target's row has.
    /// Empty if that is not known.
    pub kept_order: Vec<u8>,
    pub is_delete: bool,
}

impl Remembered {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.keys.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.rows.iter().map(|row| u64::from(row.count)).sum::<u64>() + self.keys.len() as u64
    }

    pub fn has_mark(&self, mark: Mark) -> bool {
        self.rows.binary_search_by_key(&mark, |row| row.mark).is_ok()
    }

    pub fn find_row(&self, mark: Mark, fingerprint: Fingerprint) -> Option<usize> {
        self.rows.binary_search_by_key(&(mark, fingerprint), |row| (row.mark, row.fingerprint)).ok()
    }

    pub fn find_key(&self, key: Fingerprint) -> Option<&RememberedKey> {
        self.keys.binary_search_by_key(&key, |entry| entry.key).ok().map(|index| &self.keys[index])
    }

    /// Adds newly loaded rows, whose fingerprints have this basis.
    pub fn add_rows(&mut self, basis: Basis, rows: impl IntoIterator<Item = RememberedRow>) {
        let basis = self.bases.iter().position(|known| *known == basis).unwrap_or_else(|| {
            self.bases.push(basis);
            self.bases.len() - 1
        }) as u32;
        self.rows.extend(rows.into_iter().map(|row| RememberedRow { basis, ..row }));
        self.rows.sort();
        self.rows.dedup_by(|twin, row| {
            let same = (twin.mark, twin.fingerprint) == (row.mark, row.fingerprint);
            if same {
                row.count += twin.count;
            }
            same
        });
    }

    /// Adds changes, which replace what was known of their keys.
    pub fn add_keys(&mut self, columns: Vec<String>, sequence: &[String], mut keys: Vec<RememberedKey>) {
        keys.append(&mut self.keys);
        keys.sort_by_key(|entry| entry.key);
        keys.dedup_by_key(|entry| entry.key);
        self.keys = keys;
        self.key_columns = columns;
        self.sequence_columns = sequence.to_vec();
    }

    /// The same keys for other sequence columns. Only the watermarks of their orders still compare.
    pub fn resequenced(&self, sequence: &[String]) -> Self {
        let mut all = Self { sequence_columns: sequence.to_vec(), ..self.clone() };
        let orders = all.keys.iter_mut().flat_map(|entry| [&mut entry.order, &mut entry.kept_order]);
        orders.for_each(|order| order.truncate(size_of::<Mark>()));
        all
    }

    /// Forgets what no window will see again.
    pub fn forget_through(&mut self, floor: Option<Mark>) {
        self.rows.retain(|row| Some(row.mark) > floor);
        self.keys.retain(|entry| Some(entry.mark) > floor);
        if self.keys.is_empty() {
            self.key_columns.clear();
            self.sequence_columns.clear();
        }
        for unused in (0..self.bases.len() as u32).rev() {
            if self.rows.iter().all(|row| row.basis != unused) {
                self.bases.remove(unused as usize);
                self.rows.iter_mut().filter(|row| row.basis > unused).for_each(|row| row.basis -= 1);
            }
        }
    }

    /// A version byte, then zstd of: the names as JSON, the rows, and the keys. Numbers are big-endian, and lists and
    /// byte strings follow their length.
    pub fn encode(&self) -> Result<Bytes> {
        fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
            out.put_u64(bytes.len() as u64);
            out.put_slice(bytes);
        }
        let mut out = Vec::new();
        put_bytes(&mut out, &serde_json::to_vec(&(&self.bases, &self.key_columns, &self.sequence_columns))?);
        out.put_u64(self.rows.len() as u64);
        for row in &self.rows {
            out.put_i128(row.mark);
            out.put_u128(row.fingerprint);
            out.put_u32(row.basis);
            out.put_u32(row.count);
        }
        out.put_u64(self.keys.len() as u64);
        for entry in &self.keys {
            out.put_u128(entry.key);
            out.put_i128(entry.mark);
            out.put_u128(entry.fingerprint);
            put_bytes(&mut out, &entry.order);
            put_bytes(&mut out, &entry.kept_order);
            out.put_u8(entry.is_delete.into());
        }
        let mut stored = vec![FORMAT];
        zstd::stream::copy_encode(&out[..], &mut stored, 1)?;
        Ok(stored.into())
    }

    pub fn decode(stored: &[u8]) -> Result<Self> {
        let decoded = match stored.split_first() {
            Some((&format @ 1..=FORMAT, packed)) => {
                zstd::decode_all(packed).ok().and_then(|plain| Self::parse(format, &plain))
            }
            _ => None,
        };
        decoded.ok_or_else(|| Error::state("the remembered rows are damaged, or from a newer version"))
    }

    fn parse(format: u8, mut input: &[u8]) -> Option<Self> {
        fn get_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
            let length = usize::try_from(input.try_get_u64().ok()?).ok()?;
            Some(input.split_off(..length)?.to_vec())
        }
        let (bases, key_columns, sequence_columns) = match format {
            1 => names_of_format_1(&get_bytes(&mut input)?)?,
            _ => serde_json::from_slice(&get_bytes(&mut input)?).ok()?,
        };
        let mut all = Self { bases, key_columns, sequence_columns, ..Self::default() };
        for _ in 0..input.try_get_u64().ok()? {
            all.rows.push(RememberedRow {
                mark: input.try_get_i128().ok()?,
                fingerprint: input.try_get_u128().ok()?,
                basis: input.try_get_u32().ok()?,
                count: input.try_get_u32().ok()?,
            });
        }
        for _ in 0..input.try_get_u64().ok()? {
            all.keys.push(RememberedKey {
                key: input.try_get_u128().ok()?,
                mark: input.try_get_i128().ok()?,
                fingerprint: input.try_get_u128().ok()?,
                order: get_bytes(&mut input)?,
                kept_order: get_bytes(&mut input)?,
                is_delete: input.try_get_u8().ok()? != 0,
            });
        }
        if format == 1 {
            for order in all.keys.iter_mut().flat_map(|key| [&mut key.order, &mut key.kept_order]) {
                *order = order::migrate(order, &all.sequence_columns);
            }
        }
        input.is_empty().then_some(all)
    }
}

/// The bases, the key columns and the sequence columns.
type Names = (Vec<Basis>, Vec<String>, Vec<String>);

/// Format 1 has only the columns of each basis.
fn names_of_format_1(json: &[u8]) -> Option<Names> {
    let (lists, key_columns, sequence_columns): (Vec<Vec<String>>, _, _) = serde_json::from_slice(json).ok()?;
    let bases = lists.into_iter().map(|columns| Basis { columns, ..Basis::default() });
    Some((bases.collect(), key_columns, sequence_columns))
}

impl Serialize for Remembered {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        wire::bytes::serialize(&self.encode().map_err(ser::Error::custom)?, serializer)
    }
}

impl<'de> Deserialize<'de> for Remembered {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&wire::bytes::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
