//! Reports the watches that the leading daemon finds broken. It lists them on the election's Lease, so this needs no
//! connection to it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use super::{context::Doctor, finding::Finding};
use crate::{
    base::{decode, time::add_duration},
    cluster::{
        client::ResourceType,
        election::{BROKEN_WATCHES_ANNOTATION, LEASE_NAME},
    },
};

const WATCHES: &str = "watches";
/// A Lease that was last written this long ago tells of no daemon that leads now.
const MAX_LEASE_AGE: Duration = Duration::from_mins(5);

/// A finding for each broken watch, or one that says that none is. There is none if no daemon has reported lately.
pub(super) async fn check(doctor: &Doctor<'_>) -> Vec<Finding> {
    let path = ResourceType::LEASE.collection(Some(&doctor.settings.manifest_namespace)).join(LEASE_NAME);
    let lease: Lease = match doctor.client.get(&path).await {
        Ok(lease) => decode::whole(&lease.unwrap_or_default()).value,
        Err(error) => return vec![Finding::unchecked(WATCHES, &error)],
    };
    let renewed_at = lease.spec.and_then(|spec| spec.renew_time);
    let is_recent = renewed_at.is_some_and(|time| Timestamp::now() < add_duration(time.0, MAX_LEASE_AGE));
    if !is_recent {
        return Vec::new();
    }
    let report = lease.metadata.annotations.unwrap_or_default().remove(BROKEN_WATCHES_ANNOTATION);
    match report {
        None => Vec::new(),
        Some(report) if report.is_empty() => vec![Finding::ok(WATCHES, "every watch of the leading daemon works")],
        Some(report) => {
            let fix = "grant the permission, or end the throttling; the daemon keeps trying, and needs no restart";
            report.lines().map(|broken| Finding::failed(WATCHES, broken, fix)).collect()
        }
    }
}
