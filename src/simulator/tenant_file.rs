//! The SDL that the tenant edits and deploys.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, json};

use crate::sdl::sample::sdl;

/// The start of every env value and registry password, so that a leak can be found by searching for it.
pub const SECRET: &str = "s3cret";
/// The hostname that the leases compete for.
pub const HOST: &str = "shop.example.test";

pub const WEB: &str = "web";
/// A service whose name starts with its sibling's, which catches code that matches names by prefix.
pub const WEB_API: &str = "web-api";
pub const DB: &str = "db";

/// How a container behaves. The model kubelet reads it from the image's name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Image {
    #[default]
    Good,
    /// The container takes 20 seconds to become ready.
    SlowToStart,
    /// The image takes 7 minutes to pull, which is longer than the idle timeout.
    SlowToPull,
    /// The first pull is cut off after 7 minutes, and the second takes as long and succeeds.
    PullIsReset,
    Missing,
    Crashing,
    /// The image is pulled, and its program cannot be started.
    Unstartable,
    NeverReady,
    /// No node takes the pods that have the image.
    Unschedulable,
}

impl Image {
    pub const ALL: [Self; 9] = [
        Self::Good,
        Self::SlowToStart,
        Self::SlowToPull,
        Self::PullIsReset,
        Self::Missing,
        Self::Crashing,
        Self::Unstartable,
        Self::NeverReady,
        Self::Unschedulable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::SlowToStart => "slow-to-start",
            Self::SlowToPull => "slow-to-pull",
            Self::PullIsReset => "pull-is-reset",
            Self::Missing => "missing",
            Self::Crashing => "crashing",
            Self::Unstartable => "unstartable",
            Self::NeverReady => "never-ready",
            Self::Unschedulable => "unschedulable",
        }
    }
}

/// How a service is updated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    InPlace,
    /// Every old pod stops before a new one starts.
    Recreate,
    Surge,
    /// A canary of 20%, a manual pause, 50% and a manual pause.
    ManualCanary,
    /// A canary of 30% for 10 minutes.
    TimedCanary,
    /// A canary of 30%, with an analysis by a Job that passes.
    PassingAnalysis,
    /// A canary of 30%, with an analysis by HTTP that fails.
    FailingAnalysis,
    /// An experiment of 10 minutes that passes, with no traffic, and then 30% and a manual pause.
    Experiment,
    /// A canary of 20%, a manual pause, and an experiment of 10 minutes with 10% for each side. Only a Gateway takes it.
    WeightedExperiment,
    /// An experiment whose candidate fails its checks, and then 50%.
    FailingExperiment,
    /// A canary of 30% for 10 minutes, with a background analysis that passes.
    PassingBackground,
    /// A canary of 20%, a manual pause, 50% and a manual pause, with a background analysis that fails from the third step.
    FailingBackground,
    /// A blue-green update that switches on `promote`.
    BlueGreen,
}

impl Strategy {
    fn policy(self) -> Value {
        let checks = |path: &str| json!([{"http": path, "interval": "2m"}]);
        let experiment =
            |path, weight: u8| json!({"experiment": {"duration": "10m", "weight": weight, "analysis": checks(path)}});
        let with_background = |steps: Self, from_step: u32, path| json!({"canary": steps.policy()["canary"], "background": {"fromStep": from_step, "analysis": checks(path)}});
        match self {
            Self::InPlace => json!({}),
            Self::Recreate => json!({"recreate": true}),
            Self::Surge => json!({"surge": 1}),
            Self::ManualCanary => {
                json!({"canary": [{"weight": 20}, {"pause": "manual"}, {"weight": 50}, {"pause": "manual"}]})
            }
            Self::TimedCanary => json!({"canary": [{"weight": 30}, {"pause": "10m"}]}),
            Self::PassingAnalysis => {
                json!({"canary": [{"weight": 30}, {"analysis": [{"job": {"command": ["pass"]}}]}]})
            }
            Self::FailingAnalysis => {
                json!({"canary": [{"weight": 30}, {"analysis": [{"http": "/fail", "count": 2, "failureLimit": 1}]}]})
            }
            Self::Experiment => json!({"canary": [experiment("/", 0), {"weight": 30}, {"pause": "manual"}]}),
            Self::WeightedExperiment => json!({"canary": [{"weight": 20}, {"pause": "manual"}, experiment("/", 10)]}),
            Self::FailingExperiment => json!({"canary": [experiment("/fail", 0), {"weight": 50}]}),
            Self::PassingBackground => with_background(Self::TimedCanary, 1, "/"),
            Self::FailingBackground => with_background(Self::ManualCanary, 3, "/fail"),
            Self::BlueGreen => json!({"blueGreen": {"promote": "manual"}}),
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InPlace => "updates in place",
            Self::Recreate => "updates of all replicas together",
            Self::Surge => "a surge",
            Self::ManualCanary => "a canary (20%, manual pause, 50%, manual pause)",
            Self::TimedCanary => "a canary (30% for 10 minutes)",
            Self::PassingAnalysis => "a canary (30%, an analysis that passes)",
            Self::FailingAnalysis => "a canary (30%, an analysis that fails)",
            Self::Experiment => "a canary (an experiment that passes, 30%, manual pause)",
            Self::WeightedExperiment => "a canary (20%, manual pause, an experiment with 10% for each side)",
            Self::FailingExperiment => "a canary (an experiment that fails, 50%)",
            Self::PassingBackground => "a canary (30% for 10 minutes) with a background analysis that passes",
            Self::FailingBackground => {
                "a canary (20%, manual pause, 50%, manual pause) with a background analysis that fails at 50%"
            }
            Self::BlueGreen => "blue-green updates with a manual switch",
        })
    }
}

/// When a job runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Provision,
    Upgrade,
    Close,
}

impl Hook {
    fn name(self) -> &'static str {
        match self {
            Self::Provision => "provision",
            Self::Upgrade => "upgrade",
            Self::Close => "close",
        }
    }
}

/// What a job does. The model kubelet reads it from the job's command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Pass,
    Fail,
    /// The job passes after two minutes.
    Slow,
    /// The job runs until its deadline.
    Hang,
}

impl Job {
    pub const ALL: [Self; 4] = [Self::Pass, Self::Fail, Self::Slow, Self::Hang];

    pub fn command(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Slow => "slow",
            Self::Hang => "hang",
        }
    }
}

/// One change to one service. A service that the file lacks is added first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Add,
    Remove,
    NewEnv,
    NewImage(Image),
    Replicas(u32),
    Strategy(Strategy),
    Job(Hook, Job),
    AddVolume,
    AddNodePort,
    NewPassword,
    /// Moves [`HOST`] to this service.
    AcceptHost,
    DropHost,
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Add => write!(f, "is in the file"),
            Self::Remove => write!(f, "is removed"),
            Self::NewEnv => write!(f, "has a new env value"),
            Self::NewImage(image) => write!(f, "has a new image ({})", image.name()),
            Self::Replicas(count) => write!(f, "has {count} replicas"),
            Self::Strategy(strategy) => write!(f, "asks for {strategy}"),
            Self::Job(hook, job) => write!(f, "has a {} job ({})", hook.name(), job.command()),
            Self::AddVolume => write!(f, "has a volume"),
            Self::AddNodePort => write!(f, "has a node port"),
            Self::NewPassword => write!(f, "has a new registry password"),
            Self::AcceptHost => write!(f, "accepts the hostname"),
            Self::DropHost => write!(f, "drops the hostname"),
        }
    }
}

/// One service of the tenant's file.
#[derive(Debug, Clone, Default)]
pub struct FileService {
    pub image: Image,
    pub tag: u32,
    /// A number that rises with each edit that must replace the pods.
    pub version: u32,
    pub replicas: u32,
    pub strategy: Strategy,
    pub jobs: BTreeMap<Hook, Job>,
    pub has_volume: bool,
    pub has_node_port: bool,
    /// The number in its registry password, if it has one.
    pub password: Option<u32>,
}

impl FileService {
    /// The value of the env entry `VERSION`. Two pods of a service have the same one if and only if the
    /// tenant asked for the same pods, which the checker could not learn from the product's digests.
    pub fn version(&self, name: &str) -> String {
        format!("{SECRET}-{name}-v{}", self.version)
    }

    pub fn image(&self) -> String {
        format!("{}:{}", self.image.name(), self.tag)
    }

    fn to_json(&self, name: &str, accepts_host: bool) -> Value {
        let mut env = vec![format!("VERSION={}", self.version(name))];
        let mut policy = self.strategy.policy();
        for (hook, job) in &self.jobs {
            policy["jobs"][hook.name()] = json!([{"command": [job.command()], "retries": 0}]);
        }
        if policy != json!({}) {
            env.push(format!("LEASEHOLD_POLICY={policy}"));
        }
        let hosts = if accepts_host { vec![HOST] } else { Vec::new() };
        let mut expose = vec![json!({"port": 80, "accept": hosts, "to": [{"global": true}]})];
        if self.has_node_port {
            expose.push(json!({"port": 22, "to": [{"global": true}]}));
        }
        let mut service = json!({"image": self.image(), "env": env, "count": self.replicas, "expose": expose});
        if self.has_volume {
            service["volumes"] = json!({"data": "1Gi"});
        }
        if let Some(number) = self.password {
            let password = format!("{SECRET}-password-{number}");
            service["credentials"] = json!({"host": "registry.test", "username": "me", "password": password});
        }
        service
    }
}

/// The tenant's file. It starts with the one service [`WEB`].
#[derive(Debug, Clone)]
pub struct TenantFile {
    pub services: BTreeMap<&'static str, FileService>,
    /// The service that accepts [`HOST`].
    pub host_service: Option<&'static str>,
    /// How many edits there have been, which gives each new version, tag and password its number.
    edits: u32,
}

impl Default for TenantFile {
    fn default() -> Self {
        let mut file = Self { services: BTreeMap::new(), host_service: None, edits: 0 };
        file.edit(WEB, Edit::Add);
        file
    }
}

impl TenantFile {
    pub fn edit(&mut self, name: &'static str, edit: Edit) {
        self.edits += 1;
        let number = self.edits;
        let service =
            self.services.entry(name).or_insert(FileService { replicas: 1, version: number, ..FileService::default() });
        let is_new_version = match edit {
            Edit::NewEnv | Edit::NewImage(_) => true,
            Edit::AddVolume => !service.has_volume,
            Edit::AddNodePort => !service.has_node_port,
            Edit::NewPassword => service.password.is_none(),
            _ => false,
        };
        if is_new_version {
            service.version = number;
        }
        match edit {
            Edit::Add | Edit::NewEnv => {}
            Edit::NewImage(image) => {
                service.image = image;
                service.tag = number;
            }
            Edit::Replicas(count) => service.replicas = count,
            Edit::Strategy(strategy) => service.strategy = strategy,
            Edit::Job(hook, job) => {
                service.jobs.insert(hook, job);
            }
            Edit::AddVolume => service.has_volume = true,
            Edit::AddNodePort => service.has_node_port = true,
            Edit::NewPassword => service.password = Some(number),
            Edit::AcceptHost => self.host_service = Some(name),
            Edit::DropHost => self.host_service = None,
            Edit::Remove => {
                self.services.remove(name);
            }
        }
    }

    pub fn to_sdl(&self) -> String {
        let services =
            self.services.iter().map(|(name, service)| (*name, service.to_json(name, self.host_service == Some(name))));
        sdl(&services.collect())
    }
}
