//! The queue's order, and what it merges and drops.

use futures::FutureExt;

use super::Queue;
use crate::observed::priority::Priority::{Command, Repair, Sweep};

fn open_queue() -> Queue {
    let queue = Queue::default();
    queue.set_open(true);
    queue
}

fn drain(queue: &Queue) -> Vec<String> {
    std::iter::from_fn(|| queue.next(Sweep).now_or_never()).map(|queued| queued.namespace.into()).collect()
}

#[test]
fn a_lease_that_is_added_again_keeps_its_one_place() {
    let queue = open_queue();
    for lease in ["b", "a", "b", "c", "a"] {
        queue.add(&lease.into(), Repair);
    }
    assert_eq!(queue.len(), 3);
    assert_eq!(drain(&queue), ["b", "a", "c"]);
}

#[test]
fn a_lease_that_was_taken_can_be_added_again() {
    let queue = open_queue();
    for _ in 0..2 {
        queue.add(&"a".into(), Repair);
        assert_eq!(drain(&queue), ["a"]);
    }
}

#[test]
fn a_closed_queue_holds_nothing() {
    let queue = open_queue();
    queue.add(&"a".into(), Repair);
    queue.set_open(false);
    queue.add(&"b".into(), Repair);
    assert_eq!(queue.len(), 0);

    queue.set_open(true);
    queue.add(&"a".into(), Repair);
    assert_eq!(drain(&queue), ["a"]);
}

#[test]
fn a_reader_that_waits_gets_the_next_lease_although_another_has_given_up() {
    let queue = open_queue();
    assert!(queue.next(Sweep).now_or_never().is_none());
    let mut waiting = Box::pin(queue.next(Sweep));
    assert!(waiting.as_mut().now_or_never().is_none());
    queue.add(&"a".into(), Repair);
    assert_eq!(waiting.now_or_never().unwrap().namespace.as_str(), "a");
}

#[test]
fn commands_come_before_repairs_and_those_before_a_sweep() {
    let queue = open_queue();
    for (lease, priority) in [("a", Sweep), ("b", Sweep), ("c", Repair), ("d", Command), ("b", Command), ("d", Sweep)] {
        queue.add(&lease.into(), priority);
    }
    assert_eq!(queue.len(), 4);
    assert_eq!(drain(&queue), ["d", "b", "c", "a"]);
}

#[test]
fn a_reader_that_wants_only_commands_leaves_the_rest() {
    let queue = open_queue();
    queue.add(&"a".into(), Repair);
    assert!(queue.next(Command).now_or_never().is_none());
    assert_eq!(drain(&queue), ["a"]);
}
