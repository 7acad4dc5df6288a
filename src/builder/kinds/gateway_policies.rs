//! A port's HTTP options as NGINX Gateway Fabric's policies. That router reads no annotation on an HTTPRoute.
//!
//! A policy is made only for options that differ from the standard ones. The other routes keep what the operator has set
//! on the Gateway.

use serde_json::{Value, json};

use super::http_options::{self, Buffers, OnUnsupported};
use crate::{
    base::json::put,
    builder::{context::Builder, kind::Kind, object::Object},
    manifest::service::{HttpOptions, Service},
    settings::{
        RoutingSettings,
        value::{GatewayPolicy, GatewayProvider},
    },
};

/// The largest number in a size or a duration. The policies' CRDs take four digits.
const MAX_NUMBER: u32 = 9999;
/// The units of a size, each with its bytes.
const SIZE_UNITS: [(&str, u32); 3] = [("", 1), ("k", 1 << 10), ("m", 1 << 20)];
/// The units of a duration, each with its milliseconds.
const TIME_UNITS: [(&str, u32); 4] = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
/// The fewest buffers. The router wants the busy size above one buffer, and below all buffers but one.
const MIN_BUFFERS: u32 = 4;

/// The `spec` of each policy that a port's options call for, without its target.
pub(super) struct PolicySpecs(Vec<(Kind, Value)>);

impl PolicySpecs {
    /// The policies for the `given` options, of the kinds that the Gateway takes. Each option that is left out is reported.
    pub fn new(given: &HttpOptions, routing: &RoutingSettings, unsupported: OnUnsupported<'_>) -> Self {
        let options = http_options::with_defaults(given, unsupported);
        let standard = HttpOptions::standard();
        let takes =
            |kind| routing.gateway_provider == GatewayProvider::Nginx && routing.gateway_policies.contains(&kind);
        let mut left_out = vec![
            ("next_tries", options.next_tries != standard.next_tries),
            ("next_timeout", given.next_timeout != standard.next_timeout),
            ("next_cases", options.next_cases != standard.next_cases),
        ];
        let mut specs = Vec::new();

        let has_body_size = options.max_body_size != standard.max_body_size;
        if !takes(GatewayPolicy::ClientSettings) {
            left_out.push(("max_body_size", has_body_size));
        } else if has_body_size {
            let body = json!({"maxSize": in_units(options.max_body_size, &SIZE_UNITS)});
            specs.push((Kind::ClientSettingsPolicy, json!({"body": body})));
        }

        if takes(GatewayPolicy::ProxySettings) {
            specs.extend(proxy_settings(&options, unsupported).map(|spec| (Kind::ProxySettingsPolicy, spec)));
        } else {
            left_out.extend([
                ("read_timeout", options.read_timeout != standard.read_timeout),
                ("send_timeout", options.send_timeout != standard.send_timeout),
                ("proxy_buffer_size", options.proxy_buffer_size > 0),
                ("proxy", options.proxy.is_some()),
            ]);
        }
        for (option, _) in left_out.into_iter().filter(|(_, is_set)| *is_set) {
            unsupported(
                option,
                "is not honoured: an HTTPRoute has no such field, and the Gateway takes no policy for it",
            );
        }
        Self(specs)
    }

    /// Builds the policies of the HTTPRoute of `host`, which is also their name.
    pub fn attach_to(&self, builder: &Builder<'_>, service: &Service, host: &str) -> Vec<Object> {
        let route = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": host});
        let policy = |(kind, spec): &(Kind, Value)| {
            let mut spec = spec.clone();
            if *kind == Kind::ClientSettingsPolicy {
                put(&mut spec, &["targetRef"], route.clone());
            } else {
                put(&mut spec, &["targetRefs"], vec![route.clone()]);
            }
            builder
                .service_object(service, *kind, host, json!({"spec": spec}))
                .claiming(Kind::ProviderHost, host.into())
        };
        self.0.iter().map(policy).collect()
    }
}

/// The `spec` of a ProxySettingsPolicy; `None` if the options call for none.
fn proxy_settings(options: &HttpOptions, unsupported: OnUnsupported<'_>) -> Option<Value> {
    let standard = HttpOptions::standard();
    let proxy = options.proxy.unwrap_or_default();
    let mut spec = Value::Null;
    let timeouts = [
        ("read", options.read_timeout, standard.read_timeout),
        ("send", options.send_timeout, standard.send_timeout),
        ("connect", proxy.connect_timeout, 0),
    ];
    for (name, milliseconds, _) in timeouts.into_iter().filter(|(_, given, standard)| given != standard) {
        put(&mut spec, &["timeout", name], in_units(milliseconds, &TIME_UNITS));
    }
    if proxy.buffering_disable {
        put(&mut spec, &["buffering", "disable"], true);
    }
    // Every size is set, as one that is inherited from the Gateway could make an invalid combination with the others.
    if let Some(Buffers { size, number, .. }) = http_options::buffers(options, unsupported) {
        let kibibytes = size.div_ceil(1 << 10);
        let size = format!("{kibibytes}k");
        put(&mut spec, &["buffering", "buffers"], json!({"number": number.max(MIN_BUFFERS), "size": size}));
        put(&mut spec, &["buffering", "bufferSize"], size);
        put(&mut spec, &["buffering", "busyBuffersSize"], format!("{}k", 2 * kibibytes));
    }
    (!spec.is_null()).then_some(spec)
}

/// Writes `amount` in the smallest of `units` in which it has at most four digits, rounded up.
fn in_units(amount: u32, units: &[(&str, u32)]) -> String {
    let mut spellings = units.iter().map(|(suffix, size)| (amount.div_ceil(*size), suffix));
    let fitting = spellings.find(|(number, _)| *number <= MAX_NUMBER);
    fitting.map(|(number, suffix)| format!("{number}{suffix}")).unwrap_or_default()
}
