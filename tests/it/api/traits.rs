//! What the source does not show of the released API: auto traits, traits that a macro derives, and that each trait can be
//! used as `dyn`. A break here is a compile error.

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

use highwater::schemars::JsonSchema;
use highwater::serde::Serialize;
use highwater::serde::de::DeserializeOwned;
use highwater::*;

/// Asserts that each type has the traits in brackets.
macro_rules! implement {
    ([$($bounds:tt)+] $($checked:ty,)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$checked>();)+
        };
    };
}

implement! {
    [Send + Sync + Unpin + UnwindSafe + RefUnwindSafe]
    Scheduler, Error, ErrorKind, Event, MaintainOptions, MaintainReport, Phase, Report, RowCounts, RunOptions,
    SetStateOptions, StateSummary, Status, TargetCounts, WatermarkMove, cdc::Operation, cdc::OperationColumn,
    config::Cdc, config::Load, config::LoadMode, config::LoadOptions, config::OnBadWatermark, config::OnDelete,
    config::OnFileChange, config::OnFutureWatermark, config::OnMatch, config::OnNoMatchSource, config::OnNoMatchTarget,
    config::OnSchemaChange, config::PipelineConfig, config::PluginConfig, config::Runtime, config::Transform,
    config::Write, config::WriteMode, files::FileInfo, files::FileOptions, registry::Plugin, registry::PluginKind,
    sink::CleanRequest, sink::Cleaned, sink::Commit, sink::Part, sink::Receipt, sink::StageRequest, sink::StateRecord,
    sink::StateSupport, sink::Target, sink::WriteKind, source::Cursor, source::Finish<'static>, source::Malformed,
    source::Next, source::Plan, source::PlanRequest, source::Position, source::ReadRequest, source::Split,
    source::SplitOutcome, source::Tracking, store::Expected, store::StoredState, types::Binding, types::Number<'static>,
    watermark::CodecOptions, watermark::FormatGuess, watermark::Window,
}

implement! {
    [Send + Sync + Unpin]
    Executor, Context, Pipeline, PipelineBuilder, Preview, files::FileSet, sink::Parts, source::Chunk,
    storage::Location,
}

implement! {
    [Unpin]
    testing::SourceCase<'static>,
}

implement! {
    [Debug + Copy + Eq + Default + Serialize + DeserializeOwned + JsonSchema]
    config::LoadMode, config::OnBadWatermark, config::OnDelete, config::OnFileChange, config::OnFutureWatermark,
    config::OnMatch, config::OnNoMatchSource, config::OnNoMatchTarget, config::OnSchemaChange, config::WriteMode,
}

implement! {
    [?Sized + Send + Sync]
    dyn Observer, dyn cdc::CdcPreset, dyn cluster::Cluster, dyn expression::Expression, dyn expression::SqlEngine,
    dyn sink::Editor, dyn sink::Sink, dyn source::Source, dyn store::HwmStore, dyn watermark::WatermarkCodec,
}

/// A caller may spawn a run.
const _: fn(&Pipeline) -> Box<dyn Send + '_> = |pipeline| Box::new(pipeline.run());
