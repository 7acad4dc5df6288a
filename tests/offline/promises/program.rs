//! Runs a `leasehold` binary, today's or a release's, apart from the user's settings.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::Value;
use tempfile::TempDir;

pub struct Program {
    binary: PathBuf,
    /// Its working directory.
    directory: TempDir,
}

impl Program {
    pub fn new(binary: &Path) -> Self {
        Self { binary: binary.canonicalize().unwrap(), directory: TempDir::new().unwrap() }
    }

    /// Puts a file into its working directory.
    pub fn give(&self, name: &str, content: &str) {
        std::fs::write(self.directory.path().join(name), content).unwrap();
    }

    pub fn run(&self, arguments: &str, variables: &[(String, &str)]) -> Output {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        command.env_clear().envs(variables.iter().cloned()).output().unwrap()
    }

    pub fn json(&self, arguments: &str) -> Value {
        self.json_with(arguments, &[])
    }

    pub fn json_with(&self, arguments: &str, variables: &[(String, &str)]) -> Value {
        let output = self.run(arguments, variables);
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
            panic!("`leasehold {arguments}` printed no JSON: {}", String::from_utf8_lossy(&output.stderr))
        })
    }
}
