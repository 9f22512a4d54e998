//! Parquet's mix of runs and bit-packing, for definition levels and dictionary indices.

use super::varint;

/// Numbers are packed, and tested for a run, so many at a time.
const BLOCK: usize = 32;
/// A packed run of so many numbers still has a header of one byte, as other writers' runs do.
const MOST_PACKED: usize = 15 * BLOCK;

/// The bits that numbers up to `highest` need. Some readers fail on none.
pub fn width_of(highest: usize) -> usize {
    (usize::BITS - (highest | 1).leading_zeros()) as usize
}

/// The instance of `$function` for a width from 1 to 32.
macro_rules! for_width {
    ($function:ident, $width:expr) => {
        for_width!($function, $width, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    };
    ($function:ident, $width:expr, $($each:literal)*) => {
        [$($function::<$each>),*][$width - 1]
    };
}

pub fn put_run(value: u32, count: usize, width: usize, out: &mut Vec<u8>) {
    varint::put((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

pub fn encode(mut numbers: &[u32], width: usize, out: &mut Vec<u8>) {
    let pack: fn(&[u32], &mut Vec<u8>) = for_width!(pack, width);
    let is_run = |block: &[u32]| block[0] == block[block.len() - 1] && block.iter().all(|&number| number == block[0]);
    while let Some(&first) = numbers.first() {
        let window = &numbers[..numbers.len().min(MOST_PACKED)];
        let mut count = window.chunks(BLOCK).position(is_run).map_or(window.len(), |blocks| blocks * BLOCK);
        if count == 0 {
            count = numbers.iter().position(|&number| number != first).unwrap_or(numbers.len());
            put_run(first, count, width, out);
        } else {
            out.push((count.div_ceil(8) << 1 | 1) as u8);
            pack(&numbers[..count], out);
        }
        numbers = &numbers[count..];
    }
}

/// Packs `numbers`, and zeros up to a multiple of eight.
fn pack<const WIDTH: usize>(numbers: &[u32], out: &mut Vec<u8>) {
    let mut pack_group = |group: &[u32; 8]| {
        let mut words = [0_u64; 5];
        for (index, &number) in group.iter().enumerate() {
            let (word, shift) = (index * WIDTH / 64, index * WIDTH % 64);
            words[word] |= u64::from(number) << shift;
            if shift + WIDTH > 64 {
                words[word + 1] |= u64::from(number) >> (64 - shift);
            }
        }
        out.extend_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..WIDTH]);
    };
    let (groups, rest) = numbers.as_chunks();
    groups.iter().for_each(&mut pack_group);
    if !rest.is_empty() {
        pack_group(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    }
}

/// `None` if `bytes` do not hold `count` numbers.
pub fn decode(mut bytes: &[u8], width: usize, count: usize) -> Option<Vec<u32>> {
    if width == 0 || width > 32 {
        return (width == 0).then(|| vec![0; count]);
    }
    let unpack: fn(&[u8], &mut Vec<u32>) = for_width!(unpack, width);
    let mut numbers = Vec::with_capacity(count + 8);
    while numbers.len() < count {
        let header = varint::take(&mut bytes)?;
        let (length, missing) = (usize::try_from(header >> 1).ok()?, count - numbers.len());
        if header & 1 == 0 {
            let mut number = [0; 4];
            number[..width.div_ceil(8)].copy_from_slice(bytes.split_off(..width.div_ceil(8))?);
            numbers.resize(numbers.len() + length.min(missing), u32::from_le_bytes(number));
        } else {
            // Some writers leave out the padding of the last group.
            let wanted = length.saturating_mul(8).min(missing);
            let packed = bytes.split_off(..(wanted.div_ceil(8) * width).min(bytes.len()))?;
            if packed.len() * 8 < wanted * width {
                return None;
            }
            unpack(packed, &mut numbers);
        }
    }
    numbers.truncate(count);
    Some(numbers)
}

fn unpack<const WIDTH: usize>(packed: &[u8], numbers: &mut Vec<u32>) {
    let unpack_group = |padded: &[u8; 40]| -> [u32; 8] {
        std::array::from_fn(|index| {
            let word = u64::from_le_bytes(std::array::from_fn(|byte| padded[index * WIDTH / 8 + byte]));
            (word >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32
        })
    };
    for start in (0..packed.len()).step_by(WIDTH) {
        let rest = &packed[start..];
        numbers.extend_from_slice(&match rest.first_chunk() {
            Some(padded) => unpack_group(padded),
            None => {
                let mut padded = [0; 40];
                padded[..rest.len()].copy_from_slice(rest);
                unpack_group(&padded)
            }
        });
    }
}

/// Writes the definition levels that start a page: their size, then what `write` adds.
pub fn put_levels(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_le_bytes());
}

/// Writes the values of a dictionary-encoded page.
pub fn put_indices(indices: &[u32], entries: usize, out: &mut Vec<u8>) {
    let width = width_of(entries.saturating_sub(1));
    out.push(width as u8);
    encode(indices, width, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for width in 1..=32 {
            let mut numbers = Vec::new();
            for _ in 0..random.usize(300..900) {
                let repeats = if random.u8(..20) == 0 { random.usize(..100) } else { 1 };
                numbers.extend(std::iter::repeat_n(random.u32(..) >> (32 - width), repeats));
            }
            let mut bytes = Vec::new();

            encode(&numbers, width, &mut bytes);

            assert_eq!(decode(&bytes, width, numbers.len()), Some(numbers.clone()), "width {width}");
            assert_eq!(decode(&bytes, width, numbers.len() + 8), None);
        }
    }
}
