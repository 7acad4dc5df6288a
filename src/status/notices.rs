//! What is about to stop a lease's pods. The pods, the tenant and the operator are all told the same.

use jiff::Timestamp;

use crate::{
    observed::{lease::Observed, node::NodeTrouble, pod::Pod},
    record::{
        status::{FUNDS_LOW, RECLAIMING},
        tenancy::{DesiredState, LeaseRecord},
    },
};

/// What a notice is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum NoticeKind {
    /// The provider has given notice on chain, and may close the lease from the deadline on.
    Reclamation,
    /// The deployment's funds run out at about the deadline.
    Funds,
    /// A pod's node is drained from the deadline on, and the pod is replaced.
    Maintenance,
    /// The provider has suspended the lease, whose pods are killed at the deadline.
    Suspension,
    /// The lease is closed, and its pods are killed at the deadline.
    Close,
}

impl NoticeKind {
    pub const ALL: [Self; 5] = [Self::Reclamation, Self::Funds, Self::Maintenance, Self::Suspension, Self::Close];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reclamation => "reclamation",
            Self::Funds => "funds",
            Self::Maintenance => "maintenance",
            Self::Suspension => "suspension",
            Self::Close => "close",
        }
    }
}

/// One thing that is about to happen.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Notice {
    pub kind: NoticeKind,
    /// When it happens. `None` while that is not known.
    pub deadline: Option<Timestamp>,
    pub reason: String,
}

/// The notices of the whole lease, the earliest first.
pub(crate) fn of_lease(observed: &Observed) -> Vec<Notice> {
    of_pods(observed, &observed.pods.values().map(|pod| &**pod).collect::<Vec<_>>())
}

/// The notices that concern `pods`, the earliest first. Another pod's maintenance does not.
pub(crate) fn of_pods(observed: &Observed, pods: &[&Pod]) -> Vec<Notice> {
    let Some(record) = observed.readable_record() else { return Vec::new() };
    let running: Vec<&Pod> = pods.iter().copied().filter(|pod| !pod.has_ended).collect();
    let mut notices = Vec::new();
    if record.spec.state != DesiredState::Closed {
        for (condition, kind) in ON_CHAIN {
            notices.extend(match on_chain(kind, observed, record) {
                Reading::Known(notice) => notice,
                // A daemon that starts while the chain is down must not take a notice back.
                Reading::Unread => record.status.condition(condition).map(|stored| Notice {
                    kind,
                    deadline: None,
                    reason: stored.message.clone(),
                }),
            });
        }
        notices.extend(maintenance(observed, &running));
    }
    notices.extend(stop(record, &running));
    notices.sort_by_key(|notice| notice.deadline);
    notices
}

/// The kinds of notice that come from the chain, each with the type of the condition that stores it.
pub(super) const ON_CHAIN: [(&str, NoticeKind); 2] =
    [(RECLAIMING, NoticeKind::Reclamation), (FUNDS_LOW, NoticeKind::Funds)];

/// What the chain says about one kind of notice.
pub(super) enum Reading {
    Known(Option<Notice>),
    /// It has not been read since the daemon started.
    Unread,
}

/// The lease's notice of one of the kinds in [`ON_CHAIN`].
pub(super) fn on_chain(kind: NoticeKind, observed: &Observed, record: &LeaseRecord) -> Reading {
    let Some(facts) = &observed.chain else { return Reading::Unread };
    if kind == NoticeKind::Reclamation {
        let reclamation = facts.lease(&record.spec.lease).and_then(|lease| lease.reclamation.as_ref());
        return Reading::Known(reclamation.map(|given| Notice {
            kind,
            deadline: Some(given.deadline),
            reason: with_cause("the provider is taking the lease back", &given.reason.replace('_', " ")),
        }));
    }
    if facts.deployment.is_none() {
        return Reading::Unread;
    }
    Reading::Known(facts.funds.as_ref().filter(|funds| funds.are_low).map(|funds| Notice {
        kind,
        deadline: funds.runs_out_at,
        reason: format!("the deployment's funds run out at block {}, unless more are deposited", funds.last_height),
    }))
}

/// The earliest drain of a node that has one of `pods`.
fn maintenance(observed: &Observed, pods: &[&Pod]) -> Option<Notice> {
    let drains = pods.iter().filter_map(|pod| match observed.node_trouble(pod)? {
        NodeTrouble::Maintenance(maintenance) => Some(maintenance.at),
        NodeTrouble::Lost { .. } | NodeTrouble::Closed(_) => None,
    });
    let reason = "a node is drained, and the pods on it are replaced".into();
    Some(Notice { kind: NoticeKind::Maintenance, deadline: Some(drains.min()?), reason })
}

/// The suspension or the close that is stopping `pods`. Its deadline is the end of the first one's grace period.
fn stop(record: &LeaseRecord, pods: &[&Pod]) -> Option<Notice> {
    if pods.is_empty() {
        return None;
    }
    let (kind, reason) = stop_reason(record)?;
    let deadline = pods.iter().filter_map(|pod| pod.grace_ends_at).min();
    // Pods run on while the close jobs do.
    let deadline = deadline.or(record.spec.close_jobs_until.as_ref().map(|until| until.0));
    Some(Notice { kind, deadline, reason })
}

/// Why the lease may have no pods, if it may have none.
pub(crate) fn stop_reason(record: &LeaseRecord) -> Option<(NoticeKind, String)> {
    let (kind, fact) = match record.spec.state {
        DesiredState::Active => return None,
        DesiredState::Suspended => (NoticeKind::Suspension, "the provider has suspended this lease"),
        DesiredState::Closed => (NoticeKind::Close, "the lease is closed"),
    };
    Some((kind, with_cause(fact, &record.spec.reason)))
}

fn with_cause(fact: &str, cause: &str) -> String {
    if cause.is_empty() { fact.into() } else { format!("{fact}: {cause}") }
}

impl Notice {
    /// The notice in one line, which starts with its reason.
    pub fn message(&self) -> String {
        match (self.deadline, self.kind) {
            (None, _) => self.reason.clone(),
            (Some(deadline), NoticeKind::Funds) => format!("{}; that is at about {deadline}", self.reason),
            (Some(deadline), _) => format!("{}; its pods may be stopped from {deadline}", self.reason),
        }
    }
}
