//! Puts together all the objects of a lease.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{
    context::Builder,
    hosts::{self, Route},
    kinds::{self, akash, certificates, namespace, network_policy, rbac, route, secret, workload},
    object::Object,
    pod::{self, volumes},
    review,
};
use crate::{
    base::diagnostic::{Diagnostic, Refusal, ServiceNotes, ServicePart, quote},
    manifest::service::{Service, ServiceName},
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
        let mut built = self.assemble(&BTreeMap::new());
        for (index, service) in self.group.services.iter().enumerate() {
            let notes = &mut ServiceNotes { index, name: &service.name, diagnostics: &mut built.warnings };
            review::hostnames::check(self, service, notes);
        }
        built.warnings = Refusal::unless_clean(built.warnings)?;
        Ok(built)
    }

    /// Builds the objects, using the `pinned` pod template of each service that has one. Errors come back among
    /// the warnings: a lease that was accepted keeps running whatever the settings have become.
    pub(crate) fn assemble(&self, pinned: &BTreeMap<ServiceName, Value>) -> Built {
        let mut all = vec![akash::manifest(self), namespace::build(self)];
        all.extend(network_policy::for_lease(self));

        let mut warnings = Vec::new();
        let mut taken_names = TakenNames::default();
        let mut routed_hosts = HashSet::new();
        for (index, service) in self.group.services.iter().enumerate() {
            let notes = &mut ServiceNotes { index, name: &service.name, diagnostics: &mut warnings };
            review::check(self, service, notes);
            let template = match pinned.get(&service.name) {
                Some(template) => template.clone(),
                None => pod::template(self, service, notes),
            };
            // A host that is listed twice leads to the first port that lists it.
            let mut routes = Vec::new();
            for route in hosts::routes(self, service, notes) {
                if routed_hosts.insert(route.host.clone()) {
                    routes.push(route);
                }
            }

            let objects = service_objects(self, service, &template, &routes, notes);
            for object in &objects {
                taken_names.take(object.kind.as_str(), object.name.clone(), service, notes);
            }
            for prefix in volumes::claim_prefixes(service) {
                taken_names.take("volume claim", prefix, service, notes);
            }
            all.extend(objects);
        }
        all.sort_by_key(|object| object.kind);
        Built { all, warnings }
    }
}

/// Builds the objects that belong to one service.
fn service_objects(
    builder: &Builder<'_>,
    service: &Service,
    template: &Value,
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
