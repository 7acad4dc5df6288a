//! Finds where the Go client derives another manifest from an SDL than the TypeScript client and Leasehold do.
//!
//! A provider takes either manifest, so this matters only to someone who puts our hash on chain and then sends the
//! manifest with the Go client, or the other way round.

use std::{cmp::Ordering, collections::HashSet};

use super::{
    quantity,
    sections::{DeploymentEntry, Sections},
    service::DeclaredService,
};
use crate::{
    base::{
        diagnostic::{Diagnostic, Span},
        document::{reader::Field, scalar::whole_number},
    },
    manifest::resources::{Resources, Volume},
};

/// The longest list that Go's sort leaves in its order where items tie.
const MAX_STABLY_SORTED: usize = 12;

/// The warnings about one file.
#[derive(Default)]
struct Differences(Vec<Diagnostic>);

/// Returns a warning for each cause of a different hash in the SDL `file`, which has been read as `sections`.
pub(super) fn differences(file: Field<'_>, sections: &Sections<'_>) -> Vec<Diagnostic> {
    let mut found = Differences::default();
    let written_profiles = file.entries().get("profiles").and_then(|profiles| profiles.entries().get("compute"));
    let mut used_profiles = HashSet::new();
    let mut deployed = Vec::new();
    for DeploymentEntry { service, placement, profile, .. } in &sections.deployments {
        deployed.extend(sections.services.get(service.name));
        if !used_profiles.insert((placement.name, profile.name)) && sections.is_first_version {
            found.add(profile.span, "numbers the services that share a profile otherwise", "write `version: \"2.1\"`");
        }
        let written = written_profiles.and_then(|all| all.entries().get(profile.name)?.entries().get("resources"));
        if let Some((written, read)) = written.zip(sections.profiles.get(profile.name)) {
            found.in_resources(written, &read.resources);
        }
    }
    for declared in &deployed {
        found.in_service(declared, sections.is_first_version);
    }
    let targets = || deployed.iter().flat_map(|declared| &declared.targets);
    if let Some(leased) = targets().find(|target| target.expose.has_leased_ip())
        && targets().any(|target| !target.expose.global)
    {
        let fix = "use one client for both the deployment and its manifest";
        found.add(leased.ip_span, "counts private ports when it numbers the leased IPs", fix);
    }
    found.0
}

impl Differences {
    fn add(&mut self, span: Span, what_go_does: &str, fix: &str) {
        let message = format!("the Go client {what_go_does}, so it does not make this hash");
        self.0.push(Diagnostic::warning(message, fix).at(span));
    }

    fn in_resources(&mut self, written: Field<'_>, read: &Resources) {
        if let Some(units) = written.entries().get("cpu").and_then(|cpu| cpu.entries().get("units"))
            && is_rounded_otherwise(units.scalar().unwrap_or_default(), 1000, read.cpu.units)
        {
            self.add(units.span(), "rounds this amount otherwise", &format!("write `{}m`", read.cpu.units));
        }

        let Some(storage) = written.entries().get("storage") else { return };
        let volumes: Vec<Field<'_>> = if storage.is_list() { storage.items().collect() } else { vec![storage] };
        let memory = written.entries().get("memory").map(|memory| (memory, read.memory.size));
        for (field, bytes) in volumes.into_iter().zip(read.storage.iter().map(|volume| volume.size)).chain(memory) {
            let Some(size) = field.entries().get("size") else { continue };
            let (number, suffix) = quantity::split(size.scalar().unwrap_or_default());
            if is_rounded_otherwise(number, quantity::unit_bytes(suffix), bytes) {
                self.add(size.span(), "rounds this size otherwise", "write a whole number of a smaller unit");
            }
        }
        if !storage.is_list() && read.storage.iter().any(|volume| volume.name != "default") {
            self.add(storage.span(), "calls a lone volume `default`", "put `- ` before the volume, to make it a list");
        }
        if !read.storage.is_sorted_by(|earlier, later| !goes_first(later, earlier)) {
            let fix = "in a new deployment, list them from the smallest to the largest, with no two of one size";
            self.add(storage.span(), "sorts the volumes by size", fix);
        }
    }

    fn in_service(&mut self, declared: &DeclaredService<'_>, is_first_version: bool) {
        let fields = declared.field.entries();
        for key in ["command", "args", "env"] {
            self.in_list(fields.get(key));
        }
        if let Some((field, login)) = fields.get("credentials").zip(declared.service.credentials.as_ref()) {
            let parts = [&login.host, &login.username, &login.password, &login.email];
            if is_first_version && !login.email.is_empty() {
                self.add(field.span(), "leaves out the `email`", "remove it; no registry needs it");
            } else if !is_first_version && parts.iter().any(|part| part.trim() != *part) {
                self.add(field.span(), "trims the credentials", "remove the spaces around each value");
            }
        }
        let Some(expose) = fields.get("expose") else { return };
        for entry in expose.items() {
            self.in_expose(entry);
        }
        let has_tie = !declared.targets.is_sorted_by(|a, b| a.expose.sort_key() != b.expose.sort_key());
        if has_tie && declared.targets.len() > MAX_STABLY_SORTED {
            self.add(expose.span(), "can reorder a port's repeats in so long a list", "expose each `port` once");
        }
    }

    fn in_expose(&mut self, entry: Field<'_>) {
        let fields = entry.entries();
        self.in_list(fields.get("accept"));
        if fields.get("to").is_none_or(|to| to.items().next().is_none()) {
            self.add(entry.span(), "keeps a port that has no `to`", "add `to: [{global: false}]`");
        }
        let Some(options) = fields.get("http_options") else { return };
        for key in ["max_body_size", "read_timeout", "send_timeout", "next_tries"] {
            if let Some(field) = options.entries().get(key)
                && field.bare().and_then(whole_number) == Some(0)
            {
                self.add(field.span(), "puts its default in the place of 0", "write a number above 0, or remove it");
            }
        }
    }

    fn in_list(&mut self, list: Option<Field<'_>>) {
        if let Some(list) = list
            && list.items().all(Field::is_null)
        {
            self.add(list.span(), "keeps an empty list", "remove it");
        }
    }
}

/// Whether Go's floating-point product of `number` and `unit`, which it cuts to a whole number, is not `exact`.
#[expect(clippy::cast_precision_loss, clippy::float_cmp, reason = "this repeats Go's arithmetic")]
fn is_rounded_otherwise(number: &str, unit: u128, exact: u64) -> bool {
    number.parse::<f64>().is_ok_and(|number| (number * unit as f64).trunc() != exact as f64)
}

/// Whether the Go client moves `volume` before `other`, which is written just before it.
fn goes_first(volume: &Volume, other: &Volume) -> bool {
    let key = |volume: &Volume| (volume.size, !volume.attributes.is_empty(), volume.is_persistent());
    match key(volume).cmp(&key(other)) {
        Ordering::Less => true,
        Ordering::Equal => !volume.is_persistent() || volume.name < other.name,
        Ordering::Greater => false,
    }
}
