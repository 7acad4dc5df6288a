//! A queue of tests for one cluster: they start in order, a few at a time or alone.

use std::sync::{Arc, Condvar, Mutex};

/// A queue of tests. It has a number of slots, and a test takes one of them or all.
pub struct Turns {
    slots: usize,
    state: Mutex<Counts>,
    changed: Condvar,
}

/// How far the queue has got.
#[derive(Default)]
struct Counts {
    tickets_issued: usize,
    tickets_served: usize,
    slots_taken: usize,
}

/// A place in the queue. Later tickets wait until this one has been used.
pub struct Ticket {
    turns: Arc<Turns>,
    number: usize,
    slots: usize,
}

/// A running test's slots, which are free again when it is dropped.
pub struct Turn(Ticket);

impl Turns {
    pub fn new(slots: usize) -> Self {
        Self { slots: slots.max(1), state: Mutex::default(), changed: Condvar::new() }
    }

    /// Takes the next place in the queue.
    pub fn ticket(self: &Arc<Self>, runs_alone: bool) -> Ticket {
        let mut state = self.state.lock().unwrap();
        let number = state.tickets_issued;
        state.tickets_issued += 1;
        Ticket { turns: self.clone(), number, slots: if runs_alone { self.slots } else { 1 } }
    }
}

impl Ticket {
    /// Blocks until every earlier test has started and there is room for this one.
    pub fn wait(self) -> Turn {
        let turns = &self.turns;
        let must_wait =
            |state: &mut Counts| state.tickets_served != self.number || state.slots_taken + self.slots > turns.slots;
        let mut state = turns.changed.wait_while(turns.state.lock().unwrap(), must_wait).unwrap();
        state.tickets_served += 1;
        state.slots_taken += self.slots;
        drop(state);
        turns.changed.notify_all();
        Turn(self)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Ticket { turns, slots, .. } = &self.0;
        turns.state.lock().unwrap().slots_taken -= slots;
        turns.changed.notify_all();
    }
}
