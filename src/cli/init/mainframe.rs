//! Finding the encoding and the record format of mainframe files by trial.

use super::block::{Block, quiet};
use crate::source::PlanRequest;
use crate::{Context, Result};

/// Tries each record format. Those with length prefixes come first, as a file rarely fits them by chance.
pub(super) async fn detect(ctx: &Context, path: &str, copybook: &str, head: &[u8]) -> Result<Block> {
    let is_ascii = is_ascii_text(head);
    if !is_ascii {
        ctx.warn(
            "the code page cannot be told from the data; check `encoding` if letters such as ä or [ come out wrong",
        );
    }
    let encoding = if is_ascii { "iso-8859-1" } else { "cp037" };
    let unstated = Block::new("mainframe").with("path", path).with("copybook", copybook).with("encoding", encoding);
    if let Ok(source) = unstated.source() {
        let _reported_with_the_sample = source.check(ctx, &PlanRequest::default()).await;
    }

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
    trials.extend((is_ascii && head.contains(&b'\n')).then(|| framed("lines")));
    for trial in trials {
        match trial.sample(&quiet(ctx)).await {
            Ok(sample) if sample.malformed.len() * 10 < sample.rows() => return Ok(trial),
            _ => ctx.check_cancelled()?,
        }
    }
    // Written out, `fixed` would switch off the source's refusal of a file that is framed otherwise.
    Ok(if unstated.sample(&quiet(ctx)).await.is_ok() { framed("fixed") } else { unstated })
}

/// Spaces, digits and capitals fill most records, and EBCDIC has them elsewhere.
pub(super) fn is_ascii_text(head: &[u8]) -> bool {
    let ascii = head.iter().filter(|byte| **byte == b' ' || byte.is_ascii_alphanumeric()).count();
    ascii > head.iter().filter(|byte| matches!(byte, 0x40 | 0xC1..=0xE9 | 0xF0..=0xF9)).count()
}
