//! The cases in which state does not belong to the pipeline that finds it.

use super::document::{Definition, Document};
use crate::config::PipelineConfig;
use crate::source::Tracking;
use crate::types::same_name;
use crate::{Error, Result};

/// The hint of every refusal that damaged or misplaced state causes.
pub(crate) const RECOVERY_HINT: &str =
    "say how far the target has come with `highwater state set FILE VALUE`, or reload it with `--full-refresh`";

/// The hint of every refusal that a changed watermark causes.
pub(crate) const REDEFINE_HINT: &str = "change it back; or give the mark in the new terms with `highwater state set FILE VALUE`; or reload with `--full-refresh`";

/// [`RECOVERY_HINT`], for a pipeline that may have no mark to set.
pub(super) fn recovery_hint(tracking: Tracking) -> &'static str {
    match tracking {
        Tracking::Files => {
            "reload the target with `--full-refresh`; or forget the loaded files with `highwater state reset FILE`, \
             move them out of the source, and run with `--allow-existing`"
        }
        _ => RECOVERY_HINT,
    }
}

pub(crate) fn store_needed() -> Error {
    Error::config("the target cannot carry state").with_hint("set `load.watermark_store`")
}

pub(super) fn definition(config: &PipelineConfig, watermark_type: Option<String>) -> Definition {
    let load = &config.load;
    Definition {
        column: load.watermark_column.clone(),
        expression: load.watermark_expression.as_ref().map(|sql| sql.trim().to_owned()),
        watermark_type,
        timezone: load.watermark_timezone.clone().unwrap_or_else(|| "UTC".to_owned()),
    }
}

fn describe(tracking: Tracking) -> &'static str {
    match tracking {
        Tracking::Watermark => "a watermark",
        Tracking::Files => "a list of files",
        Tracking::Cursor | Tracking::None => "the source's own position",
    }
}

pub(crate) fn check_definition(document: &Document, config: &PipelineConfig, tracking: Tracking) -> Result<()> {
    let changed = |what: &str, old: &str, new: &str| {
        Error::state(format!("{what} changed from {old} to {new}")).with_hint(REDEFINE_HINT)
    };
    if document.tracking != tracking {
        return Err(changed("what the pipeline keeps track of", describe(document.tracking), describe(tracking)));
    }
    let Some(old) = &document.watermark else { return Ok(()) };
    let new = definition(config, config.load.watermark_type.clone());
    let name = |definition: &Definition| {
        format!("`{}`", definition.column.as_deref().or(definition.expression.as_deref()).unwrap_or_default())
    };
    let same_column = same_name(old.column.as_deref().unwrap_or_default(), new.column.as_deref().unwrap_or_default());
    if !same_column || old.expression != new.expression {
        return Err(changed("the watermark's column or expression", &name(old), &name(&new)));
    }
    if !same_name(&old.timezone, &new.timezone) {
        return Err(changed("the watermark's time zone", &old.timezone, &new.timezone));
    }
    match (&old.watermark_type, &new.watermark_type) {
        (Some(old), Some(new)) if old != new => Err(changed("the watermark's type", old, new)),
        _ => Ok(()),
    }
}

pub(crate) fn check_identity(stored: Option<&str>, found: &str) -> Result<()> {
    match stored {
        Some(stored) if stored != found => Err(Error::state(format!("the source changed: the state belongs to `{stored}`, but the source is now `{found}`"))
            .with_hint("if it is the same data in a new place, run `highwater state rebind FILE`; otherwise reload with `--full-refresh`")),
        _ => Ok(()),
    }
}

/// A store may be behind the target. Anything else means that one of them was replaced.
pub(super) fn disagreement(in_target: Option<&Document>, copy: &Document) -> Option<Error> {
    let describe = |document: &Document| {
        format!("commit {} with the mark {}", document.sequence, document.position().as_deref().unwrap_or("unset"))
    };
    let agrees = match in_target {
        Some(document) => document == copy || (document.lineage == copy.lineage && document.sequence > copy.sequence),
        None => copy.tracking == Tracking::None,
    };
    (!agrees).then(|| {
        let found = in_target.map_or_else(|| "no state".to_owned(), describe);
        Error::state(format!(
            "`load.watermark_store` disagrees with the target, which may have been dropped, restored or replaced: the store has {}, and the target has {found}",
            describe(copy)
        ))
    })
}
