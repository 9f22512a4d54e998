//! Adding rows. The scan has staged them already, without those that earlier runs loaded.

use arrow::datatypes::{DataType, Fields};

use super::Written;
use crate::engine::batches;
use crate::engine::pass::{Pass, Read};
use crate::state::remembered::{Basis, Remembered};
use crate::types::{counterparts, sql_name, storable_fields};
use crate::{Error, Result, TargetCounts};

pub(super) fn write(pass: &Pass, read: &Read) -> Result<Written> {
    add_to(Remembered::clone(&pass.progress.remembered), pass, read)
}

/// Adds the rows, and notes in `remembered` those that a later window will see again.
pub(super) fn add_to(mut remembered: Remembered, pass: &Pass, read: &Read) -> Result<Written> {
    let scanned = &read.scanned;
    let fields = pass.fields(scanned)?;
    refuse_repeats(pass, read)?;
    remember(&mut remembered, read)?;
    Ok(Written {
        fields,
        receipts: scanned.receipts.clone(),
        rows: scanned.counts,
        counts: TargetCounts { inserted: scanned.counts.loaded, ..TargetCounts::default() },
        remembered,
    })
}

/// Notes the loaded rows of `read` that a later window may see again.
pub(in crate::engine) fn remember(remembered: &mut Remembered, read: &Read) -> Result<()> {
    remembered.add_rows(basis_of(read)?, read.scanned.fresh.iter().copied());
    Ok(())
}

fn basis_of(read: &Read) -> Result<Basis> {
    let seen = &read.scanned.shape.seen;
    Ok(Basis {
        columns: batches::folded_names(seen.iter().map(|field| field.name())),
        types: storable_fields(seen)?,
        reading: Some(read.step.demand.request.reading.clone()),
    })
}

/// Refuses rows that may be remembered ones which are now read in another way.
fn refuse_repeats(pass: &Pass, read: &Read) -> Result<()> {
    let now = basis_of(read)?;
    let mut doubtful = read.scanned.doubtful_bases.iter().map(|index| &pass.progress.remembered.bases[*index as usize]);
    let Some(change) = doubtful.find_map(|then| describe_change(then, &now)) else { return Ok(()) };
    let mark = pass.engine.owner().mark_text(pass.progress)?.unwrap_or_default();
    Err(Error::state(format!("{change}, so rows that were loaded already cannot be told from new ones")).with_hint(
        format!(
            "count all rows up to the mark as loaded with `highwater state set FILE '{mark}'`, or reload with \
             `--full-refresh`"
        ),
    ))
}

/// Why a row may have another fingerprint `now` than it had `then`, if it may.
fn describe_change(then: &Basis, now: &Basis) -> Option<String> {
    if then.reading.is_some() && then.reading != now.reading {
        return Some("the settings by which the source is read have changed".to_owned());
    }
    then.types.iter().zip(counterparts(&then.types, &now.types)).find_map(|(field, counterpart)| {
        let (name, old, new) = (field.name(), field.data_type(), now.types[counterpart?].data_type());
        match (old, new) {
            // The scan compares these as floats.
            (DataType::Float32, DataType::Float64) => None,
            _ if print_alike(old, new) => None,
            (_, DataType::Utf8) => Some(format!("`{name}` now mixes text with other values")),
            (DataType::Struct(_) | DataType::List(_), _) => Some(format!("a field of `{name}` has another type now")),
            _ => Some(format!("`{name}` was {} and is now {}", sql_name(old), sql_name(new))),
        }
    })
}

/// Whether a value of the `old` type keeps its canonical text as the `new` one.
fn print_alike(old: &DataType, new: &DataType) -> bool {
    let is_number = |data_type: &DataType| data_type.is_numeric() && *data_type != DataType::Float32;
    let is_bytes = |data_type: &DataType| matches!(data_type, DataType::Utf8 | DataType::Binary);
    match (old, new) {
        (DataType::Null, _) | (_, DataType::Null) => true,
        (DataType::Struct(old), DataType::Struct(new)) => fields_print_alike(old, new),
        (DataType::List(old), DataType::List(new)) | (DataType::Map(old, _), DataType::Map(new, _)) => {
            print_alike(old.data_type(), new.data_type())
        }
        _ if is_number(old) => is_number(new),
        _ if is_bytes(old) => is_bytes(new),
        _ if old.is_temporal() => new.is_temporal(),
        _ => old == new,
    }
}

fn fields_print_alike(old: &Fields, new: &Fields) -> bool {
    let mut pairs = old.iter().zip(counterparts(old, new));
    pairs.all(|(old, index)| index.is_none_or(|index| print_alike(old.data_type(), new[index].data_type())))
}
