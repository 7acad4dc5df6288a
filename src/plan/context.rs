//! What a plan depends on besides the lease itself.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::{builder::object::Key, rollout::analysis::Reading, settings::Settings};

/// What a plan depends on besides the lease itself.
#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    /// The `type` and `data` of the operator's pull secret.
    pub pull_secret: Option<&'a Value>,
    /// The namespace of the lease that holds a hostname or a leased-IP port.
    pub holder: &'a (dyn Fn(&Key) -> Option<String> + Sync),
    pub now: Timestamp,
    /// Since when we have seen and reached the cluster without a break.
    pub sighted: Timestamp,
    /// The latest [`Plan::progressed`] so far, or when events last showed a pod pulling its image.
    pub last_active: Option<Timestamp>,
    /// The last plan ended in an error.
    pub is_retry: bool,
    /// Another Service has taken one of the node ports that the lease remembers.
    pub node_ports_lost: bool,
    /// By id, the outcomes of the last plan's measurements.
    pub readings: HashMap<String, Reading>,
}

impl<'a> Context<'a> {
    /// With no history.
    pub fn at(
        now: Timestamp,
        settings: &'a Settings,
        pull_secret: Option<&'a Value>,
        holder: &'a (dyn Fn(&Key) -> Option<String> + Sync),
    ) -> Self {
        Self {
            settings,
            pull_secret,
            holder,
            now,
            sighted: now,
            last_active: None,
            is_retry: false,
            node_ports_lost: false,
            readings: HashMap::new(),
        }
    }
}
