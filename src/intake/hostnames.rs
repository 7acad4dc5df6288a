//! Who may have a hostname: the first to ask, and after that its owner for a while.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::context::IntakeContext;
use crate::{
    base::{
        diagnostic::{Diagnostic, quote},
        time::later,
    },
    builder::object::Kind,
    manifest::MAX_EXPOSES,
    observed::lease::Observed,
    record::tenancy::{ReleasedHost, TenancySpec},
};

/// Makes `spec` ask for `hosts`, and hold for its owner those that the lease has and gives up.
pub(crate) fn set(spec: &mut TenancySpec, hosts: Vec<String>, observed: &Observed, context: &IntakeContext<'_>) {
    let until = Time(later(context.now, context.settings.routing.hostname_hold));
    let given_up =
        spec.hosts.iter().filter(|host| observed.objects.contains_key(&(Kind::ProviderHost, (*host).clone())));
    spec.released.splice(
        ..0,
        given_up.map(|host| ReleasedHost { host: host.clone(), until: until.clone() }).collect::<Vec<_>>(),
    );
    spec.released.retain(|released| released.until.0 > context.now && !hosts.contains(&released.host));
    spec.released.truncate(MAX_EXPOSES);
    spec.hosts = hosts;
}

/// The warnings about hosts that are withheld. Those that `spec`'s owner may not have go to `faults`.
pub(crate) fn check(spec: &TenancySpec, context: &IntakeContext<'_>, faults: &mut Vec<String>) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for host in &spec.hosts {
        let conflicts = (context.hostname_conflicts)(host);
        let (own, others): (Vec<_>, Vec<_>) =
            conflicts.iter().partition(|conflict| conflict.lease.owner() == spec.lease.owner());
        if others.iter().any(|conflict| conflict.until.is_none()) {
            faults.push(format!("hostname {} is in use by another tenant; accept another host", quote(host)));
        } else if let Some(until) =
            others.iter().filter_map(|conflict| conflict.until).filter(|until| *until > context.now).max()
        {
            faults.push(format!(
                "hostname {} is held for its last tenant until {until:.0}; send the manifest again then",
                quote(host)
            ));
        } else if let Some(conflict) = own.iter().find(|conflict| conflict.until.is_none()) {
            warnings.push(Diagnostic::warning(
                format!(
                    "hostname {} is withheld, as your lease with dseq {} holds it",
                    quote(host),
                    conflict.lease.dseq()
                ),
                "it moves here when that lease drops it or closes, or when you migrate it",
            ));
        }
    }
    warnings
}
