//! What `leasehold check` or a daemon spends on one file.

use std::{fs, process::Command};

use tempfile::NamedTempFile;

use crate::support::{binary, daemon::Daemon};

/// The most memory that any file may cost.
pub const MAX_MEBIBYTES: f64 = 100.0;
/// The most CPU that any file may cost.
pub const MAX_CPU_SECONDS: f64 = 1.0;

/// The peak memory and the CPU that a file took, and the verdict on it.
#[derive(Clone, Copy)]
pub struct Cost {
    pub mebibytes: f64,
    pub cpu_seconds: f64,
    pub is_accepted: bool,
}

impl Cost {
    /// Runs `check` under GNU time, which measures its whole process.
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

    /// Deploys `text` to an idle `daemon`. The memory is what that adds to the daemon's peak.
    pub fn of_deploy(daemon: &Daemon, text: &str) -> Self {
        let idle = daemon.peak_mebibytes();
        let mut is_accepted = false;
        let cpu_seconds = daemon.cpu_seconds_during(|| is_accepted = daemon.count_accepted(1..2, text) == 1);
        let mebibytes = u32::try_from(daemon.peak_mebibytes() - idle).unwrap().into();
        Self { mebibytes, cpu_seconds, is_accepted }
    }

    /// The larger of its shares of the two targets.
    pub fn share_of_targets(&self) -> f64 {
        (self.mebibytes / MAX_MEBIBYTES).max(self.cpu_seconds / MAX_CPU_SECONDS)
    }
}
