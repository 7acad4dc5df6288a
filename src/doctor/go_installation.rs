//! Checks that nothing of the Go provider's is in Leasehold's way.

use super::finding::Finding;
use crate::cluster::go_installation::{GoInstallation, GoObstacle, programs::GoProviderError};

const GO_PROVIDER: &str = "Go provider";

/// Gives a finding for each obstacle. Until Leasehold `is_installed`, the Go provider has every right to run.
pub(super) fn check(installation: Result<&GoInstallation, &GoProviderError>, is_installed: bool) -> Vec<Finding> {
    let obstacles = match installation {
        Ok(installation) => installation.obstacles(),
        Err(error) => {
            let fix = "run `leasehold doctor` as an administrator of the cluster";
            return vec![Finding::warning(GO_PROVIDER, format!("it could not be looked for: {error}"), fix)];
        }
    };
    if obstacles.is_empty() {
        return vec![Finding::ok(GO_PROVIDER, "it does not run, and nothing of it is in the way")];
    }
    let is_before_cut_over =
        !is_installed && obstacles.iter().any(|obstacle| matches!(obstacle, GoObstacle::Running { .. }));
    let finding = |obstacle: &GoObstacle| {
        let commands = obstacle.commands().join("; ");
        if is_before_cut_over && !matches!(obstacle, GoObstacle::OldCrd { .. }) {
            Finding::warning(GO_PROVIDER, obstacle, format!("at the cut-over, {commands}"))
        } else {
            Finding::failed(GO_PROVIDER, obstacle, commands)
        }
    };
    obstacles.iter().map(finding).collect()
}
