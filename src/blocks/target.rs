//! What one block is aimed at, and whether a lease has that.

use std::{collections::BTreeSet, fmt};

use super::image::{ImagePattern, ImagePatternError};
use crate::{
    base::{diagnostic::quote, rejection::Rejection},
    builder::{hosts, object::Kind},
    lease::{Address, IdError, LeaseId, dns},
    manifest::{Group, policy::Policy, service::Service},
    observed::lease::Observed,
    record::{blocks::BlockKind, revision::Revision},
    settings::Settings,
};

/// Why a text is not the value of a block.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TargetError {
    #[error(transparent)]
    Owner(#[from] IdError),
    #[error("{} is no pattern of images: {source}", quote(.text))]
    Image { text: String, source: ImagePatternError },
    #[error("{} is no hostname: write one such as shop.example.com, or *.example.com for a whole domain", quote(.0))]
    Host(String),
}

impl From<TargetError> for Rejection {
    fn from(error: TargetError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// The owner, the images or the hosts that a block is aimed at. It displays in its canonical form.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Target {
    Owner(Address),
    Image(ImagePattern),
    Host(String),
    /// A domain and every host under it.
    Domain(String),
}

impl Target {
    pub fn parse(kind: BlockKind, text: &str) -> Result<Self, TargetError> {
        match kind {
            BlockKind::Owner => Ok(Self::Owner(text.trim().to_lowercase().parse()?)),
            BlockKind::Image => {
                let pattern = ImagePattern::parse(text);
                pattern.map(Self::Image).map_err(|source| TargetError::Image { text: text.into(), source })
            }
            BlockKind::Host => {
                let (host, _) = dns::host_and_port(text);
                match host.strip_prefix("*.").or(host.strip_prefix('.')) {
                    Some(domain) if dns::is_subdomain(domain) => Ok(Self::Domain(domain.into())),
                    None if dns::is_subdomain(&host) => Ok(Self::Host(host)),
                    _ => Err(TargetError::Host(text.into())),
                }
            }
        }
    }

    /// The owner, the image or the host of `subject` that it meets, if it meets any.
    pub fn meets<'a>(&self, subject: &'a Subject) -> Option<&'a str> {
        let is_under = |host: &str, domain: &str| {
            host.strip_suffix(domain).is_some_and(|front| front.is_empty() || front.ends_with('.'))
        };
        let met = match self {
            Self::Owner(owner) => return (*owner == subject.owner).then(|| subject.owner.as_str()),
            Self::Image(pattern) => subject.images.iter().find(|image| pattern.matches(image)),
            Self::Host(host) => subject.hosts.get(host),
            Self::Domain(domain) => subject.hosts.iter().find(|host| is_under(host, domain)),
        };
        met.map(String::as_str)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner(owner) => owner.fmt(f),
            Self::Image(pattern) => pattern.fmt(f),
            Self::Host(host) => f.write_str(host),
            Self::Domain(domain) => write!(f, "*.{domain}"),
        }
    }
}

/// All of a lease that a block can meet.
pub(crate) struct Subject {
    owner: Address,
    images: BTreeSet<String>,
    hosts: BTreeSet<String>,
}

impl Subject {
    /// What `lease` would have if it ran `group`.
    pub fn of_group(lease: &LeaseId, group: &Group, settings: &Settings) -> Self {
        let hosts = hosts::of_group(lease, group, settings).into_iter().collect();
        Self { owner: lease.owner().clone(), images: images_of_group(group).collect(), hosts }
    }

    /// What the `observed` lease runs or is about to. `None` if its id is not known.
    pub fn of_lease(observed: &Observed) -> Option<Self> {
        let accepted = observed.readable_record().into_iter().flat_map(|record| record.spec.hosts.iter().cloned());
        let routed = observed.of_kind(Kind::is_route).map(|((_, host), _)| host.clone());
        // A revision that the lease falls back to may have a host that is withheld, and that it could get later.
        let services = groups_of_lease(observed).flat_map(|group| &group.services);
        let asked_for = services.flat_map(Service::accepted_hosts).cloned();
        Some(Self {
            owner: observed.id()?.owner().clone(),
            images: images_of_lease(observed).collect(),
            hosts: accepted.chain(routed).chain(asked_for).collect(),
        })
    }
}

/// The images that the lease runs or is about to.
pub(crate) fn images_of_lease(observed: &Observed) -> impl Iterator<Item = String> {
    groups_of_lease(observed).flat_map(images_of_group)
}

/// The group of the revision that the lease wants, and of those that it runs or falls back to.
fn groups_of_lease(observed: &Observed) -> impl Iterator<Item = &Group> {
    let mut numbers = BTreeSet::new();
    if let Some(record) = observed.readable_record() {
        numbers.extend(record.status.fallback.values().copied());
        if !record.has_failed() || numbers.is_empty() {
            numbers.insert(record.spec.revision);
        }
    }
    numbers.into_iter().filter_map(|number| observed.revision(number)).map(Revision::group)
}

/// The images of a group's services, and of the jobs in their policies.
fn images_of_group(group: &Group) -> impl Iterator<Item = String> {
    group.services.iter().flat_map(|service| {
        let policy = Policy::of(service).and_then(|(_, parsed)| parsed.ok()).unwrap_or_default();
        let of_jobs: Vec<String> = policy.all_jobs().filter_map(|job| job.image.clone()).collect();
        [service.image.clone()].into_iter().chain(of_jobs)
    })
}
