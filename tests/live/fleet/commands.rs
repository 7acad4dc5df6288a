//! Runs `leasehold fleet` against a fleet file.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::process::{Outcome, leasehold, run};

/// A fleet file, and the commands that read it.
pub struct Fleet(TempDir);

impl Fleet {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Writes a file in the fleet's directory, and gives its path.
    pub fn write(&self, name: &str, content: impl std::fmt::Display) -> String {
        fs::write(self.0.path().join(name), content.to_string()).unwrap();
        self.0.path().join(name).display().to_string()
    }

    pub fn run(&self, arguments: &str, stdin: &str) -> Outcome {
        let arguments = arguments.replace("--wait", "--wait --timeout 3m");
        run(
            leasehold()
                .arg("fleet")
                .args(arguments.split_whitespace())
                .arg("--fleet")
                .arg(self.0.path().join("fleet.yaml")),
            stdin,
        )
    }

    /// Runs a fleet command on a terminal, where `typed` is the input. The stdout is all that the terminal showed.
    pub fn on_a_terminal(&self, arguments: &str, typed: &str) -> Outcome {
        let mut script = Command::new("script");
        script.args([
            "--quiet",
            "--return",
            "--command",
            &format!("\"$LEASEHOLD\" fleet {arguments} --fleet fleet.yaml"),
            "/dev/null",
        ]);
        run(script.env("LEASEHOLD", leasehold().get_program()).current_dir(self.0.path()), typed)
    }

    pub fn json(&self, arguments: &str, stdin: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} -o json"), stdin).ok()).unwrap()
    }

    /// Deploys the application `shop`, and gives the new version.
    pub fn deploy(&self, document: &str, options: &str) -> Value {
        let mut reply = self.json(&format!("deploy - --app shop {options}"), document);
        reply["release"]["versions"].as_array_mut().unwrap().pop().unwrap()["version"].take()
    }

    /// The status of the application `shop`.
    pub fn shop(&self) -> Value {
        self.json("status", "")["applications"][0].take()
    }

    /// The value of `key` in the first version that each location lists.
    pub fn column(&self, key: &str) -> Vec<Value> {
        self.shop()["locations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|location| location["versions"][0][key].clone())
            .collect()
    }

    /// Each location's CPU commit level.
    pub fn cpu_levels(&self) -> Vec<Value> {
        self.json("status", "")["locations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|location| location["levels"]["cpu"].clone())
            .collect()
    }
}
