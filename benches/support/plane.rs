//! A control plane from `scripts/cluster`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{api::Api, audit::AuditCursor, nodes::Node, stdout};

/// An API server and etcd with no controllers.
pub struct Plane {
    pub directory: PathBuf,
    pub api: Api,
    /// The directory of a plane that is stopped when dropped. A plane that is kept has none.
    temporary: Option<TempDir>,
}

impl Plane {
    /// Starts a temporary plane, with room for 4,000 pods.
    pub fn start() -> Self {
        let plane = Self::temporary();
        for number in 0..40 {
            Node::numbered(number).join(&plane.api);
        }
        plane
    }

    /// Starts or reuses the plane that `LEASEHOLD_CLUSTER` names, and leaves it up. Without that variable, starts a
    /// temporary one. It adds no nodes.
    pub fn kept_or_temporary() -> Self {
        match std::env::var_os("LEASEHOLD_CLUSTER") {
            Some(directory) => Self::up(directory.into(), None),
            None => Self::temporary(),
        }
    }

    fn temporary() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self::up(directory.path().into(), Some(directory))
    }

    fn up(directory: PathBuf, temporary: Option<TempDir>) -> Self {
        stdout(cluster_script(&directory).args(["up", "--api-only"]));
        Self { api: Api::connect(&directory.join("kubeconfig")), directory, temporary }
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        stdout(cluster_script(&self.directory).args(["exec", "kubectl"]).args(arguments))
    }

    /// Starts to follow the daemon's writes.
    pub fn audit_from_now(&self) -> AuditCursor {
        AuditCursor::at_end_of(&self.directory.join("audit.log"))
    }
}

fn cluster_script(directory: &Path) -> Command {
    let mut command = Command::new("scripts/cluster");
    command.env("LEASEHOLD_CLUSTER", directory);
    command
}

impl Drop for Plane {
    fn drop(&mut self) {
        if self.temporary.is_some() {
            let _ = cluster_script(&self.directory).arg("down").output();
        }
    }
}
