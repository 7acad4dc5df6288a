//! Shows each service's progress on stderr while `--wait` waits.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::views;
use crate::{cli::common::output, client::proto::wire::LeaseStatus};

const SPINNER_TICK: Duration = Duration::from_millis(120);

/// Draws bars on a terminal, and anywhere else prints a line for each change.
#[derive(Default)]
pub(super) struct ProgressDisplay {
    bars: MultiProgress,
    /// What is shown for each service, each image pre-pull and the lease itself, by name.
    rows: BTreeMap<String, ProgressRow>,
}

/// What was last shown under one name.
struct ProgressRow {
    message: String,
    /// Its bar, if stderr is a terminal.
    bar: Option<ProgressBar>,
}

impl ProgressDisplay {
    pub fn show(&mut self, status: &LeaseStatus) {
        for service in &status.services {
            self.update(&service.name, service.ready.min(service.updated), service.count, views::progress(service));
        }
        for prepull in &status.proofs {
            self.update(&prepull.name, 0, 1, format!("pulling the new image first: {}", prepull.state));
        }
        if status.state == "Deploying" && !status.message.is_empty() {
            self.update("lease", 0, 1, status.message.clone());
        }
    }

    /// Takes the bars off the terminal.
    pub fn clear(&self) {
        let _ = self.bars.clear();
    }

    fn update(&mut self, name: &str, done: u32, total: u32, message: String) {
        let new_row = || ProgressRow { message: String::new(), bar: add_bar(&self.bars, name) };
        let row = self.rows.entry(name.into()).or_insert_with(new_row);
        if let Some(bar) = &row.bar {
            bar.set_length(total.into());
            bar.set_position(done.into());
            bar.set_message(message.clone());
        } else if row.message != message {
            output::note(format_args!("{name}: {message}"));
        }
        row.message = message;
    }
}

/// Adds a bar for `name`, if stderr is a terminal.
fn add_bar(bars: &MultiProgress, name: &str) -> Option<ProgressBar> {
    if !io::stderr().is_terminal() {
        return None;
    }
    let style = ProgressStyle::with_template("{spinner} {prefix:16} {bar:20} {wide_msg}");
    let bar = bars.add(ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
    bar.enable_steady_tick(SPINNER_TICK);
    Some(bar.with_prefix(name.to_owned()))
}
