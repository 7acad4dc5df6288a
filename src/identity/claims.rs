//! What an identity token says.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    lease::{LeaseId, dns::short_digest},
    manifest::service::ServiceName,
    observed::{lease::Observed, pod::Pod, running},
};

/// The names of the fields of [`Claims`].
pub(super) const NAMES: [&str; 18] = [
    "iss",
    "sub",
    "aud",
    "iat",
    "nbf",
    "exp",
    "jti",
    "owner",
    "dseq",
    "gseq",
    "oseq",
    "provider",
    "service",
    "pod",
    "image",
    "manifest_version",
    "revision",
    "canary",
];

/// The payload of a token. All but the times are text, which is all that some verifiers can compare.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Claims {
    iss: String,
    sub: String,
    aud: String,
    iat: i64,
    nbf: i64,
    exp: i64,
    jti: String,
    owner: String,
    dseq: String,
    gseq: String,
    oseq: String,
    provider: String,
    service: String,
    pod: String,
    /// The image that the pod runs, as its manifest names it.
    image: String,
    /// The hash of the latest manifest under which the pod runs.
    manifest_version: String,
    revision: String,
    canary: String,
}

/// The times of the token that a pod is given at one moment.
///
/// They move in steps of half the lifetime. So every replica signs the very same token, and it has one ETag.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Validity {
    issued: i64,
    expires: i64,
    /// When the next token takes its place.
    pub renewed: Timestamp,
}

impl Validity {
    pub fn at(now: Timestamp, lifetime: Duration, pod: &Pod) -> Self {
        let lifetime = i64::try_from(lifetime.as_secs()).unwrap_or_default();
        let step = (lifetime / 2).max(1);
        // Each pod has its steps at other times, or all would ask in the same second.
        let offset = pod.uid.bytes().fold(0, |offset, byte| (offset * 31 + i64::from(byte)) % step);
        let start = now.as_second() - (now.as_second() + offset).rem_euclid(step);
        // Google refuses a token from the future, and its clock may be a little behind ours.
        let issued = start - lifetime / 20;
        Self { issued, expires: issued + lifetime, renewed: Timestamp::from_second(start + step).unwrap_or(now) }
    }
}

impl Claims {
    /// The claims about `pod`. `None` if no revision says what it runs.
    pub fn of(pod: &Pod, observed: &Observed, issuer: &str, audience: &str, validity: Validity) -> Option<Self> {
        let spec = &observed.readable_record()?.spec;
        let name = pod.service.as_ref()?;
        let number = running::revision_of(observed, pod)?;
        let (service, _) = observed.revision(number)?.service(name)?;
        let lease = &spec.lease;
        Some(Self {
            iss: issuer.into(),
            sub: subject(lease, name),
            aud: audience.into(),
            iat: validity.issued,
            nbf: validity.issued,
            exp: validity.expires,
            jti: short_digest(format!("{} {audience} {} {number}", pod.uid, validity.issued), 26),
            owner: lease.owner().to_string(),
            dseq: lease.dseq().to_string(),
            gseq: lease.gseq().to_string(),
            oseq: lease.oseq().to_string(),
            provider: lease.provider().to_string(),
            service: name.to_string(),
            pod: pod.name.clone(),
            image: service.image.trim().into(),
            manifest_version: spec.revisions.iter().find(|entry| entry.number == number)?.version.clone(),
            revision: number.to_string(),
            canary: pod.role.runs_new_version().to_string(),
        })
    }
}

/// The `sub` of a service's tokens. It leaves the provider to the issuer, since Google takes no more than 127 bytes.
fn subject(lease: &LeaseId, service: &ServiceName) -> String {
    format!("{}/{service}", lease.order())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::simulator::instant::World;

    #[test]
    fn a_token_says_what_its_own_pod_runs_even_while_another_version_is_wanted() {
        let mut world = World::new(&[]);
        world.deploy(&json!({"web": {"image": "app:1"}})).unwrap();
        let pod = world.observed.pods.values().next().unwrap().clone();
        let first_version = world.record().spec.revisions[0].version.clone();
        world.deploy(&json!({"web": {"image": "slow"}})).unwrap();

        let validity = Validity::at(world.now, Duration::from_mins(10), &pod);
        let claims = json!(Claims::of(&pod, &world.observed, "https://issuer.test", "vault", validity).unwrap());
        assert_eq!([&claims["image"], &claims["manifest_version"]], [&json!("app:1"), &json!(first_version)]);
        assert_eq!(claims["sub"], format!("{}/1/1/1/web", world.id.owner()));
        let mut names = NAMES;
        names.sort_unstable();
        assert!(claims.as_object().unwrap().keys().eq(names));
    }

    #[test]
    fn a_token_is_valid_when_it_is_given_and_for_nearly_half_its_lifetime_after() {
        let mut world = World::new(&[]);
        world.deploy(&json!({"web": {}})).unwrap();
        let pod = world.observed.pods.values().next().unwrap();
        for lifetime in [2, 3, 600, 3600] {
            let validity = |now| Validity::at(now, Duration::from_secs(lifetime), pod);
            for now in (1_000_000..1_004_000).map(|second| Timestamp::from_second(second).unwrap()) {
                let given = validity(now);
                let left = u64::try_from(given.expires - now.as_second()).unwrap();
                assert!(given.issued <= now.as_second() && left >= lifetime * 45 / 100 && left <= lifetime);
                assert!(given.renewed > now && validity(given.renewed) != given);
                assert_eq!(validity(given.renewed - Duration::from_secs(1)), given);
            }
        }
    }
}
