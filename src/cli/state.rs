//! `highwater state`.

use super::args::{State, Stateful};
use super::{console, import, pipelines, text};
use crate::{Context, Result, SetStateOptions, StateSummary};

pub(super) async fn state(ctx: &Context, command: State) -> Result<()> {
    let open = |of: &Stateful| pipelines::one(ctx, &of.file);
    let mut options = SetStateOptions::default();
    let (state, of) = match command {
        State::History(of) => return history(&open(&of)?.state_history().await?, of.json),
        State::Show(of) => (open(&of)?.state().await?, of),
        State::Reset(of) => (open(&of)?.reset_state().await?, of),
        State::Rebind(of) => (open(&of)?.rebind_state().await?, of),
        State::Set { of, value, allow_existing } => {
            options.allow_existing = allow_existing;
            (open(&of)?.set_state(&value, options).await?, of)
        }
        State::Import(args) => {
            let pipeline = open(&args.of)?;
            let (value, tool) = import::find(ctx, &pipeline, &args).await?;
            (options.allow_existing, options.imported_from) = (args.allow_existing, Some(tool.to_owned()));
            (pipeline.set_state(&value, options).await?, args.of)
        }
    };
    console::warn(&state.pipeline, &state.warnings);
    if of.json {
        return console::print_json(&state);
    }
    console::print(describe(&state));
    Ok(())
}

fn describe(state: &StateSummary) -> String {
    if state.sequence == 0 {
        return format!("{}: no state; the next run is a first load", text::cell(&state.pipeline));
    }
    let facts = [
        ("watermark", Some(state.watermark.as_deref().unwrap_or("none").to_owned())),
        ("column", state.watermark_column.clone()),
        ("type", state.watermark_type.clone()),
        ("source", state.source.clone()),
        ("sequence", Some(state.sequence.to_string())),
        ("written at", state.written_at.clone()),
        ("written by", state.written_by.clone()),
        ("rows loaded", Some(state.rows_loaded.to_string())),
        ("remembered rows", (state.remembered_rows > 0).then(|| state.remembered_rows.to_string())),
    ];
    let rows = facts.into_iter().filter_map(|(name, value)| Some([format!("  {name}"), value?]));
    format!("{}:\n{}", text::cell(&state.pipeline), text::table(rows))
}

fn history(states: &[StateSummary], json: bool) -> Result<()> {
    states.iter().for_each(|state| console::warn(&state.pipeline, &state.warnings));
    if json {
        return states.iter().try_for_each(console::print_json);
    }
    let or_dash = |text: &Option<String>| text.as_deref().unwrap_or("-").to_owned();
    let row = |state: &StateSummary| {
        let (sequence, rows) = (state.sequence.to_string(), state.rows_loaded.to_string());
        [sequence, or_dash(&state.written_at), or_dash(&state.written_by), rows, or_dash(&state.watermark)]
    };
    let header = ["SEQUENCE", "WRITTEN AT", "BY", "ROWS LOADED", "WATERMARK"].map(String::from);
    console::print(text::table([header].into_iter().chain(states.iter().map(row))));
    Ok(())
}
