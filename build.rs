//! Compiles the protos, with no system protoc. Only the `daemon` feature uses them.

#[cfg(not(feature = "daemon"))]
fn main() {}

/// The metadata service's fields that its JSON leaves out where the chain has not given them, each with the test for that.
#[cfg(feature = "daemon")]
const CHAIN_FACTS: [(&str, &str); 11] = [
    ("Lease.chain_state", "Option::is_none"),
    ("Lease.price", "Option::is_none"),
    ("Lease.height", "Option::is_none"),
    ("Lease.funds", "Option::is_none"),
    ("Deployment.state", "Option::is_none"),
    ("Deployment.height", "Option::is_none"),
    ("Deployment.groups", "Vec::is_empty"),
    ("Deployment.leases", "Vec::is_empty"),
    ("Provider.host_uri", "Option::is_none"),
    ("Provider.attributes", "::std::collections::BTreeMap::is_empty"),
    ("Provider.height", "Option::is_none"),
];

#[cfg(feature = "daemon")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::{env, fs, path::PathBuf};

    use protox::prost::Message;

    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let packages: [(&str, &[&str]); 3] = [
        ("metadata", &["metadata"]),
        ("operator", &["operator", "inventory", "nodes", "tuner", "usage", "market", "rollouts", "fleet", "blocks"]),
        ("peer", &["peer"]),
    ];
    for (name, files) in packages {
        let descriptors =
            protox::compile(files.iter().map(|file| format!("leasehold/{name}/v1/{file}.proto")), ["proto"])?;
        fs::write(out.join(format!("{name}.descriptors")), descriptors.encode_to_vec())?;
        let leave_out = |builder: tonic_prost_build::Builder, (field, test): (&str, &str)| {
            builder.field_attribute(
                format!(".leasehold.metadata.v1.{field}"),
                format!("#[serde(skip_serializing_if = \"{test}\")]"),
            )
        };
        CHAIN_FACTS
            .into_iter()
            .fold(tonic_prost_build::configure(), leave_out)
            .message_attribute(
                ".leasehold.operator",
                "#[derive(serde::Serialize)] #[serde(rename_all = \"camelCase\")]",
            )
            .message_attribute(".leasehold.metadata", "#[derive(serde::Serialize)]")
            .btree_map(".leasehold.metadata")
            .compile_fds(descriptors)?;
    }
    let mut location = protox::Compiler::new(["proto"])?;
    tonic_prost_build::configure()
        .extern_path(".leasehold.operator.v1", "crate::client::proto::wire")
        .message_attribute(".leasehold.location.v1.PlacedVersion", "#[derive(serde::Serialize)]")
        .compile_fds(location.open_file("leasehold/location/v1/location.proto")?.file_descriptor_set())?;
    let served = ["akash/lease.proto", "akash/provider.proto"];
    fs::write(out.join("akash.descriptors"), protox::compile(served, ["proto"])?.encode_to_vec())?;
    let signed =
        ["akash/bids.proto", "akash/burn.proto", "akash/certificates.proto", "akash/record.proto", "cosmos/bank.proto"];
    let akash = protox::compile(served.iter().chain(&signed), ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .btree_map(".akash")
        .include_file("akash.rs")
        .compile_fds(akash)?;
    Ok(())
}
