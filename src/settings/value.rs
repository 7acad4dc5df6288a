//! The kinds of value that settings take: each parsed from text, and shown as text that parses back.
//! A parser's error is the fix.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;

use super::commit::CommitLevel;
use crate::{
    base::time::{duration, show_duration},
    lease::dns,
    manifest::money::{Coin, Decimal},
};

pub(crate) trait Show {
    fn show(&self) -> String;
}

macro_rules! show_as_displayed {
    ($($kind:ty),*) => {
        $(impl Show for $kind {
            fn show(&self) -> String {
                self.to_string()
            }
        })*
    };
}
show_as_displayed!(bool, u16, usize, String, IpAddr, IpNet, SocketAddr, CommitLevel, Decimal, Coin);

impl<T: Show> Show for Vec<T> {
    fn show(&self) -> String {
        self.iter().map(Show::show).collect::<Vec<_>>().join(",")
    }
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> String {
        self.as_ref().map(Show::show).unwrap_or_default()
    }
}

impl Show for Duration {
    fn show(&self) -> String {
        show_duration(*self)
    }
}

/// An enum whose variants are chosen by name, in any case.
macro_rules! choice {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident = $name:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $kind { $($variant),* }

        impl $kind {
            pub fn parse(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($name) { return Ok(Self::$variant); })*
                Err(format!("write one of {}", [$($name),*].join(", ")))
            }

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }

        impl Show for $kind {
            fn show(&self) -> String {
                self.as_str().into()
            }
        }
    };
}

choice!(ServiceType { ClusterIp = "ClusterIP", NodePort = "NodePort", LoadBalancer = "LoadBalancer" });
choice!(IngressMode { Ingress = "ingress", GatewayApi = "gateway-api" });
choice!(GatewayProvider { Nginx = "nginx", Generic = "generic" });
choice!(Seccomp { RuntimeDefault = "RuntimeDefault", Unset = "none" });
choice!(Bidding { Off = "off", DryRun = "dry-run", On = "on" });
choice!(Strategy { Scale = "scale", Script = "shellScript" });
choice!(LogFormat { Text = "text", Json = "json" });
choice!(TeePlatform { Snp = "snp", Tdx = "tdx" });
choice!(
    /// Where Kubernetes may apply its `$(VAR)` and `$$` rules.
    EnvExpansion { Commands = "commands", All = "all", Nowhere = "none" }
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl Show for PortRange {
    fn show(&self) -> String {
        format!("{}-{}", self.first, self.last)
    }
}

pub(super) fn port_range(text: &str) -> Result<PortRange, String> {
    let ends = text.split_once('-').and_then(|(first, last)| port(first).ok().zip(port(last).ok()));
    let range = ends.filter(|(first, last)| first <= last).map(|(first, last)| PortRange { first, last });
    range.ok_or_else(|| "write a range of ports such as 30000-32767".into())
}

pub(super) fn port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|port| *port > 0).ok_or_else(|| "write ports from 1 to 65535".into())
}

/// Go's spellings, and YAML's.
pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

pub(super) fn list<T>(item: impl Fn(&str) -> Result<T, String>) -> impl Fn(&str) -> Result<Vec<T>, String> {
    move |text| text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(&item).collect()
}

/// Lets the value be empty.
pub(super) fn optional(parse: impl Fn(&str) -> Result<String, String>) -> impl Fn(&str) -> Result<String, String> {
    move |text| if text.is_empty() { Ok(String::new()) } else { parse(text) }
}

fn checked(text: &str, valid: bool, fix: &str) -> Result<String, String> {
    if valid { Ok(text.into()) } else { Err(fix.into()) }
}

pub(super) fn namespace(text: &str) -> Result<String, String> {
    checked(text, dns::is_label(text), "write a namespace's name: up to 63 of a-z, 0-9 and `-`")
}

pub(super) fn object_name(text: &str) -> Result<String, String> {
    checked(text, dns::is_subdomain(text), "write a Kubernetes name: a-z, 0-9, `-` and `.`")
}

pub(super) fn runtime_class(text: &str) -> Result<String, String> {
    if text == "none" { Ok(String::new()) } else { optional(object_name)(text) }
}

pub(super) fn hostname(text: &str) -> Result<String, String> {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    checked(&name, dns::is_subdomain(&name), "write a DNS name, with no scheme, port or wildcard")
}

pub(crate) fn host_or_address(text: &str) -> Result<String, String> {
    if text.parse::<IpAddr>().is_ok() { Ok(text.into()) } else { hostname(text) }
}

pub(super) fn ingress_domain(text: &str) -> Result<String, String> {
    let domain = hostname(text)?;
    checked(
        &domain,
        domain.len() <= 226,
        "write a domain of up to 226 characters, to leave room for the generated label",
    )
}

pub(super) fn blocked_hostname(text: &str) -> Result<String, String> {
    match text.strip_prefix('.') {
        Some(domain) => Ok(format!(".{}", hostname(domain)?)),
        None => hostname(text),
    }
}

pub(super) fn url(text: &str) -> Result<String, String> {
    let valid = text.parse::<http::Uri>().is_ok_and(|url| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    });
    checked(text, valid, "write a URL that starts with http:// or https://")
}

pub(super) fn nginx_size(text: &str) -> Result<String, String> {
    let number = text.strip_suffix(['k', 'K', 'm', 'M']).unwrap_or(text);
    checked(text, number.bytes().all(|b| b.is_ascii_digit()) && !number.is_empty(), "write a size such as 16k")
}

pub(super) fn address(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| "write IP addresses".into())
}

pub(super) fn range(text: &str) -> Result<IpNet, String> {
    let range = text.parse::<IpNet>().ok().or_else(|| address(text).ok().map(IpNet::from));
    range.map(|range| range.trunc()).ok_or_else(|| "write IP addresses, or ranges such as 192.0.2.0/24".into())
}

pub(super) fn socket_address(text: &str) -> Result<SocketAddr, String> {
    // Go's flags leave the host out to mean every address.
    let full = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
    // A pod's address is of either family, so a chart must write both in brackets.
    full.parse()
        .or_else(|_| full.replace(['[', ']'], "").parse::<std::net::SocketAddrV4>().map(Into::into))
        .map_err(|_| "write an address and a port, such as 192.0.2.1:6443".into())
}

/// Where the operator API listens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Listen {
    Unix(std::path::PathBuf),
    Tcp(SocketAddr),
}

impl Show for Listen {
    fn show(&self) -> String {
        match self {
            Self::Unix(path) => format!("unix:{}", path.display()),
            Self::Tcp(address) => format!("tcp:{address}"),
        }
    }
}

/// The path in `unix:PATH` or `unix://PATH`.
pub(crate) fn unix_path(text: &str) -> Option<std::path::PathBuf> {
    text.strip_prefix("unix://").or(text.strip_prefix("unix:")).filter(|path| !path.is_empty()).map(Into::into)
}

pub(super) fn listen(text: &str) -> Result<Listen, String> {
    let tcp = || socket_address(text.strip_prefix("tcp://").or(text.strip_prefix("tcp:")).unwrap_or(text)).ok();
    let listen = unix_path(text).map(Listen::Unix).or_else(|| tcp().map(Listen::Tcp));
    listen.ok_or_else(|| "write unix:PATH or tcp:ADDRESS:PORT".into())
}

pub(super) fn optional_address(text: &str) -> Result<Option<SocketAddr>, String> {
    if text.is_empty() { Ok(None) } else { socket_address(text).map(Some) }
}

pub(super) fn own_address(text: &str) -> Result<SocketAddr, String> {
    let address = socket_address(text).ok().filter(|address| !address.ip().is_unspecified());
    address.ok_or_else(|| "write an address at which other replicas reach this one, and a port (0 for any)".into())
}

#[expect(clippy::unnecessary_wraps, reason = "every parser has this signature")]
pub(super) fn any_text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub(super) fn count(range: std::ops::RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> {
    move |text| {
        let count = text.parse().ok().filter(|count| range.contains(count));
        count.ok_or_else(|| format!("write a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn at_least_seconds(least: u64) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        Some(duration(text)?).filter(|given| given.as_secs() >= least).ok_or_else(|| format!("write {least}s or more"))
    }
}

pub(super) fn log_level(text: &str) -> Result<String, String> {
    let level = text.to_ascii_lowercase();
    checked(
        &level,
        ["error", "warn", "info", "debug", "trace"].contains(&level.as_str()),
        "write error, warn, info, debug or trace",
    )
}

/// `plain` is the Go provider's word for text.
pub(super) fn log_format(text: &str) -> Result<LogFormat, String> {
    if text == "plain" { Ok(LogFormat::Text) } else { LogFormat::parse(text) }
}

/// How many bytes a storage class has in all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClassSize {
    pub class: String,
    pub bytes: i64,
    written: String,
}

impl Show for ClassSize {
    fn show(&self) -> String {
        self.written.clone()
    }
}

pub(super) fn class_size(text: &str) -> Result<ClassSize, String> {
    let size = text.split_once('=').and_then(|(class, size)| {
        Some(ClassSize {
            class: object_name(class.trim()).ok()?,
            bytes: crate::manifest::decimal::quantity(size.trim(), 1)?.try_into().ok()?,
            written: text.into(),
        })
    });
    size.ok_or_else(|| "write CLASS=SIZE, such as beta2=10Ti".into())
}

pub(super) fn optional_count(text: &str) -> Result<Option<usize>, String> {
    if text.is_empty() { Ok(None) } else { count(0..=1_000_000)(text).map(Some) }
}
