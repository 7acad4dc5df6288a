//! Puts together all the objects of a lease.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{
    context::Builder,
    hosts::{self, Route},
    kinds::{
        self, akash, attestation, certificates, dns_entry, namespace, network_policy, rbac, route, secret, workload,
    },
    labels,
    object::Object,
    pod::{self, attestation::Sidecar, volumes},
    review,
};
use crate::{
    base::{
        diagnostic::{Diagnostic, Refusal, ServicePart, quote},
        json::json_len,
        notes::{Notes, ServiceNotes},
    },
    manifest::{
        service::{Service, ServiceName},
        validate,
    },
};

/// What a [`Builder`] made.
#[derive(Debug, Clone)]
pub struct Built {
    /// Every object, in apply order. Akash's own resources come first.
    pub(crate) all: Vec<Object>,
    pub(crate) warnings: Vec<Diagnostic>,
}

impl Built {
    /// The lease's namespace and all that is in it, in the order to apply them.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.all.iter().filter(|object| !object.kind.is_akash_resource())
    }

    /// Akash's own resources, which need their CRDs and the manifests namespace.
    pub fn records(&self) -> impl Iterator<Item = &Object> {
        self.all.iter().filter(|object| object.kind.is_akash_resource())
    }

    /// What the group asks for that these objects do not give, or give in a surprising way.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

impl Builder<'_> {
    /// Builds every object, or none: a group that Kubernetes would refuse any part of is refused whole.
    pub fn build(&self) -> Result<Built, Refusal> {
        let mut assembly = Assembly::new(self);
        // A few bytes of a service can make many of its template, so the size is checked as it grows.
        let mut bytes = json_len(self.group);
        for (index, service) in self.group.services.iter().enumerate() {
            let notes = &mut ServiceNotes { index, name: &service.name, diagnostics: &mut assembly.notes };
            if !review::size::check(service, notes) {
                continue;
            }
            review::check(self, service, notes);
            review::hostnames::check(self, service, notes);
            let template = pod::template(self, service, notes);
            bytes += json_len(&template);
            if let Err(too_large) = validate::check_lease_size(bytes) {
                assembly.notes.push(too_large);
                break;
            }
            assembly.add(index, service, template);
        }
        if !assembly.notes.has_errors() {
            review::files::check_waits(self, &mut assembly.notes);
        }
        if assembly.notes.has_errors() { Err(Refusal(assembly.notes.into_vec())) } else { Ok(assembly.finish()) }
    }

    /// Builds the objects, using the `pinned` pod template of each service that has one. Nothing is refused: a lease that
    /// was accepted keeps running whatever the settings have become.
    pub(crate) fn assemble(&self, mut pinned: BTreeMap<ServiceName, Value>) -> Built {
        let mut assembly = Assembly::new(self);
        for (index, service) in self.group.services.iter().enumerate() {
            let notes = &mut ServiceNotes { index, name: &service.name, diagnostics: &mut assembly.notes };
            let template = pinned.remove(&service.name).unwrap_or_else(|| pod::template(self, service, notes));
            assembly.add(index, service, template);
        }
        assembly.finish()
    }
}

/// A lease's objects, as its services are added one by one.
struct Assembly<'a> {
    builder: &'a Builder<'a>,
    objects: Vec<Object>,
    notes: Notes,
    taken_names: TakenNames<'a>,
    routed_hosts: HashSet<String>,
    has_sidecar: bool,
}

impl<'a> Assembly<'a> {
    fn new(builder: &'a Builder<'a>) -> Self {
        let mut objects = vec![namespace::build(builder)];
        objects.extend(network_policy::for_lease(builder));
        Self {
            builder,
            objects,
            notes: Notes::default(),
            taken_names: TakenNames::default(),
            routed_hosts: HashSet::new(),
            has_sidecar: false,
        }
    }

    /// Adds the objects of `service`, which has this index in its group.
    fn add(&mut self, index: usize, service: &'a Service, template: Value) {
        let notes = &mut ServiceNotes { index, name: &service.name, diagnostics: &mut self.notes };
        // A host that is listed twice leads to the first port that lists it.
        let mut routes = hosts::routes(self.builder, service, notes);
        routes.retain(|route| self.routed_hosts.insert(route.host.clone()));

        self.has_sidecar |= Sidecar::of(&template).is_some();
        let objects = service_objects(self.builder, service, template, &routes, notes);
        for object in &objects {
            self.taken_names.take(object.kind.as_str(), object.name.clone(), service, notes);
        }
        for prefix in volumes::claim_prefixes(service) {
            self.taken_names.take("volume claim", prefix, service, notes);
        }
        self.objects.extend(objects);
    }

    fn finish(self) -> Built {
        let mut all = self.objects;
        if self.has_sidecar {
            attestation::allow_sidecar(self.builder, &mut all);
        }
        all.push(akash::manifest(self.builder));
        all.sort_by_key(|object| object.kind);
        Built { all, warnings: self.notes.into_vec() }
    }
}

/// Builds the objects that belong to one service.
fn service_objects(
    builder: &Builder<'_>,
    service: &Service,
    template: Value,
    routes: &[Route],
    notes: &mut ServiceNotes<'_>,
) -> Vec<Object> {
    let mut objects = vec![workload::build(builder, service, template)];
    objects.extend(network_policy::for_service(builder, service));
    objects.extend(rbac::build(builder, service));
    objects.extend(secret::build(builder, service));
    objects.extend(kinds::service::build(builder, service));
    objects.extend(route::build(builder, service, routes, notes));
    objects.extend(certificates::build(builder, service, notes));
    let generated =
        hosts::generated_host(builder, service).filter(|host| routes.iter().any(|route| route.host == *host));
    let entry = generated.and_then(|host| dns_entry::for_host(builder, &host));
    objects.extend(entry.map(|entry| entry.labelled([(labels::SERVICE, service.name.to_string())])));
    objects.extend(akash::for_service(builder, service, routes));
    objects
}

/// The object names that are in use. Names are derived, so a service `web-np` can collide with `web`'s NodePort
/// Service.
#[derive(Default)]
struct TakenNames<'a> {
    /// The service that took each kind and name last.
    services: HashMap<(&'static str, String), &'a ServiceName>,
}

impl<'a> TakenNames<'a> {
    /// Takes `name` for `service`, and notes an error if it is taken already.
    fn take(&mut self, kind: &'static str, name: String, service: &'a Service, notes: &mut ServiceNotes<'_>) {
        let cause = format!("its {kind} would be called {}", quote(&name));
        let Some(other) = self.services.insert((kind, name), &service.name) else { return };
        if *other == service.name {
            notes.error(ServicePart::Name, format!("{cause} twice"), "remove the repeated port or volume");
        } else {
            notes.error(
                ServicePart::Name,
                format!("{cause}, as is one of service {}", quote(other)),
                "rename one of the two",
            );
        }
    }
}
