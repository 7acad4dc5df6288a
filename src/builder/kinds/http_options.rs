//! A port's HTTP options as its router's annotations.

use std::ops::RangeInclusive;

use crate::{
    manifest::service::HttpOptions,
    settings::{RoutingSettings, value::GatewayProvider},
};

/// How much of the shared router's memory one request may take.
const MAX_BUFFERED_BYTES: u32 = 4 << 20;

/// How many buffers a request may have. ingress-nginx before 1.13 takes no busy size, and nginx's default for that is two
/// buffers, which must leave one over.
const BUFFER_COUNTS: RangeInclusive<u32> = 3..=64;

/// A callback for each option that the router does not honour. It gets the option's name and the reason.
pub(super) type OnUnsupported<'a> = &'a mut dyn FnMut(&str, &str);

/// Fills in the options that are zero. To nginx a zero means no limit or no time at all, so it stands for the default,
/// as in the Go provider.
pub(super) fn with_defaults(given: &HttpOptions, unsupported: OnUnsupported<'_>) -> HttpOptions {
    let standard = HttpOptions::standard();
    if *given == HttpOptions::default() {
        return HttpOptions { next_timeout: 60_000, ..standard };
    }
    if given.max_body_size > HttpOptions::MAX_BODY_BYTES {
        unsupported("max_body_size", "is lowered to the limit of 100Mi");
    }
    let or_default = |value, default| if value == 0 { default } else { value };
    HttpOptions {
        max_body_size: or_default(given.max_body_size, standard.max_body_size).min(HttpOptions::MAX_BODY_BYTES),
        read_timeout: or_default(given.read_timeout, standard.read_timeout),
        send_timeout: or_default(given.send_timeout, standard.send_timeout),
        ..given.clone()
    }
}

fn seconds(milliseconds: u32) -> String {
    milliseconds.div_ceil(1000).to_string()
}

/// The annotations that ingress-nginx and the `nginx.org` gateway spell alike, without their prefix.
fn common_annotations(options: &HttpOptions) -> Vec<(&'static str, String)> {
    let cases =
        HttpOptions::NEXT_CASES.into_iter().filter(|case| options.next_cases.iter().any(|listed| listed == case));
    let cases: Vec<String> =
        cases.map(|case| if case.starts_with(['4', '5']) { format!("http_{case}") } else { case.into() }).collect();
    let mut annotations = vec![
        ("proxy-read-timeout", seconds(options.read_timeout)),
        ("proxy-send-timeout", seconds(options.send_timeout)),
        ("proxy-next-upstream-tries", options.next_tries.to_string()),
    ];
    if !cases.is_empty() {
        annotations.push(("proxy-next-upstream", cases.join(" ")));
    }
    annotations
}

fn prefixed(prefix: &str, annotations: Vec<(&str, String)>) -> Vec<(String, String)> {
    annotations.into_iter().map(|(name, value)| (format!("{prefix}/{name}"), value)).collect()
}

/// The annotations of an Ingress, for ingress-nginx.
pub(super) fn for_ingress(given: &HttpOptions, unsupported: OnUnsupported<'_>) -> Vec<(String, String)> {
    let options = with_defaults(given, unsupported);
    let proxy = options.proxy.unwrap_or_default();
    let mut annotations = common_annotations(&options);
    annotations.push(("proxy-body-size", options.max_body_size.to_string()));
    annotations.push(("proxy-next-upstream-timeout", seconds(options.next_timeout)));
    if proxy.buffering_disable {
        annotations.push(("proxy-buffering", "off".into()));
    }
    if proxy.connect_timeout > 0 {
        annotations.push(("proxy-connect-timeout", seconds(proxy.connect_timeout)));
    }
    if let Some(Buffers { size, number, busy }) = buffers(&options, unsupported) {
        let values = [("proxy-buffer-size", size), ("proxy-buffers-number", number), ("proxy-busy-buffers-size", busy)];
        annotations.extend(values.map(|(name, value)| (name, value.to_string())));
    }
    prefixed("nginx.ingress.kubernetes.io", annotations)
}

/// The router's buffers for one request. Sizes are in bytes.
pub(super) struct Buffers {
    pub size: u32,
    pub number: u32,
    pub busy: u32,
}

/// The buffers that `options` ask for, if any. nginx refuses its whole configuration, and so every tenant's next change,
/// over one bad combination of them. So all three values are set together, or none.
pub(super) fn buffers(options: &HttpOptions, unsupported: OnUnsupported<'_>) -> Option<Buffers> {
    let proxy = options.proxy.unwrap_or_default();
    let sizes = [proxy.buffer_size, options.proxy_buffer_size, proxy.buffers_size];
    if sizes == [0; 3] && proxy.buffers_number == 0 && proxy.busy_buffers_size == 0 {
        return None;
    }
    let size = sizes.into_iter().find(|size| *size > 0).unwrap_or(4096);
    let number = if proxy.buffers_number == 0 { 4 } else { proxy.buffers_number };
    if !(1024..=1 << 20).contains(&size) || !BUFFER_COUNTS.contains(&number) || size * number > MAX_BUFFERED_BYTES {
        unsupported(
            "proxy",
            "has buffers that are not honoured: the router takes 3 to 64 buffers of 1Ki to 1Mi, and 4Mi in all",
        );
        return None;
    }
    if ![0, size].contains(&proxy.buffers_size) {
        unsupported("proxy.buffers_size", "is not honoured: the router gives all buffers the size of the first");
    }
    let allowed = size..=size * (number - 1);
    let mut busy = proxy.busy_buffers_size;
    if !allowed.contains(&busy) {
        if busy > 0 {
            unsupported(
                "proxy.busy_buffers_size",
                "is not honoured: it must be from one buffer to all buffers but one",
            );
        }
        busy = 2 * size;
    }
    Some(Buffers { size, number, busy })
}

/// The annotations of an HTTPRoute, as the Go provider writes them. NGINX Gateway Fabric ignores them, and takes
/// [policies](super::gateway_policies) instead.
pub(super) fn for_gateway(given: &HttpOptions, routing: &RoutingSettings) -> Vec<(String, String)> {
    if routing.gateway_provider == GatewayProvider::Generic {
        return Vec::new();
    }
    let options = with_defaults(given, &mut |_, _| {});
    let mut annotations = common_annotations(&options);
    annotations.push(("client-max-body-size", options.max_body_size.to_string()));
    if options.next_timeout > 0 {
        annotations.push(("proxy-next-upstream-timeout", seconds(options.next_timeout) + "s"));
    }
    if options.proxy_buffer_size > 0 {
        annotations.push(("proxy-buffer-size", options.proxy_buffer_size.clamp(1024, 1 << 20).to_string()));
    } else if !routing.proxy_buffer_size.is_empty() {
        annotations.push(("proxy-buffer-size", routing.proxy_buffer_size.clone()));
    }
    prefixed("nginx.org", annotations)
}
