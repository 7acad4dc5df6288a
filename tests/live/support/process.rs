//! Runs our binary, kubectl, and commands on the outside host.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use super::NODE;

#[derive(Debug)]
pub struct Outcome {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    pub fn if_ok(self) -> Option<String> {
        self.succeeded.then(|| self.stdout.trim().into())
    }
}

pub fn run(command: &mut Command, stdin: &str) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early closes its input, and its own error says more than ours would.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { succeeded: output.status.success(), stdout, stderr }
}

pub fn leasehold() -> Command {
    // A benchmark names the release build.
    let mut command =
        Command::new(std::env::var_os("LEASEHOLD_BINARY").unwrap_or(env!("CARGO_BIN_EXE_leasehold").into()));
    command.env_clear();
    command
}

pub fn kubectl(arguments: &[&str], stdin: &str) -> Outcome {
    run(
        Command::new("kubectl").arg("--kubeconfig").arg(super::cluster::directory().join("kubeconfig")).args(arguments),
        stdin,
    )
}

pub fn cluster_script() -> Command {
    Command::new("scripts/cluster")
}

/// Runs a shell line in one of a service's pods.
pub fn in_pod(namespace: &str, pod: &str, line: &str) -> Outcome {
    kubectl(&["exec", "-n", namespace, pod, "--", "sh", "-c", line], "")
}

/// Runs a shell line on the host that plays the internet.
pub fn outside(line: &str) -> Outcome {
    run(cluster_script().args(["outside", "sh", "-c", line]), "")
}

/// The page that the outside host gets from the node's public address.
pub fn page(host: &str, port: u64) -> Option<String> {
    outside(&format!("timeout 5 busybox wget -qO- --header 'Host: {host}' http://{NODE}:{port}/")).if_ok()
}

/// Killed when dropped.
pub struct Running(pub std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
