//! What a run of the checks is given.

use tokio_util::sync::CancellationToken;

use super::installation::Installation;
use crate::{cluster::client::KubeClient, settings::Settings};

/// One run of the checks against one cluster.
pub(crate) struct Doctor<'a> {
    pub client: &'a KubeClient,
    pub settings: &'a Settings,
    /// The daemon that is installed in the cluster, if one is.
    pub installation: Option<&'a Installation>,
    /// The namespace and name of the service account to check. Without one, the caller's own account is checked.
    pub account: Option<(String, String)>,
    /// An image with `sh`, `httpd`, `wget` and `nslookup`, as busybox has. Without one, no pod is started.
    pub probe_image: Option<&'a str>,
    /// Cancelled when the user interrupts the run.
    pub interrupt: CancellationToken,
}
