//! What `leasehold check` spends on one file.

use std::{fs, process::Command};

use tempfile::NamedTempFile;

use crate::support::binary;

/// The most memory that any file may cost.
pub const MAX_MEBIBYTES: f64 = 100.0;
/// The most CPU that any file may cost.
pub const MAX_CPU_SECONDS: f64 = 1.0;

/// The peak memory and the CPU of a whole process, and its verdict.
#[derive(Clone, Copy)]
pub struct Cost {
    pub mebibytes: f64,
    pub cpu_seconds: f64,
    pub is_accepted: bool,
}

impl Cost {
    /// Runs `check` under GNU time.
    pub fn of_check(text: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let mut command = Command::new("time");
        command.args(["--format", "%M %U %S"]).arg(binary()).arg("check").arg(file.path());
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 1)), "`check` has crashed: {stderr}");
        let figures: Vec<f64> = stderr.lines().last().unwrap().split(' ').map(|word| word.parse().unwrap()).collect();
        Self {
            mebibytes: figures[0] / 1024.0,
            cpu_seconds: figures[1] + figures[2],
            is_accepted: output.status.success(),
        }
    }

    /// The larger of its shares of the two targets.
    pub fn share_of_targets(&self) -> f64 {
        (self.mebibytes / MAX_MEBIBYTES).max(self.cpu_seconds / MAX_CPU_SECONDS)
    }
}
