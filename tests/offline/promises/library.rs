//! A program that uses every item that the library has released, with its types and traits. The check is that it compiles.
//!
//! A release adds its new items here. Nothing is ever changed or taken out.
#![allow(dead_code, reason = "it is compiled, and never run")]

use std::{
    error::Error,
    fmt::{Debug, Display},
    hash::Hash,
    str::FromStr,
    time::Duration,
};

use leasehold::{
    Address, Builder, Built, Capacity, Client, ClientError, Credentials, Diagnostic, Document, GpuChoice, GpuVendor,
    Group, GroupSpecs, IdError, LeaseId, Manifest, NoRoom, Object, Refusal, Settings, SettingsError, Severity, Step,
    Version, plan, serde_json::Value,
};
use serde::{Serialize, de::DeserializeOwned};

/// Compiles if each type has these traits, and those that every released type has.
macro_rules! implements {
    ($($type:ty: [$($bounds:tt)*];)*) => {
        $(const _: () = {
            const fn check<T: Debug + Clone + Send + Sync + Unpin + $($bounds)*>() {}
            check::<$type>();
        };)*
    };
}

implements! {
    Address: [Ord + Hash + Display + FromStr<Err = IdError>];
    Builder<'static>: [];
    Built: [];
    Capacity: [];
    Client: [];
    ClientError: [Eq + Error];
    Credentials: [Default];
    Diagnostic: [Eq + Display + Serialize + Into<Refusal>];
    Document: [];
    GpuChoice: [Ord + Display + Serialize + DeserializeOwned];
    GpuVendor: [Copy + Ord + Serialize + DeserializeOwned];
    Group: [Eq + Serialize];
    GroupSpecs: [Eq];
    IdError: [Eq + Error];
    LeaseId: [Ord + Hash + Display + Serialize + DeserializeOwned];
    LeaseId: [FromStr<Err = IdError> + TryFrom<String, Error = IdError> + Into<String>];
    Manifest: [Eq];
    NoRoom: [Eq + Error];
    Object: [Eq + Serialize];
    Refusal: [Eq + Error];
    Settings: [Default + PartialEq];
    SettingsError: [Eq + Error];
    Severity: [Copy + Ord + Serialize];
    Step: [Eq];
    Version: [Copy + Eq + Hash + Display];
}

fn yields<Item>(_: impl Iterator<Item = Item> + Send) {}

fn resolves_to<Output>(_: impl Future<Output = Result<Output, ClientError>> + Send) {}

fn ids(lease: &LeaseId, text: &str) {
    let _: [&Address; 2] = [lease.owner(), lease.provider()];
    let _: &str = lease.owner().as_str();
    let _: u64 = lease.dseq();
    let _: [u32; 2] = [lease.gseq(), lease.oseq()];
    let _: [String; 2] = [lease.namespace(), lease.generated_host(text, text)];
    let _: String = String::from(lease.clone());
}

fn documents(bytes: &[u8], document: &Document) {
    let _: Result<Document, Refusal> = Document::parse(bytes);
    let _: &Manifest = document.manifest();
    let _: Option<&GroupSpecs> = document.group_specs();
    let _: &[Diagnostic] = document.warnings();
    let _: Result<GroupSpecs, Refusal> = GroupSpecs::parse(bytes);
}

fn manifests(manifest: &Manifest, group: &Group, specs: &GroupSpecs, name: Option<&str>) {
    let _: &[Group] = manifest.groups();
    let _: Result<&Group, Refusal> = manifest.group(name);
    let _: [String; 2] = [manifest.to_json(), specs.to_json()];
    let version: Version = manifest.version();
    let _: &[u8; 32] = version.as_bytes();
    let _: Result<(), Refusal> = manifest.check_against(specs);
    let _: &str = group.name();
    yields::<&str>(group.service_names());
}

fn diagnostics(refusal: &Refusal, diagnostic: &Diagnostic) {
    let _: &[Diagnostic] = refusal.diagnostics();
    let _: Refusal = Refusal::from(diagnostic.clone());
    let _: [Severity; 3] = [diagnostic.severity(), Severity::Error, Severity::Warning];
    let _: [&str; 2] = [diagnostic.message(), diagnostic.fix()];
    let _: Option<(usize, usize)> = diagnostic.position();
}

fn building(lease: &LeaseId, group: &Group, settings: &Settings, text: &str) {
    let _: Result<Settings, SettingsError> = Settings::from_pairs([(text, text)]);
    let _: Result<Settings, SettingsError> = Settings::from_pairs(std::iter::once((text, text)));
    let _: [GpuVendor; 2] = [GpuVendor::Nvidia, GpuVendor::Amd];
    let gpu: GpuChoice = GpuChoice::new(GpuVendor::Nvidia, text).with_ram(text).with_interface(text);
    let builder: Builder<'_> = Builder::new(lease, group, settings).with_gpu(text, gpu);
    let _: Result<Built, Refusal> = Builder::build(&builder);
}

fn objects(built: &Built, object: &Object) {
    yields::<&Object>(built.objects());
    yields::<&Object>(built.records());
    let _: &[Diagnostic] = built.warnings();
    let _: [&str; 2] = [object.kind(), object.name()];
    let _: &serde_json::Value = object.as_json();
}

fn deciding(lease: &LeaseId, group: &Group, settings: &Settings, built: &Built, live: &[Value]) {
    let _: Capacity = Capacity::from_objects(live);
    let capacity: &Capacity = &Capacity::from_objects(live.iter().skip(1));
    let _: Result<Vec<(String, GpuChoice)>, NoRoom> = capacity.fit(lease, group, settings);
    let _: [Vec<Step>; 2] = [plan(built, live), plan(built, live.iter().skip(1))];
}

fn variants(step: Step, error: IdError) {
    let _: fn(Object) -> Step = Step::Apply;
    if let Step::Delete { kind, name, .. } = step {
        let _: [String; 2] = [kind, name];
    }
    let _: IdError = IdError::Shape;
    if let IdError::Sequence { name, most, .. } = error {
        let _: (&'static str, u64) = (name, most);
    }
    if let IdError::Address { quoted, .. } = error {
        let _: String = quoted;
    }
    let _: [fn(String) -> ClientError; 4] =
        [ClientError::Unavailable, ClientError::NotFound, ClientError::NoRoom, ClientError::Refused];
}

fn calling(client: &Client, lease: &LeaseId, specs: &GroupSpecs, text: &str) {
    let credentials: Credentials =
        Credentials::default().with_authority(text).with_identity(text, text).with_token(text);
    resolves_to::<Client>(Client::connect(text, &credentials));
    resolves_to::<Value>(client.reserve(lease, specs, Duration::ZERO));
    resolves_to::<Value>(client.release(lease));
    resolves_to::<Value>(client.deploy(lease, text, Some(text)));
    resolves_to::<Value>(client.status(lease));
    resolves_to::<Value>(client.close(lease, text));
}
