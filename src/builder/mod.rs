//! A lease, its group and the settings, to Kubernetes objects. Pure; one file for each kind of object.

pub(crate) mod canary;
mod certificates;
pub(crate) mod crds;
mod env;
pub(crate) mod hosts;
mod http_options;
pub(crate) mod imported;
pub(crate) mod job;
pub(crate) mod labels;
pub(crate) mod metadata;
pub(crate) mod names;
mod namespace;
pub(crate) mod network_policy;
pub(crate) mod object;
pub(crate) mod placement;
pub(crate) mod pod;
pub(crate) mod policy;
mod policy_review;
pub(crate) mod ports;
mod rbac;
pub(crate) mod records;
pub(crate) mod resources;
mod review;
pub(crate) mod route;
pub(crate) mod secret;
pub(crate) mod service;
pub(crate) mod volumes;
mod workload;

use std::collections::{BTreeMap, HashMap, HashSet};

use object::Kind;
use serde_json::Value;

use crate::{
    base::{
        diagnostic::{Diagnostic, Part, Refusal, ServiceNotes, quote},
        json::{compact, put},
    },
    lease::LeaseId,
    manifest::{Group, service::Service},
    settings::Settings,
};

pub use object::Object;
pub use placement::{GpuChoice, GpuVendor};

/// Builds the objects of one lease.
#[derive(Debug, Clone)]
pub struct Builder<'a> {
    id: &'a LeaseId,
    group: &'a Group,
    settings: &'a Settings,
    pub(crate) namespace: String,
    gpus: BTreeMap<String, GpuChoice>,
}

/// What a [`Builder`] made.
#[derive(Debug, Clone)]
pub struct Built {
    /// In apply order, records first.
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

impl<'a> Builder<'a> {
    /// A builder for the lease `id`, which runs `group`.
    pub fn new(id: &'a LeaseId, group: &'a Group, settings: &'a Settings) -> Self {
        Self { id, group, settings, namespace: id.namespace(), gpus: BTreeMap::new() }
    }

    /// Puts `service` on the card that a scheduler chose. Without this, any of the tenant's alternatives will do.
    #[must_use]
    pub fn with_gpu(mut self, service: &str, choice: GpuChoice) -> Self {
        self.gpus.insert(service.into(), choice);
        self
    }

    pub(crate) fn with_gpus<'c>(self, gpus: impl IntoIterator<Item = (&'c String, &'c GpuChoice)>) -> Self {
        gpus.into_iter().fold(self, |builder, (service, gpu)| builder.with_gpu(service, gpu.clone()))
    }

    /// Every object, or none: a group that Kubernetes would refuse any part of is refused whole.
    pub fn build(&self) -> Result<Built, Refusal> {
        let mut built = self.assemble(&BTreeMap::new());
        for (index, service) in self.group.services.iter().enumerate() {
            hosts::check_allowed(
                self,
                service,
                &mut ServiceNotes { index, name: &service.name, into: &mut built.warnings },
            );
        }
        built.warnings = Refusal::unless_clean(built.warnings)?;
        Ok(built)
    }

    /// The objects, using the `pinned` pod template of each service that has one. Errors come back among
    /// the warnings: a lease that was accepted keeps running whatever the settings have become.
    pub(crate) fn assemble(&self, pinned: &BTreeMap<String, Value>) -> Built {
        let mut all = vec![records::manifest(self), namespace::build(self)];
        all.extend(network_policy::for_lease(self));
        let mut warnings = Vec::new();
        let mut makers: HashMap<(&str, String), &str> = HashMap::new();
        let mut routed = HashSet::new();
        for (index, service) in self.group.services.iter().enumerate() {
            let notes = &mut ServiceNotes { index, name: &service.name, into: &mut warnings };
            review::check(self, service, notes);
            let template =
                pinned.get(service.name.as_str()).map_or_else(|| pod::template(self, service, notes), Value::clone);
            let routes: Vec<_> =
                hosts::routes(self, service, notes).into_iter().filter(|r| routed.insert(r.host.clone())).collect();

            let mut own = vec![workload::build(self, service, &template)];
            own.extend(network_policy::for_service(self, service));
            own.extend(rbac::build(self, service));
            own.extend(secret::build(self, service));
            own.extend(service::build(self, service));
            own.extend(route::build(self, service, &routes, notes));
            own.extend(certificates::build(self, service, notes));
            own.extend(records::for_service(self, service, &routes));

            let claims = volumes::claim_prefixes(service).map(|prefix| ("volume claim", prefix));
            for (kind, name) in own.iter().map(|object| (object.kind.as_str(), object.name.clone())).chain(claims) {
                let cause = format!("its {kind} would be called {}", quote(&name));
                match makers.insert((kind, name), &service.name) {
                    Some(other) if other == service.name => {
                        notes.error(Part::Name, format!("{cause} twice"), "remove the repeated port or volume");
                    }
                    Some(other) => notes.error(
                        Part::Name,
                        format!("{cause}, as is one of service {}", quote(other)),
                        "rename one of the two",
                    ),
                    None => {}
                }
            }
            all.append(&mut own);
        }
        all.sort_by_key(|object| object.kind);
        Built { all, warnings }
    }

    /// An object of this lease, whose top-level fields besides `metadata` are those of `content`.
    pub(crate) fn object(&self, kind: Kind, name: impl Into<String>, content: Value) -> Object {
        let (name, mut body) = (name.into(), compact(content));
        put(&mut body, &["apiVersion"], kind.api_version());
        put(&mut body, &["kind"], kind.as_str());
        put(&mut body, &["metadata", "name"], name.as_str());
        if kind != Kind::Namespace {
            let namespace = if kind.is_akash_resource() { &self.settings.manifest_namespace } else { &self.namespace };
            put(&mut body, &["metadata", "namespace"], namespace.as_str());
        }
        Object { kind, name, body, claim: None }.labelled([
            (labels::MANAGED, "true".into()),
            (labels::NAMESPACE, self.namespace.clone()),
            (labels::MANAGED_BY, labels::LEASEHOLD.into()),
        ])
    }

    /// An [`Self::object`] that belongs to `service`.
    fn service_object(&self, service: &Service, kind: Kind, name: impl Into<String>, content: Value) -> Object {
        self.object(kind, name, content).labelled([(labels::SERVICE, service.name.clone())])
    }
}
