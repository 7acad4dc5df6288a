//! What a move means for one replica: what ties it to certain nodes, and how long its service is down.

use std::{fmt, time::Duration};

use crate::{
    base::time::show_duration,
    builder::{labels::NODE_TOPOLOGY, policy},
    manifest::service::Service,
    observed::{node::gpu_of_label, pod::Pod},
    resources::{amounts::Resource, shape::Shape},
    settings::Settings,
};

/// Whether a replica of `shape` has a volume that only one node can reach.
pub(super) fn has_local_volume(shape: &Shape) -> bool {
    shape.needs.terms.iter().flatten().any(|(key, _)| key == NODE_TOPOLOGY)
}

/// What limits the nodes that a replica can go to, in a few words each.
pub(super) fn ties(pod: &Pod, shape: &Shape) -> Vec<String> {
    let mut ties = Vec::new();
    if has_local_volume(shape) {
        ties.push("a volume on this node".into());
    } else if pod.has_stable_name {
        ties.push("a volume".into());
    }
    if Resource::ALL.into_iter().any(|resource| resource.is_gpu() && shape.requests.get(resource) > 0) {
        let labels = shape.needs.terms.iter().flatten();
        let models: Vec<String> = labels.filter_map(|(key, _)| gpu_of_label(key)).map(|gpu| gpu.model).collect();
        ties.push(if models.is_empty() { "any GPU".into() } else { format!("GPU {}", models.join(" or ")) });
    }
    if let Some(class) = shape.needs.kata_class() {
        ties.push(format!("a TEE on {}", class.platform.as_str()));
    }
    if shape.needs.interconnect.is_some() {
        ties.push("a node of its own on its fabric".into());
    }
    ties
}

/// How long a service does not answer while one of its replicas moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Downtime {
    None,
    /// The other replicas serve. Without a readiness probe and a `drain`, some requests reach one that does not.
    SomeRequests,
    /// It lasts until the only replica has started again. That took this long the last time, if it is known.
    UntilRestarted(Option<Duration>),
    /// The replica cannot move, so it is down for as long as the node is.
    WithTheNode,
}

impl Downtime {
    /// The downtime of `service` if `pod`, which is one of `replicas`, is evicted and has room elsewhere.
    pub(super) fn of(pod: &Pod, service: &Service, replicas: u32, settings: &Settings) -> Self {
        if !pod.ready {
            return Self::None;
        }
        if replicas > 1 {
            let policy = policy::of(service, settings);
            return if policy.readiness.is_some() && policy.drain.is_some() { Self::None } else { Self::SomeRequests };
        }
        // After a restart, or after it has been unready for a while, its last progress is no longer its start.
        let start_time = Duration::try_from(pod.progressed.duration_since(pod.created)).ok();
        Self::UntilRestarted(start_time.filter(|time| pod.restarts == 0 && *time <= settings.rollouts.timeout))
    }
}

impl fmt::Display for Downtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::SomeRequests => f.write_str("a few requests"),
            Self::UntilRestarted(Some(time)) => {
                write!(f, "a restart, about {}", show_duration(*time.max(&Duration::from_secs(1))))
            }
            Self::UntilRestarted(None) => f.write_str("a restart"),
            Self::WithTheNode => f.write_str("while the node is down"),
        }
    }
}
