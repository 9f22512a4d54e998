//! Finding the encoding and the record format of mainframe files by trial.

use super::block::{Block, quiet};
use crate::source::PlanRequest;
use crate::{Context, Result};

/// Chooses UTF-8 where it reads as well as Latin-1: a later file in another code page is then refused, not garbled.
pub(super) async fn detect(ctx: &Context, path: &str, copybook: &str, head: &[u8]) -> Result<Block> {
    const GUESSED: &str =
        "the code page cannot be told from the data; check `encoding` if letters such as ä or [ come out wrong";
    let encoded =
        |encoding| Block::new("mainframe").with("path", path).with("copybook", copybook).with("encoding", encoding);
    if let Ok(source) = encoded("cp037").source() {
        let _reported_with_the_sample = source.check(ctx, &PlanRequest::default()).await;
    }

    let is_utf8 = is_utf8_beyond_ascii(head);
    if !is_utf8 && !is_ascii_text(head) {
        ctx.warn(GUESSED);
        // A text field may hold a line end, so fixed records that read well are not taken for lines.
        let has_lines = is_ebcdic_lines(head) && faults(ctx, &encoded("cp037")).await > 0;
        return with_record_format(ctx, encoded("cp037"), has_lines).await;
    }
    let has_lines = head.contains(&b'\n');
    let utf8 = with_record_format(ctx, encoded("utf-8"), has_lines).await?;
    if is_utf8 {
        ctx.warn(
            "the text is UTF-8; if its fields are padded by characters, not bytes, set `lengths_count: characters`",
        );
        return Ok(utf8);
    }
    let latin1 = with_record_format(ctx, encoded("iso-8859-1"), has_lines).await?;
    if faults(ctx, &utf8).await <= faults(ctx, &latin1).await {
        return Ok(utf8);
    }
    ctx.warn(GUESSED);
    Ok(latin1)
}

/// The malformed records of a sample. One that cannot be read is worse than any.
async fn faults(ctx: &Context, block: &Block) -> usize {
    block.sample(&quiet(ctx)).await.map_or(usize::MAX, |sample| sample.malformed.len())
}

/// Tries each record format. Those with length prefixes come first, as a file rarely fits them by chance.
async fn with_record_format(ctx: &Context, unstated: Block, has_lines: bool) -> Result<Block> {
    let framed = |format| unstated.clone().with("record_format", format);
    // The ways in which a length prefix may differ from IBM's.
    let little_endian = |block: Block| block.with("length_header.byte_order", "little");
    let uncounted = |block: Block| block.with("length_header.counts_itself", "false");
    let mut trials = vec![
        framed("variable_blocked"),
        framed("variable"),
        little_endian(framed("variable")),
        uncounted(framed("variable")),
        uncounted(little_endian(framed("variable"))),
    ];
    trials.extend(has_lines.then(|| framed("lines")));
    for trial in trials {
        match trial.sample(&quiet(ctx)).await {
            Ok(sample) if sample.malformed.len() * 10 < sample.rows() => return Ok(trial),
            _ => ctx.check_cancelled()?,
        }
    }
    // Written out, `fixed` would switch off the source's refusal of a file that is framed otherwise.
    Ok(if unstated.sample(&quiet(ctx)).await.is_ok() { framed("fixed") } else { unstated })
}

/// `head` may end inside a character.
fn is_utf8_beyond_ascii(head: &[u8]) -> bool {
    match std::str::from_utf8(head) {
        Ok(text) => !text.is_ascii(),
        Err(error) => error.error_len().is_none() && !head[..error.valid_up_to()].is_ascii(),
    }
}

/// Whether `head` has line ends, and no sign of a packed or binary field that could hold their bytes.
fn is_ebcdic_lines(head: &[u8]) -> bool {
    let is_end = |byte: &u8| matches!(byte, 0x15 | 0x25);
    // Tab, CR, the shifts round double-byte text, and the end-of-file mark.
    let is_text = |byte: &u8| matches!(byte, 0x05 | 0x0D..=0x0F | 0x1A | 0x40..);
    head.iter().any(is_end) && head.iter().all(|byte| is_end(byte) || is_text(byte))
}

/// Spaces, digits and capitals fill most records, and EBCDIC has them elsewhere.
pub(super) fn is_ascii_text(head: &[u8]) -> bool {
    let ascii = head.iter().filter(|byte| **byte == b' ' || byte.is_ascii_alphanumeric()).count();
    ascii > head.iter().filter(|byte| matches!(byte, 0x40 | 0xC1..=0xE9 | 0xF0..=0xF9)).count()
}
