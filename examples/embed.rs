//! The core of another provider daemon: checks a tenant's file, finds it room, and plans its objects.
//!
//! ```sh
//! kubectl get nodes,pods,services,storageclasses,pv,namespaces,networkpolicies,deployments,statefulsets,ingresses -A -o json |
//!   cargo run --example embed -- sdl-examples/web.yaml OWNER/DSEQ/1/1/PROVIDER
//! ```
//!
//! It prints the objects to apply, for `kubectl apply --server-side -f -`, and names those to delete.

use std::{env, error::Error, fs, io};

use leasehold::{Builder, Capacity, Document, LeaseId, Settings, Step};
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [file, lease] = arguments.as_slice() else {
        return Err("usage: embed FILE LEASE".into());
    };
    let document = Document::parse(&fs::read(file)?)?;
    let lease: LeaseId = lease.parse()?;
    let settings =
        Settings::from_pairs([("deployment-ingress-domain", "ingress.example.com"), ("cpu-commit-level", "2")])?;
    // A provider compares this with the hash on chain, and calls `check_against` with the group specs there.
    eprintln!("version {}", document.manifest().version());
    let group = document.manifest().group(None)?;

    let cluster: Value = serde_json::from_reader(io::stdin().lock())?;
    let objects = cluster.get("items").and_then(Value::as_array).ok_or("stdin is not a Kubernetes list")?;
    // The lease's own pods make way for their replacements.
    let others = objects
        .iter()
        .filter(|object| object.pointer("/metadata/namespace").is_none_or(|name| *name != lease.namespace()));
    let gpus = Capacity::from_objects(others).fit(&lease, group, &settings)?;

    let mut builder = Builder::new(&lease, group, &settings);
    for (service, gpu) in gpus {
        builder = builder.with_gpu(&service, gpu);
    }
    for step in leasehold::plan(&builder.build()?, objects) {
        match step {
            Step::Apply(object) => println!("{}", object.as_json()),
            Step::Delete { kind, name, .. } => eprintln!("delete {kind} {name}"),
            other => return Err(format!("a step from a newer release: {other:?}").into()),
        }
    }
    Ok(())
}
