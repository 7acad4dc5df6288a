//! The parts that a service's pods play during an update in steps.

use super::{labels, names};
use crate::manifest::service::ServiceName;

/// The value of [`labels::EXPERIMENT`] on a baseline's pods.
pub(crate) const BASELINE: &str = "baseline";

/// Which of its service's workloads a pod belongs to. Outside an update in steps there is only the stable one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum PodRole {
    #[default]
    Stable,
    Canary,
    /// An experiment's fresh pods of the old version.
    Baseline,
    /// An experiment's fresh pods of the new version.
    Candidate,
}

impl PodRole {
    /// The two sides of an experiment.
    pub const EXPERIMENT: [Self; 2] = [Self::Baseline, Self::Candidate];
    /// The roles whose workloads exist only during an update.
    pub const TEMPORARY: [Self; 3] = [Self::Canary, Self::Baseline, Self::Candidate];

    /// The role of a pod or an object, from whether it is marked as a canary's and from its [`labels::EXPERIMENT`].
    pub fn read(is_of_canary: bool, experiment_label: Option<&str>) -> Self {
        match Self::EXPERIMENT.into_iter().find(|role| role.experiment_side() == experiment_label) {
            Some(side) => side,
            None if is_of_canary => Self::Canary,
            None => Self::Stable,
        }
    }

    /// The side's name, if the role is a side of an experiment.
    pub fn experiment_side(self) -> Option<&'static str> {
        match self {
            Self::Stable | Self::Canary => None,
            Self::Baseline => Some(BASELINE),
            Self::Candidate => Some("candidate"),
        }
    }

    /// Whether its pods run the version that the update brings.
    pub fn runs_new_version(self) -> bool {
        matches!(self, Self::Canary | Self::Candidate)
    }

    /// The label that sets its pods apart from the service's others. The stable pods have none.
    pub fn label(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Canary => Some((labels::CANARY, "true")),
            _ => Some((labels::EXPERIMENT, self.experiment_side()?)),
        }
    }

    /// The name of its Deployment and of its Service.
    pub fn object_name(self, service: &ServiceName) -> String {
        match self.experiment_side() {
            Some(side) => names::experiment_side(service, side),
            None if self == Self::Canary => names::canary(service),
            None => service.to_string(),
        }
    }
}
