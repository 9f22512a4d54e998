//! As much of Thrift's compact protocol as page headers and a footer's schema need.

use super::varint;

pub(super) const I32: u8 = 5;
pub(super) const LIST: u8 = 9;
pub(super) const STRUCT: u8 = 12;
/// No struct that is read here nests deeper.
const MOST_DEPTH: usize = 4;

pub(super) fn take_number(bytes: &mut &[u8]) -> Option<i64> {
    varint::take(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Reads past a struct that holds no list. `number` is given each whole number in it, with the ids of the fields that
/// lead to it.
pub(super) fn take_struct(bytes: &mut &[u8], number: &mut impl FnMut(&[i64], i64)) -> Option<()> {
    let (mut path, mut depth) = ([0_i64; MOST_DEPTH], 0);
    loop {
        let tag = *bytes.split_off_first()?;
        if tag == 0 {
            if depth == 0 {
                return Some(());
            }
            depth -= 1;
            continue;
        }
        path[depth] = if tag >> 4 == 0 { take_number(bytes)? } else { path[depth].checked_add(i64::from(tag >> 4))? };
        match tag & 15 {
            // A boolean lies in its tag.
            1 | 2 => {}
            3 => number(&path[..=depth], bytes.split_off_first()?.cast_signed().into()),
            4..=6 => number(&path[..=depth], take_number(bytes)?),
            8 => {
                let length = usize::try_from(varint::take(bytes)?).ok()?;
                bytes.split_off(..length)?;
            }
            STRUCT => {
                depth += 1;
                *path.get_mut(depth)? = 0;
            }
            _ => return None,
        }
    }
}
