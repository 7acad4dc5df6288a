//! Why the value of one setting is refused.

use std::time::Duration;

use super::commit::CommitLevelError;
use crate::{
    base::time::{DurationError, show_duration},
    manifest::{money::AmountError, policy_error::PolicyError},
};

/// A value that a setting does not take. Most variants are named for what was expected.
///
/// The text is the fix. The caller adds the setting's name and the value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("write an offset from UTC, such as +01:00 or -08:00")]
    UtcOffset,
    #[error("write true or false")]
    Boolean,
    #[error("write one of {}", .allowed.join(", "))]
    Choice { allowed: &'static [&'static str] },
    #[error("write {}", one_of(.allowed))]
    LogLevel { allowed: &'static [&'static str] },
    #[error("write a whole number from {min} to {max}")]
    Count { min: usize, max: usize },
    #[error(transparent)]
    CommitLevel(#[from] CommitLevelError),

    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("write {min_seconds}s or more")]
    TooShort { min_seconds: u64 },
    #[error("write 0 for never, or {} or more", show_duration(*.min))]
    TooShortAndNotZero { min: Duration },

    #[error("write a namespace's name: up to {max_chars} of a-z, 0-9 and `-`")]
    Namespace { max_chars: usize },
    #[error("write a Kubernetes name: a-z, 0-9, `-` and `.`")]
    ObjectName,
    #[error("write labels as KEY=VALUE")]
    Selector,
    #[error("write CLASS=SIZE, such as beta2=10Ti")]
    ClassSize,
    #[error("write PRODUCT=MODEL.RAM.INTERFACE, such as NVIDIA-L40S=l40s.48Gi.pcie; the interface is pcie or sxm")]
    GpuModel,
    #[error(
        "write RESOURCE=infiniband or RESOURCE=roce, and then any :HCA, such as rdma/rack_a=roce:mlx5; the resource has `rdma` in its name"
    )]
    Fabric,
    #[error("write the class that MetalLB runs with, such as metallb.io/metallb")]
    LoadBalancerClass,
    #[error("write a size such as 16k")]
    NginxSize,

    #[error("write a DNS name, with no scheme, port or wildcard")]
    Hostname,
    #[error("write a domain of up to {max_chars} characters, to leave room for the generated label")]
    DomainTooLong { max_chars: usize },
    #[error("write one DNS name, or IP addresses")]
    DnsTarget,
    #[error("write an IP address, with or without a port, such as 192.0.2.53")]
    Resolver,
    #[error("write a URL that starts with http:// or https://")]
    Url,
    #[error("write ports from 1 to 65535")]
    Port,
    #[error("write a range of ports such as 30000-32767")]
    PortRange,
    #[error("write IP addresses")]
    IpAddress,
    #[error("write IP addresses, or ranges such as 192.0.2.0/24")]
    IpRange,
    #[error("write an address and a port, such as 192.0.2.1:6443")]
    SocketAddress,
    #[error("write an address at which other replicas reach this one, and a port (0 for any)")]
    PeerAddress,
    #[error("write unix:PATH or tcp:ADDRESS:PORT")]
    Listen,

    #[error("write an account address, akash1…")]
    Account,
    #[error("write the URL of a node's REST API, with no query or login, such as https://node.example.com:1317")]
    NodeUrl,
    #[error("write the URL of a node's RPC, such as http://node.example.com:26657")]
    RpcUrl,
    #[error("write https://HOST:PORT, with no path")]
    HostUri,
    #[error("write an https URL with no login, query or fragment, or none")]
    Issuer,
    #[error("write from 2s to 1h")]
    TokenLifetime,
    #[error("write whole seconds, from 2s to 1h")]
    UsageInterval,
    #[error("write KEY=VALUE; a key has 2 to 127 letters, digits or characters of `_/.-`, and starts with a letter")]
    Attribute,
    #[error("give each key once")]
    RepeatedAttribute,
    #[error("write a version such as v1beta5")]
    ApiVersion,
    #[error(transparent)]
    Amount(#[from] AmountError),
    #[error("write a whole amount and its denomination, such as 500000uakt")]
    WholeCoin,
    #[error("write auto or a number")]
    Gas,
    #[error("write a factor from {min} to {max}")]
    Factor { min: u64, max: u64 },

    #[error("write a mapping such as {{errors: 'sum(…)'}}")]
    Queries,
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The default policy would not suit every service.
    #[error(
        "give it at most one way to update, and no probe, job, analysis, experiment, header, mirror, affinity or files"
    )]
    PolicyTooSpecific,
}

/// Joins words as in "a, b or c".
fn one_of(words: &[&str]) -> String {
    match words {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => words.concat(),
    }
}
