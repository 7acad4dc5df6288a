//! The record that takes over one of the Go provider's leases, and what that means for it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::{
    base::json::{at, items_at, metadata, text_at},
    builder::{Builder, imported::Imported, network_policy, object::Kind},
    intake::{adopted_template::template_as_found, change::RecordChange, preview},
    manifest::{Manifest, service::Service},
    observed::lease::Observed,
    plan::{context::PlanContext, operation::Action},
    record::{
        cause::Cause,
        revision::Revision,
        template::{PinnedTemplate, Rendering},
        tenancy::{Adopted, TenancySpec},
    },
};

/// What the operator is told of one lease. No line has an env value or a password.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Consequences {
    /// What is written once the daemon runs.
    pub now: Vec<String>,
    pub at_restart: Vec<String>,
    pub not_honoured: Vec<String>,
}

/// `manifest` is the resource, and `observed` all of the lease that it names. The error says why it is left out.
pub(crate) fn decide(
    manifest: &Value,
    observed: &Observed,
    context: &PlanContext<'_>,
) -> Result<(RecordChange, Consequences), String> {
    let imported = Imported::read(manifest).map_err(|error| error.to_string())?;
    let Imported { lease, group, .. } = &imported;
    if metadata(manifest, "name") != lease.namespace() {
        return Err("its name is not the namespace of the lease in its spec".into());
    } else if observed
        .objects
        .iter()
        .any(|((kind, _), live)| matches!(kind, Kind::Manifest | Kind::Namespace) && live.deleting)
    {
        return Err("it is being deleted".into());
    } else if observed.of_kind(|kind| kind == Kind::Manifest).any(|(_, live)| live.ours) {
        return Err("Leasehold wrote it, with no passwords, and its record is lost; deploy its manifest again".into());
    }
    let pinned =
        |service: &Service| (service.name.clone(), template_as_found(&imported, service, observed, context.settings));
    let templates: BTreeMap<_, _> = group.services.iter().map(pinned).collect();
    let policy = observed.objects.get(&(Kind::NetworkPolicy, network_policy::BASE.into()));
    let routed = group.services.iter().flat_map(Service::exposes).filter(|expose| expose.is_ingress());
    let spec = TenancySpec {
        hosts: routed.flat_map(|expose| expose.hosts().iter().cloned()).collect(),
        on_chain: true,
        // With no namespace there is no pod, and nothing to keep.
        adopted: Some(Adopted {
            tightened: observed.namespace().is_none(),
            policy: policy.map(|live| at(&live.json(), &["spec"]).to_string()),
        }),
        ..TenancySpec::new(lease.clone())
    };
    let Imported { lease, group, .. } = imported;
    let revision =
        Revision { lease, number: 1, group: group.name.clone(), manifest: Manifest { groups: vec![group] }, templates };
    let change =
        RecordChange::listing(revision.clone(), spec, (Cause::Adopt, ""), observed, context.settings, context.now)
            .map_err(|refusal| refusal.to_string())?;

    let is_write = |action: &&Action| {
        matches!(
            action,
            Action::Create(_) | Action::Update(_) | Action::Patch(..) | Action::Delete(_) | Action::Recreate(_)
        )
    };
    let consequences = Consequences {
        now: preview::preview(observed, &change, context)
            .graph
            .actions()
            .filter(is_write)
            .map(ToString::to_string)
            .collect(),
        at_restart: at_restart(&revision, context),
        not_honoured: not_honoured(manifest, &revision, observed, context),
    };
    Ok((change, consequences))
}

fn at_restart(revision: &Revision, context: &PlanContext<'_>) -> Vec<String> {
    let of_service = |(service, pinned): (&Service, &PinnedTemplate)| {
        let rendering = Rendering { gpu: pinned.gpu.clone(), ..Rendering::default() };
        let fresh = PinnedTemplate::new(&revision.lease, revision.group(), service, context.settings, &rendering);
        let (old, new) = (pinned.template(), fresh.template());
        let differs = |path: &[&str]| at(at(&old, &["spec"]), path) != at(at(&new, &["spec"]), path);
        let has_token = |template: &Value| {
            items_at(template, &["spec", "volumes"]).iter().any(|volume| volume.get("projected").is_some())
        };
        let changes = [
            (has_token(&old) != has_token(&new), "the metadata URL and token"),
            (differs(&["securityContext", "seccompProfile"]), "seccomp"),
            (differs(&["enableServiceLinks"]), "no service links in its env"),
            (differs(&["runtimeClassName"]), "another runtime class"),
            (pinned.shape(service).requests != fresh.shape(service).requests, "other requests"),
        ];
        let changes: Vec<&str> = changes.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what).collect();
        (!changes.is_empty()).then(|| format!("service {}: {}", service.name, changes.join(", ")))
    };
    revision.services().filter_map(of_service).collect()
}

fn not_honoured(manifest: &Value, revision: &Revision, observed: &Observed, context: &PlanContext<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for service in revision.group().services.iter().filter(|service| service.tee().is_some_and(|tee| tee.attestation)) {
        lines.push(format!("service {}: its next pod gets no attestation sidecar", service.name));
    }
    for service in items_at(manifest, &["spec", "group", "services"]).iter().filter(|service| has_interconnect(service))
    {
        lines.push(format!(
            "service {}: after its next update it has no GPU interconnect",
            text_at(service, &["name"]).unwrap_or_default()
        ));
    }
    let builder = Builder::new(&revision.lease, revision.group(), context.settings);
    let faults = builder.build().err().into_iter().flat_map(|refusal| refusal.0).filter(crate::Diagnostic::is_error);
    lines.extend(faults.map(|fault| format!("an update is refused while {}", fault.message())));
    let made = builder.assemble(&BTreeMap::new()).all;
    let unmade =
        observed.of_kind(Kind::is_exclusive).filter(|(key, _)| !made.iter().any(|object| object.key() == **key));
    lines.extend(unmade.map(|((kind, name), _)| {
        format!("{kind} {name} goes at its service's next update; check deployment-ingress-domain")
    }));
    lines
}

/// By the name of any field, as the resource's schema differs between releases.
fn has_interconnect(value: &Value) -> bool {
    let is_set = |value: &Value| !value.is_null() && *value != "" && *value != false;
    value
        .as_object()
        .into_iter()
        .flatten()
        .any(|(key, value)| (key.to_lowercase().contains("interconnect") && is_set(value)) || has_interconnect(value))
}
