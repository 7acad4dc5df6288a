//! Reads a service's `expose` list.

use crate::{
    base::{
        diagnostic::{ServicePart, Span, quote},
        document::{
            VALUE_WEIGHT,
            reader::{DocumentReader, Field, Fields},
            scalar::whole_number,
        },
    },
    manifest::{
        MAX_EXPOSES, decode,
        service::{Expose, HttpOptions, Protocol, ProxyOptions},
        source_map::Places,
    },
};

const MAX_PROXY_BUFFER_BYTES: u32 = 1 << 20;

/// One `to` item of one `expose` entry. Each becomes an expose of its own in the manifest.
pub(super) struct ExposeTarget {
    /// The manifest's expose, without its sequence number.
    pub expose: Expose,
    pub ip_span: Span,
    /// Where the item's `service` stands.
    pub peer_span: Span,
    port_span: Span,
    host_spans: Vec<Span>,
}

impl ExposeTarget {
    /// Roughly what it adds to the manifest besides its `to` item: a copy of all that its entry says or leaves to default.
    pub fn weight(&self) -> usize {
        const EXPOSE_JSON_BYTES: usize = 256;
        let cases = &self.expose.http_options.next_cases;
        EXPOSE_JSON_BYTES + cases.iter().map(|case| VALUE_WEIGHT + case.len()).sum::<usize>()
    }
}

/// Reads the targets of all entries, in the manifest's order, and notes their places.
pub(super) fn read(reader: &mut DocumentReader, field: Option<Field<'_>>, places: &mut Places) -> Vec<ExposeTarget> {
    let mut targets = Vec::new();
    for entry in reader.list(field) {
        read_entry(reader, entry, &mut targets);
        if targets.len() > MAX_EXPOSES {
            reader.error(
                entry.span(),
                format!("more than the limit of {MAX_EXPOSES} ports are exposed"),
                "expose fewer",
            );
            return Vec::new();
        }
    }
    targets.sort_by(|a, b| a.expose.sort_key().cmp(&b.expose.sort_key()));
    for (index, target) in targets.iter().enumerate() {
        places.push((ServicePart::Expose(index), target.port_span));
        places.extend(target.host_spans.iter().enumerate().map(|(host, span)| (ServicePart::Host(index, host), *span)));
    }
    targets
}

/// Reads one entry of `expose`, and adds a target for each of its `to` items.
fn read_entry(reader: &mut DocumentReader, entry: Field<'_>, targets: &mut Vec<ExposeTarget>) {
    let fields = reader.fields(entry, &["port", "as", "proto", "accept", "http_options", "to"]);
    let port = reader.require(fields, "port");
    let port_span = port.unwrap_or(entry).span();
    let (hosts, host_spans): (Vec<&str>, Vec<Span>) = reader.texts(fields.get("accept")).into_iter().unzip();
    let shared = Expose {
        port: reader.number(port, 1..=65535).unwrap_or(1),
        external_port: reader.number(fields.get("as"), 0..=65535).unwrap_or(0),
        proto: protocol(reader, fields.get("proto")),
        http_options: http_options(reader, fields.get("http_options")),
        ..Expose::default()
    };
    let items = reader.list(fields.get("to"));
    // A `global` that stands beside the port is an unknown key, whose fix keeps its value.
    if items.is_empty()
        && port.is_some()
        && fields.get("global").is_none()
        && fields.get("to").is_none_or(Field::is_list)
    {
        let fix = "add `to: [{global: true}]`, or `to: [{service: NAME}]` to keep it inside the lease";
        reader.warn(port_span, "this port has no `to`, so it is not exposed at all", fix);
    }
    // One past the limit is enough for the caller to refuse the list.
    for (index, item) in items.into_iter().enumerate().take(MAX_EXPOSES + 1) {
        let to = reader.fields(item, &["service", "global", "ip"]);
        // A second copy of the hosts is enough for the duplicate to be reported.
        let copies_hosts = index < 2 && !hosts.is_empty();
        let expose = Expose {
            global: reader.flag(to.get("global")),
            hosts: copies_hosts.then(|| hosts.iter().map(|&host| host.into()).collect()),
            ip: reader.string(to.get("ip")),
            service: reader.string(to.get("service")),
            ..shared.clone()
        };
        let ip_span = to.get("ip").unwrap_or(item).span();
        let peer_span = to.get("service").unwrap_or(item).span();
        if !expose.ip.is_empty() && !expose.global {
            reader.error(ip_span, "a port with an `ip` must be global", "add `global: true` beside it");
        }
        let host_spans = if copies_hosts { host_spans.clone() } else { Vec::new() };
        targets.push(ExposeTarget { expose, ip_span, peer_span, port_span, host_spans });
    }
}

fn protocol(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Protocol {
    let Some(field) = field else { return Protocol::Tcp };
    let Some(text) = reader.text(field) else { return Protocol::Tcp };
    if text.eq_ignore_ascii_case("udp") {
        return Protocol::Udp;
    }
    if !text.is_empty() && !text.eq_ignore_ascii_case("tcp") {
        let fix = "write `tcp` or `udp`; HTTP is `tcp` with `as: 80`";
        reader.error(field.span(), format!("unsupported protocol {}", quote(text)), fix);
    }
    Protocol::Tcp
}

fn http_options(reader: &mut DocumentReader, field: Option<Field<'_>>) -> HttpOptions {
    const KEYS: [&str; 8] = [
        "max_body_size",
        "read_timeout",
        "send_timeout",
        "next_tries",
        "next_timeout",
        "next_cases",
        "proxy_buffer_size",
        "proxy",
    ];
    let standard = HttpOptions::standard();
    let Some(field) = field else { return standard };
    let fields = reader.fields(field, &KEYS);
    let cases: Vec<String> = reader.texts(fields.get("next_cases")).into_iter().map(|(case, _)| case.into()).collect();
    let mut options = HttpOptions {
        max_body_size: reader
            .number(fields.get("max_body_size"), 0..=HttpOptions::MAX_BODY_BYTES)
            .unwrap_or(standard.max_body_size),
        next_cases: if cases.is_empty() { standard.next_cases } else { cases },
        next_timeout: reader.number(fields.get("next_timeout"), 0..=u32::MAX).unwrap_or(standard.next_timeout),
        next_tries: reader.number(fields.get("next_tries"), 0..=u32::MAX).unwrap_or(standard.next_tries),
        proxy: proxy(reader, fields),
        proxy_buffer_size: reader.number(fields.get("proxy_buffer_size"), 0..=MAX_PROXY_BUFFER_BYTES).unwrap_or(0),
        read_timeout: timeout(reader, fields.get("read_timeout")).unwrap_or(standard.read_timeout),
        send_timeout: timeout(reader, fields.get("send_timeout")).unwrap_or(standard.send_timeout),
    };
    let connect_timeout = fields.get("proxy").and_then(|proxy| proxy.entries().get("connect_timeout"));
    let timeouts = ["read_timeout", "send_timeout", "next_timeout"].map(|key| fields.get(key));
    for timeout in timeouts.into_iter().chain([connect_timeout]).flatten() {
        check_unit_of_timeout(reader, timeout);
    }
    if let Some(size) = fields.get("max_body_size")
        && (1..=100).contains(&options.max_body_size)
    {
        let mebibytes = options.max_body_size;
        let message = format!("`max_body_size` is in bytes, so a request of over {mebibytes} bytes is refused");
        reader.warn(size.span(), message, format!("write `{}` for {mebibytes} MiB", mebibytes << 20));
    }
    if let Some((cause, fix)) = options.next_cases_fault() {
        reader.error(fields.get("next_cases").unwrap_or(field).span(), cause, fix);
        options.next_cases.clear();
    }
    options
}

/// Warns of a timeout with no unit that was probably meant as seconds, as nginx takes it.
fn check_unit_of_timeout(reader: &mut DocumentReader, field: Field<'_>) {
    let Some(number) = field.scalar().and_then(whole_number) else { return };
    // 1800 and 3600 are whole minutes as seconds, and nothing round as milliseconds.
    let is_whole_minutes = number.is_multiple_of(60) && !number.is_multiple_of(500) && number <= 86_400;
    if !(1..1000).contains(&number) && !is_whole_minutes {
        return;
    }
    let fix = if matches!(field.key, "read_timeout" | "send_timeout") {
        format!("write `{number}s` for seconds")
    } else {
        format!("write `{number}000` for {number} seconds")
    };
    reader.warn(field.span(), format!("`{}` is in milliseconds, so this is {number} ms", field.key), fix);
}

/// Reads `proxy` under the HTTP options. One that sets nothing counts as absent.
fn proxy(reader: &mut DocumentReader, options: Fields<'_>) -> Option<ProxyOptions> {
    const KEYS: [&str; 6] =
        ["buffering_disable", "buffer_size", "buffers_number", "buffers_size", "busy_buffers_size", "connect_timeout"];
    let field = options.get("proxy")?;
    let proxy = decode::proxy_options(reader, field, KEYS);
    if (proxy.buffers_number == 0) != (proxy.buffers_size == 0) {
        reader.error(field.span(), "`buffers_number` and `buffers_size` go together", "set both or neither");
    }
    if proxy == ProxyOptions::default() { None } else { Some(proxy) }
}

/// Reads a timeout in milliseconds. It is written as those, or as a whole number with `ms`, `s`, `m` or `h`.
fn timeout(reader: &mut DocumentReader, field: Option<Field<'_>>) -> Option<u32> {
    const UNITS: [(&str, u32); 5] = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("", 1)];
    let field = field?;
    let text = reader.text(field)?;
    let (number, unit) = UNITS.into_iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    let milliseconds = whole_number(number).and_then(|number| number.checked_mul(unit));
    if milliseconds.is_none() {
        let fix = "write milliseconds, or a whole number with ms, s, m or h, up to 1193h";
        reader.error(field.span(), format!("{} is not a timeout", quote(text)), fix);
    }
    milliseconds
}
