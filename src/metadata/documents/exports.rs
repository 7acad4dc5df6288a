//! `/v1/env`: variables about a pod and its group, as lines that a POSIX shell can `eval`.

use super::{LeaseDocuments, PeerFilter};
use crate::{
    manifest::metadata_files::{Until, forwarded_port_variable},
    metadata::{error::MetadataError, wire::Peer},
    observed::{lease::Observed, pod::Pod},
};

/// What one pod is told of itself and its group, all from one state of the lease.
pub(in crate::metadata) struct Exports<'a> {
    /// The name and the value of each variable that is known.
    pub variables: Vec<(String, String)>,
    /// The group's pods in the order of their ranks. `None` while one is missing, when a place in the list would not be a
    /// rank.
    pub members: Option<Vec<&'a Peer>>,
}

impl<'a> Exports<'a> {
    /// The group is the pods of the services in `filter`, ranked one service after the other. By default it is those of
    /// the pod's own service.
    pub fn of(
        documents: &'a LeaseDocuments,
        observed: &Observed,
        pod: &Pod,
        filter: &PeerFilter,
    ) -> Result<Self, MetadataError> {
        let caller = documents.caller(observed, pod);
        let mut filter = filter.clone();
        if filter.services.is_empty() {
            filter.services.push(caller.service.clone());
        }
        let group = documents.ranks(&filter)?;
        let sizes = || group.iter().map(|(_, ranks)| ranks.size);
        let services_before = group.iter().position(|(service, _)| *service == caller.service).unwrap_or(0);
        let rank = caller.rank.map(|rank| rank + sizes().take(services_before).sum::<u32>());
        let first =
            group.first().and_then(|(_, ranks)| ranks.pods.get(&0)).filter(|peer| peer.ready || !filter.only_ready);
        let demanded = if filter.only_ready { Until::Ready } else { Until::All };
        let is_whole = group.iter().all(|(_, ranks)| ranks.is_whole(demanded));
        let members: Option<Vec<&Peer>> =
            is_whole.then(|| group.iter().flat_map(|(_, ranks)| ranks.pods.values()).collect());
        let hosts = |members: &Vec<&Peer>| {
            members.iter().filter_map(|peer| peer.dns.as_deref().or(peer.ip.as_deref())).collect::<Vec<_>>().join(",")
        };
        let fixed = [
            ("AKASH_SERVICE", Some(caller.service.clone())),
            ("AKASH_RANK", rank.map(|rank| rank.to_string())),
            ("AKASH_WORLD_SIZE", Some(sizes().sum::<u32>().to_string())),
            ("AKASH_FIRST_PEER", first.and_then(|peer| peer.dns.clone())),
            ("AKASH_FIRST_PEER_IP", first.and_then(|peer| peer.ip.clone())),
            ("AKASH_PUBLIC_HOST", caller.uris.first().cloned()),
            ("AKASH_PUBLIC_URL", caller.uris.first().map(|host| format!("http://{host}"))),
            ("AKASH_FORWARDED_HOST", caller.forwarded_ports.first().and_then(|port| port.host.clone())),
            ("AKASH_LEASED_IP", caller.ips.iter().find_map(|leased| leased.ip.clone())),
            ("AKASH_PEERS", members.as_ref().map(hosts)),
            ("AKASH_POD", Some(caller.pod.clone())),
            ("AKASH_POD_IP", caller.ip.clone()),
            ("AKASH_POD_DNS", documents.dns_name(pod)),
            ("AKASH_CANARY", Some(caller.canary.to_string())),
        ];
        let ports = caller
            .forwarded_ports
            .iter()
            .map(|port| (forwarded_port_variable(port.port, &port.protocol), port.external_port.to_string()));
        let known = fixed.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        Ok(Self { variables: known.chain(ports).collect(), members })
    }

    pub fn lines(&self) -> String {
        self.variables.iter().map(|(name, value)| export(name, value)).collect()
    }
}

/// Writes one export, quoted so that a shell takes the value as it is.
fn export(name: &str, value: &str) -> String {
    format!("export {name}='{}'\n", value.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::export;

    #[test]
    fn a_shell_reads_any_value_back_as_it_is() {
        let value = "it's $(false) `false` \\ \"; exit 1\n#";
        let script = export("AKASH_X", value) + "printf %s \"$AKASH_X\"";
        assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, value.as_bytes());
    }
}
