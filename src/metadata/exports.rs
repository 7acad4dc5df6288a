//! `/v1/env`: lines that a POSIX shell can `eval`.

use super::wire::{Caller, Peers};

/// Writes the exports for `caller`. A variable whose value is not known is left out.
///
/// `peers` are the pods of the caller's own service. A canary's first peer is the first of the canaries.
pub(super) fn lines(caller: &Caller, is_canary: bool, peers: &Peers) -> String {
    let first = peers.peers.iter().find(|peer| peer.rank == Some(0) && peer.canary == is_canary);
    let variables = [
        ("SERVICE", Some(caller.service.clone())),
        ("RANK", caller.rank.map(|rank| rank.to_string())),
        ("WORLD_SIZE", peers.expected.get(&caller.service).map(ToString::to_string)),
        ("FIRST_PEER", first.and_then(|peer| peer.dns.clone())),
        ("FIRST_PEER_IP", first.and_then(|peer| peer.ip.clone())),
        ("PUBLIC_HOST", caller.uris.first().cloned()),
        ("PUBLIC_URL", caller.uris.first().map(|host| format!("http://{host}"))),
        ("FORWARDED_HOST", caller.forwarded_ports.first().and_then(|port| port.host.clone())),
        ("LEASED_IP", caller.ips.iter().find_map(|leased| leased.ip.clone())),
    ];
    let ports = caller.forwarded_ports.iter().map(|port| {
        export(&format!("FORWARDED_PORT_{}_{}", port.port, port.protocol), &port.external_port.to_string())
    });
    variables.into_iter().filter_map(|(name, value)| Some(export(name, &value?))).chain(ports).collect()
}

/// Writes one export, quoted so that a shell takes the value as it is.
fn export(name: &str, value: &str) -> String {
    format!("export AKASH_{name}='{}'\n", value.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::export;

    #[test]
    fn a_shell_reads_any_value_back_as_it_is() {
        let value = "it's $(false) `false` \\ \"; exit 1\n#";
        let script = export("X", value) + "printf %s \"$AKASH_X\"";
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, value.as_bytes());
    }
}
