//! Cuts a failing sequence down to what its failure needs.

use super::event::{Event, Sequence};

/// A sequence that still `fails`, and from which no single part can be taken.
pub fn shrink(mut sequence: Sequence, fails: impl Fn(&Sequence) -> bool) -> Sequence {
    while let Some(smaller) = smaller_sequences(&sequence).into_iter().find(&fails) {
        sequence = smaller;
    }
    sequence
}

/// Every sequence that is one cut smaller, the boldest cuts first.
fn smaller_sequences(sequence: &Sequence) -> Vec<Sequence> {
    let mut smaller = Vec::new();
    let length = sequence.events.len();
    for width in [4, 3, 2, 1].into_iter().filter(|width| *width <= length) {
        for start in (0..=length - width).rev() {
            let mut cut = sequence.clone();
            cut.events.drain(start..start + width);
            smaller.push(cut);
        }
    }
    for index in 0..sequence.variations.len() {
        let mut plainer = sequence.clone();
        plainer.variations.remove(index);
        smaller.push(plainer);
    }
    for (index, event) in sequence.events.iter().enumerate() {
        for simpler in simpler_events(event) {
            let mut changed = sequence.clone();
            changed.events[index] = simpler;
            smaller.push(changed);
        }
    }
    smaller
}

/// The events that could stand in for `event`, and are easier to follow.
fn simpler_events(event: &Event) -> Vec<Event> {
    match event {
        Event::Deploy(edits) => each_without_one(edits).map(Event::Deploy).collect(),
        Event::Adopt(edits) => each_without_one(edits).map(Event::Adopt).collect(),
        Event::PlanAndDeploy(edits) => {
            each_without_one(edits).map(Event::PlanAndDeploy).chain([Event::Deploy(edits.clone())]).collect()
        }
        Event::Rounds(count) => [Event::Settle].into_iter().chain((1..*count).map(Event::Rounds)).collect(),
        Event::Minutes(minutes) if *minutes > 45 => vec![Event::Settle, Event::Minutes(45)],
        Event::Minutes(_) => vec![Event::Settle],
        Event::Outage(_) | Event::RestartDaemonWithOtherSettings => vec![Event::RestartDaemon],
        Event::SendAgain(back) => (0..*back).map(Event::SendAgain).collect(),
        _ => Vec::new(),
    }
}

fn each_without_one<T: Clone>(items: &[T]) -> impl Iterator<Item = Vec<T>> {
    (0..items.len()).map(|index| [&items[..index], &items[index + 1..]].concat())
}
