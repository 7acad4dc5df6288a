//! The record that takes over one of the Go provider's leases, and what that means for it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::found::FoundMetadata;
use crate::{
    base::{
        diagnostic::Diagnostic,
        json::{at, items_at},
        rejection::Rejection,
    },
    builder::{
        Builder, akash,
        imported::{ImportError, Imported},
        network_policy,
        object::Kind,
        pod::attestation::Sidecar,
    },
    intake::{adopted_template::template_as_found, change::RecordChange, hostnames, preview},
    manifest::service::Service,
    observed::lease::Observed,
    plan::{context::PlanContext, operation::Action},
    record::{
        cause::Cause,
        revision::Revision,
        template::PinnedTemplate,
        tenancy::{Adopted, TenancySpec},
    },
    settings::Settings,
};

/// What the operator is told of one lease. No line has an env value or a password.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Consequences {
    /// What is written once the daemon runs.
    pub now: Vec<String>,
    /// What each service's pods get when they are next rendered.
    pub at_restart: Vec<String>,
    /// What the lease has from the Go provider that Leasehold will not give it.
    pub not_honoured: Vec<String>,
}

/// Why a lease is not adopted.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TakeoverError {
    /// Its `Manifest` resource cannot be read.
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error("its name is not the namespace of the lease in its spec")]
    WrongName,
    #[error("it is being deleted")]
    BeingDeleted,
    #[error("Leasehold wrote it, with no passwords, and its record is lost; deploy its manifest again")]
    OursWithoutRecord,
    /// Its revision cannot be stored.
    #[error(transparent)]
    Refused(#[from] Rejection),
}

/// The record that adopts a lease, and what follows from storing it. `manifest` is the lease's `Manifest` resource, and
/// `observed` all of the lease that it names.
pub(crate) fn decide(
    manifest: &Value,
    observed: &Observed,
    context: &PlanContext<'_>,
) -> Result<(RecordChange, Consequences), TakeoverError> {
    let imported = Imported::read(manifest)?;
    if FoundMetadata::of(manifest).name != Some(imported.lease.namespace()) {
        return Err(TakeoverError::WrongName);
    }
    if observed.of_kind(|kind| matches!(kind, Kind::Manifest | Kind::Namespace)).any(|(_, live)| live.deleting) {
        return Err(TakeoverError::BeingDeleted);
    }
    if observed.of_kind(|kind| kind == Kind::Manifest).any(|(_, live)| live.is_ours) {
        return Err(TakeoverError::OursWithoutRecord);
    }

    let spec = first_spec(&imported, observed);
    let revision = first_revision(imported, observed, context.settings);
    let change =
        RecordChange::with_revision(revision.clone(), spec, Cause::Adopt, "", observed, context.settings, context.now)?;
    let graph = preview::preview(observed, &change, context).graph;
    let consequences = Consequences {
        now: graph.actions().filter(|action| changes_an_object(action)).map(ToString::to_string).collect(),
        at_restart: at_restart(&revision, context.settings),
        not_honoured: not_honoured(&revision, observed, context.settings),
    };
    Ok((change, consequences))
}

/// The spec of the adopted lease, before it lists a revision.
fn first_spec(imported: &Imported, observed: &Observed) -> TenancySpec {
    let policy = observed.objects.get(&(Kind::NetworkPolicy, network_policy::BASE.into()));
    let adopted = Adopted {
        // With no namespace there is no pod, and nothing to keep.
        tightened: observed.namespace().is_none(),
        policy: policy.map(|live| at(&live.json(), &["spec"]).to_string()),
        services: imported
            .group
            .services
            .iter()
            .map(|service| (service.name.clone(), akash::digest(service)))
            .collect(),
    };
    TenancySpec {
        hosts: hostnames::accepted_by(&imported.group),
        on_chain: true,
        adopted: Some(adopted),
        ..TenancySpec::new(imported.lease.clone())
    }
}

/// Revision 1 of the adopted lease, which has each pod template as it was found.
fn first_revision(imported: Imported, observed: &Observed, settings: &Settings) -> Revision {
    let services = imported.group.services.iter();
    let templates = services
        .map(|service| (service.name.clone(), template_as_found(&imported, service, observed, settings)))
        .collect();
    Revision::new(imported.lease, 1, imported.manifest, &imported.group, templates)
}

fn changes_an_object(action: &Action) -> bool {
    matches!(
        action,
        Action::Create { .. }
            | Action::Update(_)
            | Action::Patch { .. }
            | Action::Delete { .. }
            | Action::Recreate { .. }
    )
}

/// A line for each service whose pods will differ once their template is rendered anew.
fn at_restart(revision: &Revision, settings: &Settings) -> Vec<String> {
    let mut lines = Vec::new();
    for (service, found) in revision.services() {
        let rendering = found.same_hardware(service);
        let fresh = PinnedTemplate::new(&revision.lease, revision.group(), service, settings, &rendering);
        let changes = template_changes(service, found, &fresh);
        if !changes.is_empty() {
            lines.push(format!("service {}: {}", service.name, changes.join(", ")));
        }
    }
    lines
}

/// What a pod of the `fresh` template has that one of the `found` template has not, in the operator's words.
fn template_changes(service: &Service, found: &PinnedTemplate, fresh: &PinnedTemplate) -> Vec<&'static str> {
    let old = found.template();
    let new = fresh.template();
    let differs = |path: &[&str]| at(&old, path) != at(&new, path);
    let has_token = |template: &Value| {
        items_at(template, &["spec", "volumes"]).iter().any(|volume| volume.get("projected").is_some())
    };
    let changes = [
        (has_token(&old) != has_token(&new), "the metadata URL and token"),
        (differs(&["spec", "securityContext", "seccompProfile"]), "seccomp"),
        (differs(&["spec", "enableServiceLinks"]), "no service links in its env"),
        (differs(&["spec", "runtimeClassName"]), "another runtime class"),
        (Sidecar::of(&old).is_none() && Sidecar::of(&new).is_some(), "the attestation sidecar in its template"),
        (found.shape(service).requests != fresh.shape(service).requests, "other requests"),
    ];
    changes.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what).collect()
}

/// A line for each thing that the lease has, and will lose or be refused for.
fn not_honoured(revision: &Revision, observed: &Observed, settings: &Settings) -> Vec<String> {
    let mut lines = Vec::new();
    // The Go provider's webhook adds the sidecar to each pod, so its templates have none.
    let lacks_sidecar = |(service, found): &(&Service, &PinnedTemplate)| {
        service.tee().is_some_and(|tee| tee.attestation) && found.shape(service).needs.sidecar.is_none()
    };
    for (service, _) in revision.services().filter(lacks_sidecar) {
        let name = &service.name;
        lines.push(if settings.pods.attestation_image.is_empty() {
            format!("service {name}: its next pod gets no attestation sidecar; set attestation-sidecar-image")
        } else {
            format!(
                "service {name}: a replaced pod gets no attestation sidecar until the service is restarted or updated"
            )
        });
    }

    let builder = Builder::new(&revision.lease, revision.group(), settings);
    if let Err(refusal) = builder.build() {
        for fault in refusal.0.into_iter().filter(Diagnostic::is_error) {
            lines.push(format!("an update is refused while {}", fault.message()));
        }
    }
    let built = builder.assemble(BTreeMap::new()).all;
    for (key @ (kind, name), _) in observed.of_kind(Kind::is_claim) {
        if !built.iter().any(|object| object.key() == *key) {
            lines.push(format!("{kind} {name} goes at its service's next update; check deployment-ingress-domain"));
        }
    }
    lines
}
