//! Puts together what every location says. Each is asked directly, so one that is down hides nothing else.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde::Serialize;
use tonic::Status;

use super::file::{FleetFile, ListedLocation};
use crate::{
    client::{
        fleet::locations::{LocationConnections, failure_reason},
        proto::{
            location_wire::{PlacedVersion, Placement, SurveyReply, SurveyRequest},
            wire::{self, FleetRelease, FleetReleases},
        },
    },
    record::fleet::LEVELS_RELEASE_NAME,
};

/// What `fleet status` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FleetStatus {
    pub locations: Vec<LocationSummary>,
    pub applications: Vec<ApplicationStatus>,
    /// The release that changes commit levels, if there is one.
    pub commit_levels: Option<FleetRelease>,
    /// Why releases are missing.
    pub problems: Vec<String>,
}

/// Whether a location answers, and its commit levels.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LocationSummary {
    pub name: String,
    pub reachable: bool,
    /// Why it is not reachable.
    pub problem: String,
    pub levels: Option<wire::Levels>,
    /// The state of its latest change of levels.
    pub change: String,
}

/// One application across the fleet.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ApplicationStatus {
    pub name: String,
    /// Its release, unless the driving daemon cannot be asked or does not know it.
    pub release: Option<FleetRelease>,
    /// Each version's percentage of the traffic, over the locations that answer and have traffic. Each of them weighs
    /// the same.
    pub traffic: BTreeMap<String, u32>,
    pub locations: Vec<ApplicationAtLocation>,
}

/// One application at one location.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ApplicationAtLocation {
    /// The location's name.
    pub name: String,
    /// The state of its wanted version; or `unreachable`, `absent`, `deleting` or `deleted`.
    pub state: String,
    pub lease: String,
    pub message: String,
    pub versions: Vec<PlacedVersion>,
    pub public_listeners: Vec<String>,
    pub private_listeners: Vec<String>,
}

/// A location, and its answer to a survey.
struct SurveyedLocation<'a> {
    location: &'a ListedLocation,
    reply: Result<SurveyReply, Status>,
}

/// Surveys all locations, and asks the driving daemon for its releases, all at once.
pub(super) async fn collect(fleet: &FleetFile) -> FleetStatus {
    let connections = LocationConnections::default();
    let surveys = join_all(fleet.locations.iter().map(|location| survey(&connections, location)));
    let (surveys, FleetReleases { releases, problems }) = tokio::join!(surveys, list_releases(fleet, &connections));
    let release = |name: &str| releases.iter().find(|release| release.name == name).cloned();

    let mut applications = Vec::new();
    for name in application_names(&releases, &surveys) {
        let locations: Vec<_> = surveys.iter().map(|surveyed| surveyed.application(name)).collect();
        let traffic = traffic(&locations);
        applications.push(ApplicationStatus { name: name.into(), release: release(name), traffic, locations });
    }
    FleetStatus {
        locations: surveys.iter().map(SurveyedLocation::summary).collect(),
        applications,
        commit_levels: release(LEVELS_RELEASE_NAME),
        problems,
    }
}

async fn survey<'a>(connections: &LocationConnections, location: &'a ListedLocation) -> SurveyedLocation<'a> {
    let leases = location.leases.values().map(ToString::to_string).collect();
    let reply = connections.survey(&location.access, SurveyRequest { leases, applications: true, levels: true }).await;
    SurveyedLocation { location, reply }
}

/// Asks the driving daemon for its releases. If it does not answer, the result has a problem that says so.
async fn list_releases(fleet: &FleetFile, connections: &LocationConnections) -> FleetReleases {
    let Some(driver) = fleet.driver() else { return FleetReleases::default() };
    let listed =
        connections.call(&driver.access, |daemon| async move { daemon.fleet().list(wire::FleetQuery {}).await });
    listed.await.unwrap_or_else(|status| {
        let reason = failure_reason(&status);
        let problem = format!("submissions and schedules are missing, as {} keeps them: {reason}", driver.name);
        FleetReleases { releases: Vec::new(), problems: vec![problem] }
    })
}

/// Names every application that has a release, runs at a location, or is listed in the fleet file.
fn application_names<'a>(releases: &'a [FleetRelease], surveys: &'a [SurveyedLocation<'_>]) -> BTreeSet<&'a str> {
    let mut names: BTreeSet<&str> = releases.iter().map(|release| release.name.as_str()).collect();
    for surveyed in surveys {
        names.extend(surveyed.placements().iter().map(|placement| placement.application.as_str()));
        names.extend(surveyed.location.leases.keys().map(String::as_str));
    }
    names.retain(|name| !name.is_empty() && *name != LEVELS_RELEASE_NAME);
    names
}

impl SurveyedLocation<'_> {
    /// The leases that the location has reported. There are none if it did not answer.
    fn placements(&self) -> &[Placement] {
        self.reply.as_ref().map_or(&[], |reply| &reply.placements)
    }

    fn summary(&self) -> LocationSummary {
        let tuning = self.reply.as_ref().ok().and_then(|reply| reply.levels.clone()).unwrap_or_default();
        LocationSummary {
            name: self.location.name.clone(),
            reachable: self.reply.is_ok(),
            problem: self.reply.as_ref().err().map(failure_reason).unwrap_or_default(),
            levels: tuning.levels,
            change: tuning.change.map(|change| change.state).unwrap_or_default(),
        }
    }

    /// Describes `application` here, by the lease that the fleet file names for it, or else by its latest lease.
    fn application(&self, application: &str) -> ApplicationAtLocation {
        let named_lease = self.location.leases.get(application).map(ToString::to_string);
        let candidates = self.placements().iter().filter(|placement| match &named_lease {
            Some(lease) => placement.lease == *lease,
            None => placement.application == application,
        });
        let placement = candidates.max_by_key(|placement| placement.epoch).cloned().unwrap_or_default();
        let state = if self.reply.is_ok() { placement_state(&placement) } else { "unreachable" };
        ApplicationAtLocation {
            name: self.location.name.clone(),
            state: state.into(),
            lease: placement.lease,
            message: placement.message,
            versions: placement.versions,
            public_listeners: placement.public_listeners,
            private_listeners: placement.private_listeners,
        }
    }
}

fn placement_state(placement: &Placement) -> &str {
    match placement.state.as_str() {
        "Closing" => "deleting",
        "Closed" => "deleted",
        _ => placement.versions.first().map_or("absent", |wanted| &wanted.state),
    }
}

/// Works out each version's percentage of an application's traffic, rounded to the nearest.
fn traffic(locations: &[ApplicationAtLocation]) -> BTreeMap<String, u32> {
    let mut sums = BTreeMap::<String, u32>::new();
    for placed in locations.iter().flat_map(|location| &location.versions) {
        *sums.entry(placed.version.clone()).or_default() += placed.share.min(100);
    }
    let all = sums.values().sum::<u32>().max(1);
    sums.into_iter().map(|(version, sum)| (version, (100 * sum + all / 2) / all)).collect()
}
