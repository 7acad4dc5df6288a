//! Who may have a hostname: the first to ask, and after that its owner for a while.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::context::Surroundings;
use crate::{
    base::{
        diagnostic::{Diagnostic, quote},
        time::later,
    },
    builder::object::Kind,
    manifest::MOST_EXPOSES,
    observed::lease::Observed,
    record::tenancy::{Released, Spec},
};

/// Makes `spec` ask for `hosts`, and hold for its owner those that the lease has and gives up.
pub(crate) fn set(spec: &mut Spec, hosts: Vec<String>, observed: &Observed, around: &Surroundings<'_>) {
    let until = Time(later(around.now, around.settings.routing.hostname_hold));
    let given_up =
        spec.hosts.iter().filter(|host| observed.objects.contains_key(&(Kind::ProviderHost, (*host).clone())));
    spec.released
        .splice(..0, given_up.map(|host| Released { host: host.clone(), until: until.clone() }).collect::<Vec<_>>());
    spec.released.retain(|released| released.until.0 > around.now && !hosts.contains(&released.host));
    spec.released.truncate(MOST_EXPOSES);
    spec.hosts = hosts;
}

/// The warnings about hosts that are withheld. Those that `spec`'s owner may not have go to `faults`.
pub(crate) fn check(spec: &Spec, around: &Surroundings<'_>, faults: &mut Vec<String>) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for host in &spec.hosts {
        let rivals = (around.rivals)(host);
        let (own, others): (Vec<_>, Vec<_>) =
            rivals.iter().partition(|rival| rival.lease.owner() == spec.lease.owner());
        if others.iter().any(|rival| rival.until.is_none()) {
            faults.push(format!("hostname {} is in use by another tenant; accept another host", quote(host)));
        } else if let Some(until) =
            others.iter().filter_map(|rival| rival.until).filter(|until| *until > around.now).max()
        {
            faults.push(format!(
                "hostname {} is held for its last tenant until {until:.0}; send the manifest again then",
                quote(host)
            ));
        } else if let Some(rival) = own.iter().find(|rival| rival.until.is_none()) {
            warnings.push(Diagnostic::warning(
                format!(
                    "hostname {} is withheld, as your lease with dseq {} holds it",
                    quote(host),
                    rival.lease.dseq()
                ),
                "it moves here when that lease drops it or closes, or when you migrate it",
            ));
        }
    }
    warnings
}
