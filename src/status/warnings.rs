//! What is wrong with a lease now, for its tenant.
//!
//! A Kubernetes Event tells of a fault once and expires. These are made from the lease as it is, so each is there for
//! exactly as long as its cause.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;

use super::{
    notices::{self, NoticeKind},
    summary::{self, LeaseState},
};
use crate::{
    base::{diagnostic::quote, time::has_passed},
    builder::Builder,
    capacity::shortfall::Shortfall,
    domains::report,
    manifest::{
        Manifest,
        service::{Service, ServiceName},
    },
    observed::lease::Observed,
    record::{revision::Revision, status::WARNINGS, template::PinnedTemplate, tenancy::LeaseRecord},
    sdl::Document,
    settings::Settings,
};

/// The most warnings about one manifest. Aliases can repeat a fault thousands of times.
const MAX_MANIFEST_WARNINGS: usize = 100;
/// How long a reconcile must have been held up to be worth a warning. Most failed writes succeed at the next try.
const MIN_HOLD_UP: Duration = Duration::from_secs(5);

/// One thing that is wrong with a lease, or that its tenant probably did not mean.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct StandingWarning {
    /// The service that it is about, unless it is about the whole lease.
    pub service: Option<ServiceName>,
    /// The warning's `reason` as an Event, such as `RevisionFailed`.
    pub reason: String,
    pub message: String,
}

impl StandingWarning {
    fn new(service: Option<&ServiceName>, reason: &str, message: impl Into<String>) -> Self {
        let service = service.filter(|name| !name.is_empty()).cloned();
        Self { service, reason: reason.into(), message: message.into() }
    }

    /// The warning that the provider cannot be counted on for something that the lease needs.
    pub fn of_shortfall(shortfall: &Shortfall) -> Self {
        Self::new(Some(&ServiceName::new(&shortfall.service)), "NotProvided", shortfall.to_string())
    }
}

/// The warnings that `leasehold check` would give about a revision's manifest. It builds every object of the lease.
pub(crate) fn of_manifest(revision: &Revision, settings: &Settings) -> Vec<StandingWarning> {
    let group = revision.group();
    let of_objects = match Builder::new(&revision.lease, group, settings).build() {
        Ok(built) => built.warnings,
        // The lease runs all the same, as it was accepted under earlier settings.
        Err(refusal) => refusal.0,
    };
    // Without the other groups, so that each service has the index that it has in this one.
    let own_manifest = Manifest { groups: vec![group.clone()] }.to_json();
    let document = Document::parse_manifest(own_manifest.as_bytes()).ok();
    let of_file = document.iter().flat_map(Document::warnings);
    // Some faults are found both in the file and in its objects.
    let mut seen = HashSet::new();
    let distinct = of_file.chain(&of_objects).filter(|diagnostic| seen.insert(diagnostic.message()));
    let warnings = distinct.take(MAX_MANIFEST_WARNINGS).map(|diagnostic| {
        let service = diagnostic.subject.and_then(|(index, _)| group.services.get(index));
        let message = format!("{}; {}", diagnostic.message(), diagnostic.fix());
        StandingWarning::new(service.map(|service| &service.name), "ManifestWarning", message)
    });
    warnings.collect()
}

/// The warnings about how the lease is doing, the gravest last.
pub(crate) fn of_state(observed: &Observed, settings: &Settings, now: Timestamp) -> Vec<StandingWarning> {
    let Some(record) = observed.readable_record() else { return Vec::new() };
    let LeaseRecord { spec, status, .. } = record;
    let mut warnings = Vec::new();
    let wanted = spec.revisions.iter().find(|entry| entry.number == spec.revision);
    for (service, message) in wanted.iter().flat_map(|entry| &entry.updated_in_place) {
        warnings.push(StandingWarning::new(Some(service), "UpdatedInPlace", message));
    }
    for (service, number) in summary::services(observed) {
        warnings.extend(of_service(observed, record, service, settings));
        if let Some(pinned) = observed.revision(number).and_then(|revision| revision.templates.get(&service.name))
            && let Some(lack) = lacking_hardware(service, pinned, settings)
        {
            warnings.push(StandingWarning::new(
                Some(&service.name),
                "NotProvided",
                format!("service {} {lack}", service.name),
            ));
        }
    }
    for condition in WARNINGS.into_iter().filter_map(|kind| status.condition(kind)) {
        warnings.push(StandingWarning::new(None, &condition.reason, &condition.message));
    }
    if let Some(reconciled) = status.held_up()
        && has_passed(reconciled.last_transition_time.0, MIN_HOLD_UP, now)
    {
        warnings.push(StandingWarning::new(None, "HeldUp", &reconciled.message));
    }
    match notices::stop_reason(record) {
        Some((NoticeKind::Suspension, message)) => warnings.push(StandingWarning::new(None, "Suspended", message)),
        // A namespace that is being deleted takes no Event.
        Some((NoticeKind::Close, message)) => warnings.push(StandingWarning::new(None, "Closing", message)),
        _ => {}
    }
    if let Some(failure) = status.revision(spec.revision).and_then(|revision| revision.failure.as_ref())
        && let Some(message) = summary::failure_message(record, status)
    {
        warnings.push(StandingWarning::new(Some(&failure.service), "RevisionFailed", message));
    }
    warnings
}

/// What the running template of a service lacks of its TEE or of its fabric, as one that was adopted or made by an earlier
/// release can.
fn lacking_hardware(service: &Service, pinned: &PinnedTemplate, settings: &Settings) -> Option<&'static str> {
    let needs = &pinned.shape(service).needs;
    match service.tee() {
        Some(_) if needs.kata_class().is_none() => {
            Some("runs outside its group's TEE; send the manifest again, which moves it in")
        }
        Some(tee) if tee.attestation && needs.sidecar.is_none() && !settings.pods.attestation_image.is_empty() => {
            Some("gives its new pods no attestation sidecar until it is updated or restarted")
        }
        None if service.leased_interconnect_group().is_some() && needs.interconnect.is_none() => {
            Some("runs without GPU interconnect; its next update or restart gives it that, if a fabric has room")
        }
        _ => None,
    }
}

fn of_service(
    observed: &Observed,
    record: &LeaseRecord,
    service: &Service,
    settings: &Settings,
) -> Vec<StandingWarning> {
    let name = &service.name;
    let mut warnings = Vec::new();
    for fault in service.accepted_hosts().filter_map(|host| report::fault(host, record, settings)) {
        warnings.push(StandingWarning::new(Some(name), fault.reason, fault.message));
    }
    let withheld = summary::withheld_hosts(observed, service);
    for host in withheld.into_iter().filter(|host| !record.spec.contested.contains(host)) {
        let message = format!(
            "hostname {} is withheld, as another lease holds it; if that is yours, close it or migrate the hostname",
            quote(&host)
        );
        warnings.push(StandingWarning::new(Some(name), "HostnameWithheld", message));
    }
    let ready = observed.pods_of(name).filter(|pod| pod.is_live() && pod.ready).count();
    if LeaseState::observed(observed) == Some(LeaseState::Degraded) && ready < service.count as usize {
        let message = format!("service {name} has {ready} of {} pods ready", service.count);
        warnings.push(StandingWarning::new(Some(name), "PodsUnavailable", message));
    }
    warnings
}
