//! Colours the words that say how something is doing, where they stand alone in a column.

use std::io;

use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;

const WELL: [&str; 5] = ["serving", "Running", "deployed", "healthy", "ok"];
const UNSETTLED: [&str; 15] = [
    "partial",
    "Deploying",
    "Degraded",
    "Suspended",
    "Closing",
    "AwaitingManifest",
    "AwaitingPromotion",
    "Paused",
    "UpdateFailed",
    "UpdateAborted",
    "NotReady",
    "HeldUp",
    "FundsLow",
    "Reclaiming",
    "warning",
];
const UNWELL: [&str; 17] = [
    "down",
    "Failed",
    "failed",
    "FAILED",
    "Halted",
    "Unrecorded",
    "Unreadable",
    "OOMKilled",
    "Crashing",
    "CrashLoopBackOff",
    "ImagePull",
    "ImagePullBackOff",
    "Unschedulable",
    "PodsRefused",
    "PodsMissing",
    "NodeLost",
    "DeletionHeld",
];

/// `text` for stdout: in colour on a terminal, unless `NO_COLOR` is set.
pub(crate) fn for_stdout(text: String) -> String {
    if AutoStream::choice(&io::stdout()) == ColorChoice::Never { text } else { paint(&text) }
}

/// Whether stderr may have colour.
pub(crate) fn is_on_for_stderr() -> bool {
    AutoStream::choice(&io::stderr()) != ColorChoice::Never
}

fn paint(text: &str) -> String {
    let paint_cell = |cell: &str| {
        let word = cell.trim();
        let colours = [(&WELL[..], AnsiColor::Green), (&UNSETTLED, AnsiColor::Yellow), (&UNWELL, AnsiColor::Red)];
        match colours.into_iter().find(|(words, _)| words.contains(&word)) {
            Some((_, colour)) => cell.replace(word, &format!("{0}{word}{0:#}", colour.on_default())),
            None => cell.into(),
        }
    };
    text.split_inclusive('\n').flat_map(|line| line.split_inclusive("  ")).map(paint_cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_that_fills_its_cell_gets_colour() {
        let painted = paint("101   down  it is down\nState:     Running");
        assert_eq!(painted, "101   \u{1b}[31mdown\u{1b}[0m  it is down\nState:     \u{1b}[32mRunning\u{1b}[0m");
    }
}
