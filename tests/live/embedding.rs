//! The library and the API as other programs use them.

use std::{path::Path, process::Command, time::Duration};

use leasehold::{Client, ClientError, Credentials, Document};
use serde_json::json;

use crate::support::{
    assert_contains,
    cluster::{SHARED, block_on},
    daemon::{Daemon, Lease},
    process::{kubectl, run},
    sdl::{forwarded, sdl},
};

crate::tests! {
    the_rust_example_plans_objects_that_run_and_then_plans_nothing: Pods;
    the_typescript_example_deploys_through_the_protos: Pods, Node;
    the_librarys_client_reserves_deploys_and_closes: Pods;
}

fn file_with(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    file
}

fn the_rust_example_plans_objects_that_run_and_then_plans_nothing() {
    let lease = Lease::new();
    let example = Path::new(env!("CARGO_BIN_EXE_leasehold")).with_file_name("examples/embed");
    let embed = |services| {
        let kinds = "nodes,pods,services,namespaces,networkpolicies,deployments,ingresses";
        let file = file_with(&sdl(&services));
        let cluster = kubectl(&["get", kinds, "-A", "-o", "json"], "").ok();
        run(Command::new(&example).arg(file.path()).arg(lease.id.to_string()), &cluster)
    };
    let services = json!({"web": {"cpu": 0.02, "expose": [forwarded(22)]}});
    kubectl(&["apply", "--server-side", "-f", "-"], &embed(services.clone()).ok()).ok();
    SHARED.ready_pod(&lease.namespace, "web");
    assert_eq!(embed(services).ok(), "");
    assert_contains(&embed(json!({"other": {"cpu": 0.02}})).stderr, "delete Deployment web");
    assert_contains(&embed(json!({"web": {"cpu": 300}})).stderr, "cpu is ");
}

fn the_typescript_example_deploys_through_the_protos() {
    let lease = Lease::new();
    let file = file_with(&sdl(&json!({"web": {}})));
    let daemon = Daemon::start("");
    let mut node = Command::new("node");
    node.arg("examples/typescript/dist/main.js").arg(format!("unix:{}", daemon.socket().display())).arg(file.path());
    assert_eq!(run(node.arg(lease.id.to_string()), "").ok().trim(), lease.id.generated_host("web", "ingress.test"));
}

fn the_librarys_client_reserves_deploys_and_closes() {
    let lease = Lease::new();
    let text = sdl(&json!({"web": {}}));
    let daemon = Daemon::start("");
    block_on(async {
        let client =
            Client::connect(&format!("unix:{}", daemon.socket().display()), &Credentials::default()).await.unwrap();
        let document = Document::parse(text.as_bytes()).unwrap();
        client.reserve(&lease.id, document.group_specs().unwrap(), Duration::from_mins(1)).await.unwrap();
        assert_eq!(client.release(&lease.id).await.unwrap()["released"], true);
        assert!(matches!(client.status(&lease.id).await, Err(ClientError::NotFound(_))));
        let huge = sdl(&json!({"web": {"cpu": 300}}));
        assert!(matches!(client.deploy(&lease.id, &huge, None).await, Err(ClientError::NoRoom(_))));
        assert_eq!(client.deploy(&lease.id, &text, None).await.unwrap()["revision"], 1);
        client.close(&lease.id, "done").await.unwrap();
        assert_eq!(client.status(&lease.id).await.unwrap()["message"], "done");
    });
}
