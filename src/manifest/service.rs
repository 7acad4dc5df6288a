//! A manifest's service. Fields stand in the order of their JSON keys, which the hash depends on, and a
//! list is an `Option` where `null` and `[]` hash differently.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    canonical::is_default,
    resources::{Endpoint, INTERCONNECT_KEY, Resources, Volume, attribute},
};
use crate::base::text_type::text_type;

text_type! {
    /// The name of a manifest's service, as opposed to that of a Kubernetes object or a host.
    #[derive(Default)]
    pub(crate) struct ServiceName;
}

impl ServiceName {
    /// Takes text that a manifest, a label or a request gives as a service's name. No such service need exist.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }
}

impl From<ServiceName> for String {
    fn from(name: ServiceName) -> Self {
        name.0
    }
}

/// One container image with its settings, run as `count` replicas.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Service {
    pub args: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub count: u32,
    pub credentials: Option<RegistryCredentials>,
    pub env: Option<Vec<EnvEntry>>,
    pub expose: Option<Vec<Expose>>,
    pub image: String,
    /// The name shared by services whose GPUs must be interconnected; empty for none.
    #[serde(skip_serializing_if = "is_default")]
    pub interconnect_group: String,
    pub name: ServiceName,
    #[serde(skip_serializing_if = "is_default")]
    pub params: Option<Params>,
    pub resources: Resources,
}

impl Service {
    pub fn args(&self) -> &[String] {
        self.args.as_deref().unwrap_or_default()
    }

    pub fn command(&self) -> &[String] {
        self.command.as_deref().unwrap_or_default()
    }

    pub fn env(&self) -> &[EnvEntry] {
        self.env.as_deref().unwrap_or_default()
    }

    pub fn exposes(&self) -> &[Expose] {
        self.expose.as_deref().unwrap_or_default()
    }

    /// The hostnames that its HTTP exposes accept, as they are written.
    pub fn accepted_hosts(&self) -> impl Iterator<Item = &String> {
        self.exposes().iter().filter(|expose| expose.is_ingress()).flat_map(Expose::hosts)
    }

    pub fn mounts(&self) -> &[Mount] {
        self.params.as_ref().and_then(|params| params.storage.as_deref()).unwrap_or_default()
    }

    /// Returns what the service's pods ask to read through the Kubernetes API.
    pub fn read_permissions(&self) -> &[String] {
        self.params.as_ref().and_then(|params| params.permissions.as_ref()).map_or(&[], |granted| &granted.read)
    }

    /// Returns the trusted execution environment that the service asks for.
    pub fn tee(&self) -> Option<&Tee> {
        self.params.as_ref()?.tee.as_ref()
    }

    /// This service, in a TEE of this type unless it asks for one itself.
    pub fn in_tee(&self, tee_type: &str) -> Self {
        let mut service = self.clone();
        service.params.get_or_insert_default().tee.get_or_insert_with(|| Tee::of_type(tee_type));
        service
    }

    /// This service, asking for no TEE.
    pub fn without_tee(&self) -> Self {
        Self { params: self.params.clone().map(|params| Params { tee: None, ..params }), ..self.clone() }
    }

    /// Returns the interconnect group that its GPUs are leased with. Unlike [`Self::interconnect_group`], that is checked
    /// against the order on chain.
    pub fn leased_interconnect_group(&self) -> Option<&str> {
        let gpu = &self.resources.gpu;
        if gpu.units > 0 { attribute(&gpu.attributes, INTERCONNECT_KEY) } else { None }
    }

    /// Returns the registry login. No SDL sets the one under `params`, but a manifest may.
    pub fn registry_login(&self) -> Option<&RegistryCredentials> {
        self.credentials.as_ref().or_else(|| self.params.as_ref()?.credentials.as_ref())
    }

    /// Whether it runs as a StatefulSet.
    pub fn is_stateful(&self) -> bool {
        self.resources.storage.iter().any(Volume::is_persistent)
    }
}

/// An environment variable: `NAME=value`, or a name alone. Its debug form hides the value.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub(crate) struct EnvEntry(pub String);

impl EnvEntry {
    pub fn name(&self) -> &str {
        self.0.split_once('=').map_or(&self.0, |(name, _)| name)
    }

    pub fn value(&self) -> &str {
        self.0.split_once('=').map_or("", |(_, value)| value)
    }
}

impl fmt::Debug for EnvEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=…", self.name())
    }
}

/// The login to a private image registry. Its debug form shows only the host.
#[derive(Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct RegistryCredentials {
    pub email: String,
    pub host: String,
    pub password: String,
    pub username: String,
}

impl fmt::Debug for RegistryCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("host", &self.host).finish_non_exhaustive()
    }
}

/// A service's optional extras: mounts, permissions, a registry login and a TEE.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Params {
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Option<RegistryCredentials>,
    #[serde(skip_serializing_if = "is_default")]
    pub permissions: Option<Permissions>,
    pub storage: Option<Vec<Mount>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tee: Option<Tee>,
}

/// What a service's pods may do through the Kubernetes API.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Permissions {
    #[serde(skip_serializing_if = "is_default")]
    pub read: Vec<String>,
}

/// Where the container mounts the volume called `name`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Mount {
    #[serde(rename = "mount")]
    pub path: String,
    pub name: String,
    #[serde(rename = "readOnly")]
    pub read_only: bool,
}

/// A request to run in a trusted execution environment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Tee {
    pub attestation: bool,
    /// The type of environment: `cpu` or `cpu-gpu`.
    #[serde(rename = "type")]
    pub kind: String,
}

impl Tee {
    /// The types that a tenant can ask for.
    pub const TYPES: [&str; 2] = [Self::CPU, Self::CPU_GPU];
    pub const CPU: &str = "cpu";
    pub const CPU_GPU: &str = "cpu-gpu";

    /// The request that an SDL's `tee`, or an order's `tee/type`, stands for. It has attestation.
    pub fn of_type(kind: &str) -> Self {
        Self { attestation: true, kind: kind.into() }
    }
}

/// The transport protocol of an exposed port.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Protocol {
    #[default]
    Tcp,
    Udp,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }
}

/// One container port, and who may reach it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Expose {
    /// The number of the leased IP called `ip`; 0 when there is none.
    pub endpoint_sequence_number: u32,
    /// The SDL's `as`; 0 when it has none.
    pub external_port: u32,
    /// Whether it can be reached from outside the cluster.
    pub global: bool,
    /// The tenant's own hostnames for it, which are the SDL's `accept`.
    pub hosts: Option<Vec<String>>,
    pub http_options: HttpOptions,
    /// The name of the leased IP that serves it; empty for none.
    pub ip: String,
    pub port: u32,
    pub proto: Protocol,
    /// The service of the lease that it is exposed to; empty for none in particular.
    pub service: String,
}

impl Expose {
    /// Returns the port that callers use.
    pub fn effective_port(&self) -> u32 {
        if self.external_port == 0 { self.port } else { self.external_port }
    }

    /// Whether the shared HTTP router serves it.
    pub fn is_ingress(&self) -> bool {
        self.global && self.proto == Protocol::Tcp && self.effective_port() == 80
    }

    /// Whether it is reached from outside through a node port.
    pub fn is_node_port(&self) -> bool {
        self.global && !self.is_ingress()
    }

    pub fn has_leased_ip(&self) -> bool {
        self.global && !self.ip.is_empty()
    }

    pub fn hosts(&self) -> &[String] {
        self.hosts.as_deref().unwrap_or_default()
    }

    /// Returns the key by which a manifest must sort a service's exposes.
    pub fn sort_key(&self) -> (&str, u32, Protocol, bool) {
        (&self.service, self.port, self.proto, !self.global)
    }
}

impl Endpoint {
    /// Returns the endpoints that `exposes` use up, in order.
    pub fn all_of(exposes: &[Expose]) -> impl Iterator<Item = Self> {
        exposes.iter().filter(|expose| expose.global).flat_map(|expose| {
            let kind = if expose.is_ingress() { Self::SHARED_HTTP } else { Self::RANDOM_PORT };
            let shared = Self { kind, sequence_number: 0 };
            let leased = Self { kind: Self::LEASED_IP, sequence_number: expose.endpoint_sequence_number };
            // A port on a leased IP uses its shared endpoint as well.
            let count = if expose.has_leased_ip() { 2 } else { 1 };
            [shared, leased].into_iter().take(count)
        })
    }
}

/// How the HTTP router proxies to a port. Times are in milliseconds and sizes in bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HttpOptions {
    pub max_body_size: u32,
    /// The failures after which a request is tried on another pod, as nginx's `proxy_next_upstream` names them.
    #[serde(skip_serializing_if = "is_default")]
    pub next_cases: Vec<String>,
    pub next_timeout: u32,
    pub next_tries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy: Option<ProxyOptions>,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_buffer_size: u32,
    pub read_timeout: u32,
    pub send_timeout: u32,
}

impl HttpOptions {
    /// The largest `max_body_size` that an SDL may set.
    pub const MAX_BODY_BYTES: u32 = 100 << 20;
    /// The words that `next_cases` may hold.
    pub const NEXT_CASES: [&str; 10] = ["error", "timeout", "403", "404", "429", "500", "502", "503", "504", "off"];

    /// Returns the options of an SDL that has no `http_options`.
    pub fn standard() -> Self {
        Self {
            max_body_size: 1 << 20,
            next_cases: vec!["error".into(), "timeout".into()],
            next_tries: 3,
            read_timeout: 60_000,
            send_timeout: 60_000,
            ..Self::default()
        }
    }

    /// Returns the cause and the fix if `next_cases` cannot go to a router.
    pub fn next_cases_fault(&self) -> Option<(&'static str, String)> {
        if self.next_cases.iter().any(|case| !Self::NEXT_CASES.contains(&case.as_str())) {
            return Some(("`next_cases` has an unknown case", format!("choose among {}", Self::NEXT_CASES.join(", "))));
        }
        if self.next_cases.len() > 2 * Self::NEXT_CASES.len() {
            return Some(("`next_cases` is too long", "list each case once".into()));
        }
        if self.next_cases.len() > 1 && self.next_cases.iter().any(|case| case == "off") {
            return Some(("`next_cases` has `off` beside other cases", "list `off` alone, or leave it out".into()));
        }
        None
    }
}

/// How the HTTP router buffers replies and connects to pods. A zero means that the option is not set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProxyOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub buffer_size: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub buffering_disable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub buffers_number: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub buffers_size: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub busy_buffers_size: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub connect_timeout: u32,
}
