//! The distinct values of a column chunk.

use std::hint::select_unpredictable;

use super::values::{SHORT_TEXT, Values, head, masks, words};

/// Past either limit, looking values up costs more than it saves.
const MOST_ENTRIES: usize = 1 << 17;
const MOST_BYTES: usize = 2 << 20;
const FIRST_SLOTS: usize = 512;
/// A larger table falls out of the processor's cache between batches.
const CACHED_SLOTS: usize = 8192;
const FREE: u32 = u32::MAX;
/// The first is the golden ratio, which spreads neighbouring numbers with hardly a collision.
const FACTORS: [u64; 4] = [0x9e37_79b9_7f4a_7c15, 0xc2b2_ae3d_27d4_eb4f, 0x1656_67b1_9e37_79f9, 0xd6e8_feb8_6659_fd93];

/// An open-addressed hash table over the plain bytes of the dictionary page.
pub(super) struct Dictionary {
    /// The page, then [`SHORT_TEXT`] zeros, so that any entry can be read at a fixed size.
    bytes: Vec<u8>,
    /// The index of an entry, or [`FREE`].
    slots: Vec<u32>,
    /// For each entry, where it starts in the page, and its hash.
    starts: Vec<u32>,
    hashes: Vec<u64>,
    /// The hash is quick rather than strong, so values that defeat it end the dictionary.
    crowded: bool,
}

/// Words of zeros add nothing, so any number of words that covers a value gives the same hash.
#[inline(always)]
fn digest<const N: usize>(start: u64, words: [u64; N]) -> u64 {
    (0..N).fold(start, |hash, word| hash.wrapping_add(words[word].wrapping_mul(FACTORS[word])))
}

#[inline(always)]
fn text_hash<const N: usize>(length: usize, head: [u64; N]) -> u64 {
    let hash = digest(length as u64, head);
    (hash ^ hash >> 32).wrapping_mul(FACTORS[0])
}

#[inline(always)]
fn number_hash<const N: usize>(value: [u8; N]) -> u64 {
    let bits = u64::from_le_bytes(std::array::from_fn(|at| value.get(at).copied().unwrap_or(0)));
    digest(0, [bits ^ bits >> 32])
}

#[inline(always)]
fn home(hash: u64, slots: &[u32]) -> usize {
    (hash >> (slots.len().leading_zeros() + 1 + 64 - usize::BITS)) as usize
}

impl Dictionary {
    /// A dictionary of a chunk's first page, with that page's `indices`, if it looks as if one will suit the chunk.
    pub(super) fn if_it_pays(values: &Values, indices: &mut Vec<u32>) -> Option<Self> {
        if matches!(values, Values::Booleans(_) | Values::WideDecimals(..)) {
            return None;
        }
        let (bytes, slots) = (vec![0; SHORT_TEXT], vec![FREE; FIRST_SLOTS]);
        let mut dictionary = Self { bytes, slots, starts: Vec::new(), hashes: Vec::new(), crowded: false };
        dictionary.index(values, indices);

        // A value that only repeats its neighbour, as in a sorted key, says nothing of how many there are. Among
        // `draws` independent ones from n, about draws² / 2n are repeats.
        let draws = indices.chunk_by(|a, b| a == b).count();
        let (entries, repeats) = (dictionary.len(), draws - dictionary.len());
        let expected = if 2 * entries <= draws { entries } else { (draws * draws / (2 * repeats).max(1)).max(entries) };
        let fits =
            repeats > 0 && expected <= MOST_ENTRIES && expected * (dictionary.plain().len() / entries) <= MOST_BYTES;
        let long_runs = draws * 16 <= indices.len();
        (entries > 0 && (fits || long_runs)).then_some(dictionary)
    }

    pub(super) fn len(&self) -> usize {
        self.hashes.len()
    }

    pub(super) fn plain(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - SHORT_TEXT]
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() > MOST_ENTRIES || self.plain().len() > MOST_BYTES || self.crowded
    }

    /// Sets `indices` to the entry of each value, adding those that are new.
    pub(super) fn index(&mut self, values: &Values, indices: &mut Vec<u32>) {
        match values {
            Values::Int32(values) => self.index_numbers(values, i32::to_le_bytes, indices),
            Values::Int64(values) => self.index_numbers(values, i64::to_le_bytes, indices),
            Values::Float(values) => self.index_numbers(values, f32::to_le_bytes, indices),
            Values::Double(values) => self.index_numbers(values, f64::to_le_bytes, indices),
            Values::Text(offsets, bytes) => {
                indices.resize(offsets.len() - 1, 0);
                match offsets.windows(2).map(|pair| pair[1] - pair[0]).fold(0, i32::max) {
                    0..=8 => self.index_text::<1>(offsets, bytes, indices),
                    9..=16 => self.index_text::<2>(offsets, bytes, indices),
                    17..=24 => self.index_text::<3>(offsets, bytes, indices),
                    _ => self.index_text::<4>(offsets, bytes, indices),
                }
            }
            Values::Booleans(_) | Values::WideDecimals(..) => indices.clear(),
        }
    }

    // Both kinds of value are looked up in passes. The early ones have no hard branch, so their cache misses overlap:
    // they settle each value whose entry is in its home slot, and leave the others `FREE` for the last.

    fn index_numbers<T: Copy, const N: usize>(
        &mut self,
        values: &[T],
        to_bytes: impl Fn(T) -> [u8; N],
        indices: &mut Vec<u32>,
    ) {
        let (slots, (entries, _)) = (self.slots.as_slice(), self.plain().as_chunks::<N>());
        indices.clear();
        indices.extend(values.iter().map(|&value| slots[home(number_hash(to_bytes(value)), slots)]));
        for (index, &value) in indices.iter_mut().zip(values) {
            *index = select_unpredictable(entries.get(*index as usize) == Some(&to_bytes(value)), *index, FREE);
        }
        for (index, &value) in indices.iter_mut().zip(values).filter(|(index, _)| **index == FREE) {
            *index = self.find_or_add(number_hash(to_bytes(value)), [], &to_bytes(value));
        }
    }

    #[inline(never)]
    fn index_text<const WORDS: usize>(&mut self, offsets: &[i32], bytes: &[u8], indices: &mut [u32]) {
        let (slots, starts, page) = (self.slots.as_slice(), self.starts.as_slice(), self.bytes.as_slice());
        let short_value = |pair: &[i32]| {
            let (start, length) = (pair[0] as u32 as usize, (pair[1] - pair[0]) as u32 as usize);
            if length > 8 * WORDS {
                return None;
            }
            let value = bytes.get(start..start + 8 * WORDS)?;
            let (value, masks) = (words::<WORDS>(value), masks::<WORDS>(length));
            Some((length, masks, std::array::from_fn::<u64, WORDS, _>(|word| value[word] & masks[word])))
        };
        let home_of = |pair| short_value(pair).map_or(0, |(length, _, head)| home(text_hash(length, head), slots));
        let is_entry = |index: u32, pair| {
            let (length, masks, head) = short_value(pair)?;
            let at = *starts.get(index as usize)? as usize;
            let (prefix, entry) = page.get(at..at + 4 + 8 * WORDS)?.split_first_chunk()?;
            let (other_length, entry) = (u64::from(u32::from_le_bytes(*prefix) ^ length as u32), words::<WORDS>(entry));
            Some((0..WORDS).fold(other_length, |all, word| all | (entry[word] & masks[word] ^ head[word])) == 0)
        };
        if slots.len() <= CACHED_SLOTS {
            for (index, pair) in indices.iter_mut().zip(offsets.windows(2)) {
                let found = slots[home_of(pair)];
                *index = select_unpredictable(is_entry(found, pair).unwrap_or(false), found, FREE);
            }
        } else {
            indices.iter_mut().zip(offsets.windows(2)).for_each(|(index, pair)| *index = home_of(pair) as u32);
            indices.iter_mut().for_each(|index| *index = slots[*index as usize]);
            for (index, pair) in indices.iter_mut().zip(offsets.windows(2)) {
                *index = select_unpredictable(is_entry(*index, pair).unwrap_or(false), *index, FREE);
            }
        }
        for (index, pair) in indices.iter_mut().zip(offsets.windows(2)).filter(|(index, _)| **index == FREE) {
            let (rest, length) = (&bytes[pair[0] as usize..], (pair[1] - pair[0]) as usize);
            let mut hash = text_hash(length, head(rest, length));
            for at in (SHORT_TEXT..length).step_by(SHORT_TEXT) {
                hash = text_hash(hash.rotate_left(29) as usize, head(&rest[at..], length - at));
            }
            *index = self.find_or_add(hash, (length as u32).to_le_bytes(), &rest[..length]);
        }
    }

    #[inline(always)]
    fn find_or_add<const N: usize>(&mut self, hash: u64, prefix: [u8; N], value: &[u8]) -> u32 {
        let (home, mask) = (home(hash, &self.slots), self.slots.len() - 1);
        let mut place = home;
        while self.slots[place & mask] != FREE {
            let index = self.slots[place & mask] as usize;
            if self.hashes[index] == hash {
                let entry = &self.bytes[self.starts[index] as usize..];
                if entry.starts_with(&prefix) && entry[N..].starts_with(value) {
                    return index as u32;
                }
            }
            place += 1;
        }
        self.crowded |= place - home > 256;

        let (index, start) = (self.len() as u32, self.plain().len());
        self.slots[place & mask] = index;
        self.starts.push(start as u32);
        self.hashes.push(hash);
        self.bytes.truncate(start);
        self.bytes.extend_from_slice(&prefix);
        self.bytes.extend_from_slice(value);
        self.bytes.extend_from_slice(&[0; SHORT_TEXT]);
        // A collision takes the slow pass, so the table stays sparse.
        if self.len() * 4 > self.slots.len() {
            self.grow();
        }
        index
    }

    #[cold]
    fn grow(&mut self) {
        let factor = if self.slots.len() < CACHED_SLOTS { 4 } else { 2 };
        self.slots = vec![FREE; self.slots.len() * factor];
        for (index, &hash) in self.hashes.iter().enumerate() {
            let mut place = home(hash, &self.slots);
            while self.slots[place] != FREE {
                place = (place + 1) & (self.slots.len() - 1);
            }
            self.slots[place] = index as u32;
        }
    }
}
