//! Shows a tenant what each of its replicas has really used of late, beside what it may use.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{access::LeaseAccess, error::GatewayError, state::Gateway};
use crate::{
    manifest::service::ServiceName,
    observed::pod::Pod,
    status::summary,
    usage::{recent::RecentUse, schedule::SAMPLES_PER_INTERVAL},
};

/// The reply of the `usage` route. Its field names are public.
#[derive(Serialize)]
pub(super) struct LeaseUsage {
    /// Whether the provider's latest measurement has worked.
    measured: bool,
    /// The time between two samples.
    interval_seconds: f64,
    services: BTreeMap<ServiceName, Vec<ReplicaUsage>>,
}

#[derive(Serialize)]
struct ReplicaUsage {
    pod: String,
    rank: Option<u32>,
    cpu_limit_millicores: i64,
    memory_limit_bytes: i64,
    /// The samples, oldest first.
    samples: Vec<UsageSample>,
}

#[derive(Serialize)]
struct UsageSample {
    time: Timestamp,
    cpu_millicores: i64,
    /// The working set.
    memory_bytes: i64,
}

impl Gateway {
    /// The recent use of each replica of the services that `access` covers.
    pub(super) async fn lease_usage(&self, access: &LeaseAccess) -> Result<LeaseUsage, GatewayError> {
        let observed = self.observe(access).await?;
        let latest = self.reader.latest_usage();
        let mut services = BTreeMap::new();
        for (service, _) in summary::services(&observed) {
            if access.services.has(&service.name) {
                let pods = observed.pods_of(&service.name).filter(|pod| pod.is_live());
                services.insert(service.name.clone(), pods.map(|pod| replica_usage(pod, &latest.recent)).collect());
            }
        }
        let interval = self.reader.environment().settings.usage.interval / SAMPLES_PER_INTERVAL;
        Ok(LeaseUsage { measured: !latest.sample.nodes.is_empty(), interval_seconds: interval.as_secs_f64(), services })
    }
}

fn replica_usage(pod: &Pod, recent: &RecentUse) -> ReplicaUsage {
    let samples = recent.of(&pod.uid).iter().map(|measured| UsageSample {
        time: Timestamp::from_second(measured.second).unwrap_or_default(),
        cpu_millicores: measured.millicores,
        memory_bytes: measured.memory_bytes,
    });
    ReplicaUsage {
        pod: pod.name.clone(),
        rank: pod.rank(),
        cpu_limit_millicores: pod.size.limits.cpu,
        memory_limit_bytes: pod.size.limits.memory,
        samples: samples.collect(),
    }
}
