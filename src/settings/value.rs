//! The kinds of value that settings take. Each is parsed from text, and shown as text that parses back.

use std::{
    net::{IpAddr, SocketAddr, SocketAddrV4},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;

use super::{commit::CommitLevel, value_error::ValueError};
use crate::{
    base::time::{parse_duration, show_duration},
    lease::{Address, dns},
    manifest::{
        decimal,
        money::{Coin, Decimal},
    },
};

/// The longest ingress domain that leaves room for a generated label and its dot.
const MAX_INGRESS_DOMAIN_CHARS: usize = 226;
const LOG_LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

/// Writes a setting's value as an operator would give it.
pub(crate) trait ShowValue {
    fn show(&self) -> String;
}

macro_rules! show_as_displayed {
    ($($kind:ty),*) => {
        $(impl ShowValue for $kind {
            fn show(&self) -> String {
                self.to_string()
            }
        })*
    };
}
show_as_displayed!(bool, u16, usize, String, IpAddr, IpNet, SocketAddr, CommitLevel, Decimal, Coin, Address);

impl<T: ShowValue> ShowValue for Vec<T> {
    fn show(&self) -> String {
        self.iter().map(ShowValue::show).collect::<Vec<_>>().join(",")
    }
}

impl<T: ShowValue> ShowValue for Option<T> {
    fn show(&self) -> String {
        self.as_ref().map(ShowValue::show).unwrap_or_default()
    }
}

impl ShowValue for Duration {
    fn show(&self) -> String {
        show_duration(*self)
    }
}

/// Declares an enum whose variants are chosen by name, in any case.
macro_rules! choice {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident = $name:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $kind { $($variant),* }

        impl $kind {
            pub fn parse(text: &str) -> Result<Self, ValueError> {
                $(if text.eq_ignore_ascii_case($name) { return Ok(Self::$variant); })*
                Err(ValueError::Choice { allowed: &[$($name),*] })
            }

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }

        impl ShowValue for $kind {
            fn show(&self) -> String {
                self.as_str().into()
            }
        }
    };
}

choice!(
    /// The type of the Services behind routes.
    ServiceType { ClusterIp = "ClusterIP", NodePort = "NodePort", LoadBalancer = "LoadBalancer" }
);
choice!(
    /// Whether HTTP is routed with Ingresses or with HTTPRoutes.
    IngressMode { Ingress = "ingress", GatewayApi = "gateway-api" }
);
choice!(
    /// Whose annotations HTTPRoutes get. `Generic` gives them none.
    GatewayProvider { Nginx = "nginx", Generic = "generic" }
);
choice!(
    /// The seccomp profile of pods. `Unset` leaves it to the node.
    Seccomp { RuntimeDefault = "RuntimeDefault", Unset = "none" }
);
choice!(
    /// Whether the provider bids on orders. A dry run prices every order and sends nothing.
    Bidding { Off = "off", DryRun = "dry-run", On = "on" }
);
choice!(
    /// How an order is priced: by a price for each resource, by chance, or by the operator's script.
    PriceStrategy { Scale = "scale", RandomRange = "randomRange", Script = "shellScript" }
);
choice!(
    /// How the daemon writes its log.
    LogFormat { Text = "text", Json = "json" }
);
choice!(
    /// The confidential-computing hardware of a node: AMD SEV-SNP or Intel TDX.
    #[derive(PartialOrd, Ord, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    #[serde(rename_all = "lowercase")]
    TeePlatform { Snp = "snp", Tdx = "tdx" }
);
choice!(
    /// The link layer of an RDMA network: InfiniBand, or RDMA over Converged Ethernet.
    #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    #[serde(rename_all = "lowercase")]
    FabricKind { Infiniband = "infiniband", Roce = "roce" }
);
choice!(
    /// The `scoringStrategy` of kube-scheduler's `NodeResourcesFit` plugin. `Any` stands for either of the other two.
    SchedulerScoring { Any = "any", LeastAllocated = "least-allocated", MostAllocated = "most-allocated" }
);
choice!(
    /// A kind of NGINX Gateway Fabric policy that the cluster takes. `ProxySettings` implies its `timeout` field.
    GatewayPolicy { ClientSettings = "ClientSettingsPolicy", ProxySettings = "ProxySettingsPolicy" }
);
choice!(
    /// Where Kubernetes may apply its `$(VAR)` and `$$` rules.
    EnvExpansion { Commands = "commands", All = "all", Nowhere = "none" }
);

/// A range of ports, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl ShowValue for PortRange {
    fn show(&self) -> String {
        format!("{}-{}", self.first, self.last)
    }
}

pub(super) fn port_range(text: &str) -> Result<PortRange, ValueError> {
    let (first, last) = text.split_once('-').ok_or(ValueError::PortRange)?;
    match (port(first), port(last)) {
        (Ok(first), Ok(last)) if first <= last => Ok(PortRange { first, last }),
        _ => Err(ValueError::PortRange),
    }
}

pub(super) fn port(text: &str) -> Result<u16, ValueError> {
    text.parse().ok().filter(|port| *port > 0).ok_or(ValueError::Port)
}

/// Parses a boolean in any of Go's spellings or YAML's.
pub(crate) fn boolean(text: &str) -> Result<bool, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err(ValueError::Boolean),
    }
}

/// Makes a parser of comma-separated items. Empty items are skipped.
pub(super) fn list<T>(item: impl Fn(&str) -> Result<T, ValueError>) -> impl Fn(&str) -> Result<Vec<T>, ValueError> {
    move |text| text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(&item).collect()
}

/// Makes a parser that also accepts empty text.
pub(super) fn optional(
    parse: impl Fn(&str) -> Result<String, ValueError>,
) -> impl Fn(&str) -> Result<String, ValueError> {
    move |text| if text.is_empty() { Ok(String::new()) } else { parse(text) }
}

pub(super) fn namespace(text: &str) -> Result<String, ValueError> {
    if dns::is_label(text) { Ok(text.into()) } else { Err(ValueError::Namespace { max_chars: dns::MAX_LABEL_CHARS }) }
}

pub(super) fn object_name(text: &str) -> Result<String, ValueError> {
    if dns::is_subdomain(text) { Ok(text.into()) } else { Err(ValueError::ObjectName) }
}

/// Parses the name of a RuntimeClass. `none` is the same as empty text.
pub(super) fn runtime_class(text: &str) -> Result<String, ValueError> {
    if text == "none" { Ok(String::new()) } else { optional(object_name)(text) }
}

/// Parses a DNS name, and returns it in lower case without a final dot.
pub(super) fn hostname(text: &str) -> Result<String, ValueError> {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    if dns::is_subdomain(&name) { Ok(name) } else { Err(ValueError::Hostname) }
}

pub(crate) fn host_or_address(text: &str) -> Result<String, ValueError> {
    if text.parse::<IpAddr>().is_ok() { Ok(text.into()) } else { hostname(text) }
}

pub(super) fn ingress_domain(text: &str) -> Result<String, ValueError> {
    let domain = hostname(text)?;
    if domain.len() > MAX_INGRESS_DOMAIN_CHARS {
        return Err(ValueError::DomainTooLong { max_chars: MAX_INGRESS_DOMAIN_CHARS });
    }
    Ok(domain)
}

/// Parses a hostname, or a domain with a leading dot.
pub(super) fn blocked_hostname(text: &str) -> Result<String, ValueError> {
    match text.strip_prefix('.') {
        Some(domain) => Ok(format!(".{}", hostname(domain)?)),
        None => hostname(text),
    }
}

pub(crate) fn url(text: &str) -> Result<String, ValueError> {
    let url: http::Uri = text.parse().map_err(|_| ValueError::Url)?;
    let is_http = matches!(url.scheme_str(), Some("http" | "https"));
    let has_host = url.host().is_some_and(|host| !host.is_empty());
    if is_http && has_host { Ok(text.into()) } else { Err(ValueError::Url) }
}

pub(super) fn nginx_size(text: &str) -> Result<String, ValueError> {
    let number = text.strip_suffix(['k', 'K', 'm', 'M']).unwrap_or(text);
    let is_valid = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    if is_valid { Ok(text.into()) } else { Err(ValueError::NginxSize) }
}

pub(super) fn ip_address(text: &str) -> Result<IpAddr, ValueError> {
    text.parse().map_err(|_| ValueError::IpAddress)
}

/// Parses a CIDR range or a single address, and clears the host bits.
pub(super) fn ip_range(text: &str) -> Result<IpNet, ValueError> {
    let range = text.parse::<IpNet>().or_else(|_| ip_address(text).map(IpNet::from));
    range.map(|range| range.trunc()).map_err(|_| ValueError::IpRange)
}

pub(super) fn socket_address(text: &str) -> Result<SocketAddr, ValueError> {
    // Go's flags leave the host out to mean every address.
    let full = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
    // A pod's address is of either family, so a chart must write both in brackets.
    full.parse()
        .or_else(|_| full.replace(['[', ']'], "").parse::<SocketAddrV4>().map(Into::into))
        .map_err(|_| ValueError::SocketAddress)
}

/// Where the operator API listens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Listen {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl ShowValue for Listen {
    fn show(&self) -> String {
        match self {
            Self::Unix(path) => format!("unix:{}", path.display()),
            Self::Tcp(address) => format!("tcp:{address}"),
        }
    }
}

/// Returns the path in `unix:PATH` or `unix://PATH`.
pub(crate) fn unix_path(text: &str) -> Option<PathBuf> {
    text.strip_prefix("unix://").or(text.strip_prefix("unix:")).filter(|path| !path.is_empty()).map(Into::into)
}

pub(super) fn listen(text: &str) -> Result<Listen, ValueError> {
    if let Some(path) = unix_path(text) {
        return Ok(Listen::Unix(path));
    }
    let address = text.strip_prefix("tcp://").or(text.strip_prefix("tcp:")).unwrap_or(text);
    socket_address(address).map(Listen::Tcp).map_err(|_| ValueError::Listen)
}

pub(super) fn optional_address(text: &str) -> Result<Option<SocketAddr>, ValueError> {
    if text.is_empty() { Ok(None) } else { socket_address(text).map(Some) }
}

/// Parses an address that other replicas can dial, which rules out the wildcard address.
pub(super) fn peer_address(text: &str) -> Result<SocketAddr, ValueError> {
    match socket_address(text) {
        Ok(address) if !address.ip().is_unspecified() => Ok(address),
        _ => Err(ValueError::PeerAddress),
    }
}

#[expect(clippy::unnecessary_wraps, reason = "every parser has this signature")]
pub(super) fn any_text(text: &str) -> Result<String, ValueError> {
    Ok(text.into())
}

/// Makes a parser of whole numbers in `range`.
pub(super) fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, ValueError> {
    move |text| match text.parse() {
        Ok(count) if range.contains(&count) => Ok(count),
        _ => Err(ValueError::Count { min: *range.start(), max: *range.end() }),
    }
}

/// Makes a parser of durations of `min_seconds` or more.
pub(super) fn at_least_seconds(min_seconds: u64) -> impl Fn(&str) -> Result<Duration, ValueError> {
    move |text| {
        let given = parse_duration(text)?;
        if given.as_secs() >= min_seconds { Ok(given) } else { Err(ValueError::TooShort { min_seconds }) }
    }
}

pub(super) fn log_level(text: &str) -> Result<String, ValueError> {
    let level = text.to_ascii_lowercase();
    if LOG_LEVELS.contains(&level.as_str()) { Ok(level) } else { Err(ValueError::LogLevel { allowed: &LOG_LEVELS }) }
}

/// Parses a log format. `plain` is the Go provider's word for text.
pub(super) fn log_format(text: &str) -> Result<LogFormat, ValueError> {
    if text == "plain" { Ok(LogFormat::Text) } else { LogFormat::parse(text) }
}

/// How many bytes a storage class has in all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClassSize {
    pub class: String,
    pub bytes: i64,
    /// The text that it was parsed from, which is how it is shown.
    written: String,
}

impl ShowValue for ClassSize {
    fn show(&self) -> String {
        self.written.clone()
    }
}

pub(super) fn class_size(text: &str) -> Result<ClassSize, ValueError> {
    let (class, size) = text.split_once('=').ok_or(ValueError::ClassSize)?;
    let class = object_name(class.trim()).map_err(|_| ValueError::ClassSize)?;
    let bytes = decimal::quantity(size.trim(), 1).and_then(|bytes| bytes.try_into().ok());
    Ok(ClassSize { class, bytes: bytes.ok_or(ValueError::ClassSize)?, written: text.into() })
}

/// Akash's names for one GPU product.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct GpuModel {
    /// The product as its vendor's node label names it, such as `NVIDIA-L40S`.
    pub product: String,
    pub model: String,
    pub ram: String,
    pub interface: String,
}

impl ShowValue for GpuModel {
    fn show(&self) -> String {
        format!("{}={}.{}.{}", self.product, self.model, self.ram, self.interface)
    }
}

/// Parses `PRODUCT=MODEL.RAM.INTERFACE`.
pub(super) fn gpu_model(text: &str) -> Result<GpuModel, ValueError> {
    let (product, names) = text.split_once('=').ok_or(ValueError::GpuModel)?;
    let names: Vec<&str> = names.trim().split('.').collect();
    let [model, ram, interface @ ("pcie" | "sxm")] = names[..] else { return Err(ValueError::GpuModel) };
    let is_size = ram.strip_suffix("Gi").is_some_and(|number| number.parse::<u16>().is_ok());
    if product.trim().is_empty() || !dns::is_label(model) || !is_size {
        return Err(ValueError::GpuModel);
    }
    Ok(GpuModel { product: product.trim().into(), model: model.into(), ram: ram.into(), interface: interface.into() })
}

/// Parses a Service's `loadBalancerClass`, which has the form of a label's key.
pub(super) fn load_balancer_class(text: &str) -> Result<String, ValueError> {
    let is_valid = match text.split_once('/') {
        Some((domain, name)) => dns::is_subdomain(domain) && dns::is_label_key_name(name),
        None => dns::is_label_key_name(text),
    };
    if is_valid { Ok(text.into()) } else { Err(ValueError::LoadBalancerClass) }
}

pub(super) fn optional_count(text: &str) -> Result<Option<usize>, ValueError> {
    if text.is_empty() { Ok(None) } else { count(0..=1_000_000)(text).map(Some) }
}
