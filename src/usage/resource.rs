//! The two resources whose use is measured.

use crate::{
    record::{
        autopilot::{Autopilot, AutopilotPolicy, Bounds, Course, Risks},
        tuning::Levels,
        usage::Series,
    },
    resources::amounts::Resource,
    settings::commit::{CommitLevel, CommitLevels, Risk},
};

/// A resource whose use is measured. Each method picks its part of a value that has one for both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measured {
    Cpu,
    Memory,
}

impl Measured {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn pick<T>(self, cpu: T, memory: T) -> T {
        match self {
            Self::Cpu => cpu,
            Self::Memory => memory,
        }
    }

    pub fn resource(self) -> Resource {
        self.pick(Resource::Cpu, Resource::Memory)
    }

    pub fn as_str(self) -> &'static str {
        self.resource().as_str()
    }

    pub fn level(self, levels: &CommitLevels) -> CommitLevel {
        self.pick(levels.cpu, levels.memory)
    }

    pub fn level_mut(self, levels: &mut Levels) -> &mut Option<CommitLevel> {
        self.pick(&mut levels.cpu, &mut levels.memory)
    }

    pub fn risk(self, risks: &Risks) -> Risk {
        self.pick(risks.cpu, risks.memory)
    }

    pub fn bounds(self, policy: &AutopilotPolicy) -> Option<Bounds> {
        self.pick(policy.cpu, policy.memory)
    }

    pub fn course(self, autopilot: &Autopilot) -> &Course {
        self.pick(&autopilot.cpu, &autopilot.memory)
    }

    pub fn course_mut(self, autopilot: &mut Autopilot) -> &mut Course {
        self.pick(&mut autopilot.cpu, &mut autopilot.memory)
    }

    pub fn limit(self, series: &Series) -> i64 {
        self.pick(series.cpu_limit, series.memory_limit)
    }

    pub fn used(self, series: &Series) -> &[u8] {
        self.pick(&series.cpu, &series.memory)
    }

    pub fn used_by_others(self, node: &Series) -> &[u8] {
        self.pick(&node.others_cpu, &node.others_memory)
    }
}
