//! Finds the pod that a command is to run in.

use super::summary;
use crate::{
    manifest::service::ServiceName,
    observed::{lease::Observed, pod::Pod},
};

/// Why there is no pod to run a command in.
#[derive(Debug, PartialEq)]
pub(crate) enum NoReplica {
    NoSuchService,
    NoPods,
    IndexOutOfRange { pods: usize },
    NotReady { state: String },
}

/// The pod of `service` at `index`, by name. Pods that were evicted or are stopping have no index.
pub(crate) fn at_index<'a>(observed: &'a Observed, service: &ServiceName, index: usize) -> Result<&'a Pod, NoReplica> {
    if !summary::services(observed).iter().any(|(known, _)| known.name == *service) {
        return Err(NoReplica::NoSuchService);
    }
    let pods: Vec<&Pod> = observed.pods_of(service).filter(|pod| pod.is_live()).collect();
    match pods.get(index) {
        Some(pod) if pod.ready => Ok(pod),
        Some(pod) => Err(NoReplica::NotReady { state: pod.state.clone() }),
        None if pods.is_empty() => Err(NoReplica::NoPods),
        None => Err(NoReplica::IndexOutOfRange { pods: pods.len() }),
    }
}
