//! Dividing a file among threads.
//!
//! A piece starts with the first record at or after each multiple of `split_bytes`, whatever the number of threads, so
//! a row keeps its position when the file grows.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use highwater_core::files::{FileInfo, FileSet};
use highwater_core::source::Split;
use highwater_core::{Context, Error, Result};

use crate::records::{FileFormat, Framing, HEAD_BYTES, Records, Span, spare_bytes};

const MAX_PIECES: u64 = 100_000;

/// With `whole`, the file is one split.
pub(crate) async fn of_file(
    ctx: &Context,
    files: &FileSet,
    format: &Arc<FileFormat>,
    file: FileInfo,
    whole: bool,
) -> Result<Vec<Split>> {
    let step = if whole { u64::MAX } else { format.options.split_bytes };
    let mut spans = vec![Span::default()];
    // A file that is one piece anyway, and whose size raises no doubt, is not opened just to see how it starts.
    let is_one_piece = file.size <= step && spare(format, &file).is_none_or(|bytes| bytes == 0);
    match format.framing {
        _ if is_one_piece || files.is_compressed(ctx, &file).await? => {}
        _ if file.size / step > MAX_PIECES => {
            let message = format!("`split_bytes: {step}` would cut {} into more than {MAX_PIECES} pieces", file.name);
            return Err(Error::config(message).with_hint("raise it: it counts bytes, so 32 MiB is 33554432"));
        }
        Framing::Fixed(length) => {
            check_size(ctx, files, format, &file, length).await?;
            spans.extend(fixed_starts(format, file.size, length as u64, step));
        }
        _ => {
            let records =
                Records::new(format.clone(), &file.name, files.open(ctx, &file).await?, Span::default(), file.size);
            let ctx = ctx.clone();
            spans.extend(tokio::task::spawn_blocking(move || walked_starts(&ctx, records, step)).await??);
        }
    }
    let ends: Vec<_> = spans[1..].iter().map(|next| Some(next.start)).chain([None]).collect();
    let split = |(span, end): (Span, Option<u64>)| {
        Split::of_file(&file, span.start)
            .with_bytes(end.unwrap_or(file.size) - span.start)
            .with_data(&Span { end, ..span })
    };
    spans.into_iter().zip(ends).map(split).collect()
}

/// The bytes after the last whole record, if records are fixed.
fn spare(format: &FileFormat, file: &FileInfo) -> Option<u64> {
    let Framing::Fixed(length) = format.framing else { return None };
    let margins = format.options.header_bytes.saturating_add(format.options.trailer_bytes as u64);
    Some(file.size.saturating_sub(margins) % length as u64)
}

/// Refuses a file that is not whole records before any of it is decoded.
async fn check_size(ctx: &Context, files: &FileSet, format: &FileFormat, file: &FileInfo, length: usize) -> Result<()> {
    let (start, end) = (format.options.header_bytes, file.size.saturating_sub(format.options.trailer_bytes as u64));
    let size = end.saturating_sub(start);
    let spare = spare(format, file).unwrap_or(0);
    if spare == 0 {
        return Ok(());
    }
    let head = fetch(ctx, files, file, start..file.size.min(start + HEAD_BYTES as u64)).await?;
    let spare = fetch(ctx, files, file, end - spare..end).await?;
    Err(format.misfit(&file.name, &head, spare_bytes(size, length, &spare)))
}

async fn fetch(ctx: &Context, files: &FileSet, file: &FileInfo, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    files.open_range(ctx, file, range).await?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn fixed_starts(format: &FileFormat, size: u64, length: u64, step: u64) -> impl Iterator<Item = Span> {
    let options = &format.options;
    let records = size.saturating_sub(options.header_bytes).saturating_sub(options.trailer_bytes as u64) / length;
    let (data_end, each) = (records.saturating_sub(options.trailer_records as u64), step.div_ceil(length));
    let firsts = (1..).map_while(move |piece| each.checked_mul(piece)).take_while(move |&first| first < data_end);
    firsts.filter(|&first| first > options.header_records).map(move |first| Span {
        start: options.header_bytes + first * length,
        end: None,
        records_before: first,
    })
}

/// Nothing marks the start of a variable record, so the lengths are followed through the whole file.
fn walked_starts(ctx: &Context, mut records: Records, step: u64) -> Result<Vec<Span>> {
    let (mut spans, mut due) = (Vec::new(), step);
    while records.advance()? {
        ctx.check_cancelled()?;
        for (records_before, record) in (records.before()..).zip(records.block()) {
            if let Some(start) = record.restart.filter(|&start| start >= due) {
                spans.push(Span { start, end: None, records_before });
                due = (start / step + 1).saturating_mul(step);
            }
        }
    }
    Ok(spans)
}
