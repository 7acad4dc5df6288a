//! What every location says, put together. Each is asked directly, so one that is down hides nothing else.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use serde::Serialize;

use super::file::{Entry, Fleet};
use crate::{
    client::{
        fleet::locations::{Locations, failure_reason},
        proto::{
            location_wire::{PlacedVersion, Placement, SurveyReply, SurveyRequest},
            wire::{self, Figures, FleetRelease, FleetReleases},
        },
    },
    record::fleet::LEVELS_RELEASE_NAME,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub locations: Vec<LocationRow>,
    pub applications: Vec<Application>,
    pub commit_levels: Option<FleetRelease>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LocationRow {
    pub name: String,
    pub reachable: bool,
    pub problem: String,
    pub levels: Option<wire::Levels>,
    /// The state of its latest change of levels.
    pub change: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Application {
    pub name: String,
    /// `None` if the driving daemon cannot be asked, or does not know it.
    pub release: Option<FleetRelease>,
    /// By version, its percentage over the locations that answer and have traffic, each weighing the same.
    pub traffic: BTreeMap<String, u32>,
    pub locations: Vec<Presence>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Presence {
    pub name: String,
    /// That of its wanted version; or unreachable, or absent.
    pub state: String,
    pub lease: String,
    pub message: String,
    pub versions: Vec<PlacedVersion>,
    pub public_listeners: Vec<String>,
    pub private_listeners: Vec<String>,
}

fn presence(application: &str, entry: &Entry, reply: Result<&SurveyReply, &String>) -> Presence {
    let named = entry.leases.get(application).map(ToString::to_string);
    let is_it = |it: &&Placement| named.as_ref().map_or(it.application == application, |lease| it.lease == *lease);
    let found = reply.ok().and_then(|reply| reply.placements.iter().filter(is_it).max_by_key(|it| it.epoch));
    let Placement { lease, state, message, versions, public_listeners, private_listeners, .. } =
        found.cloned().unwrap_or_default();
    let state = match (state.as_str(), versions.first()) {
        _ if reply.is_err() => "unreachable",
        ("Closing", _) => "deleting",
        ("Closed", _) => "deleted",
        (_, Some(wanted)) => &wanted.state,
        (_, None) => "absent",
    };
    Presence {
        name: entry.name.clone(),
        state: state.into(),
        lease,
        message,
        versions,
        public_listeners,
        private_listeners,
    }
}

fn traffic(locations: &[Presence]) -> BTreeMap<String, u32> {
    let mut sums = BTreeMap::<String, u32>::new();
    for placed in locations.iter().flat_map(|location| &location.versions) {
        *sums.entry(placed.version.clone()).or_default() += placed.share.min(100);
    }
    let all = sums.values().sum::<u32>().max(1);
    sums.into_iter().map(|(version, sum)| (version, (100 * sum + all / 2) / all)).collect()
}

async fn releases(fleet: &Fleet, locations: &Locations) -> FleetReleases {
    let Some(driver) = fleet.entries.iter().find(|entry| entry.name == fleet.driver) else {
        return FleetReleases::default();
    };
    locations
        .call(&driver.access, |link| async move { link.fleet().list(wire::FleetQuery {}).await })
        .await
        .unwrap_or_else(|status| {
            let problem = format!(
                "submissions and schedules are missing, as {} keeps them: {}",
                driver.name,
                failure_reason(&status)
            );
            FleetReleases { releases: Vec::new(), problems: vec![problem] }
        })
}

pub(crate) async fn status(fleet: &Fleet) -> Status {
    let locations = Locations::default();
    let ask = async |entry: &Entry| {
        let leases = entry.leases.values().map(ToString::to_string).collect();
        locations
            .survey(&entry.access, SurveyRequest { leases, applications: true, levels: true })
            .await
            .map_err(|status| failure_reason(&status))
    };
    let (replies, FleetReleases { releases, problems }) =
        tokio::join!(join_all(fleet.entries.iter().map(ask)), releases(fleet, &locations));
    let release = |name: &str| releases.iter().find(|release| release.name == name).cloned();
    let placed = replies.iter().flatten().flat_map(|reply| &reply.placements).map(|placement| &placement.application);
    let listed = fleet.entries.iter().flat_map(|entry| entry.leases.keys());
    let names: BTreeSet<&String> = releases.iter().map(|release| &release.name).chain(placed).chain(listed).collect();
    let application = |name: &String| {
        let locations: Vec<_> =
            fleet.entries.iter().zip(&replies).map(|(entry, reply)| presence(name, entry, reply.as_ref())).collect();
        Application { name: name.clone(), release: release(name), traffic: traffic(&locations), locations }
    };
    let location = |(entry, reply): (&Entry, &Result<SurveyReply, String>)| {
        let tuning = reply.as_ref().ok().and_then(|reply| reply.levels.clone()).unwrap_or_default();
        let (problem, change) =
            (reply.as_ref().err().cloned().unwrap_or_default(), tuning.change.map(|change| change.state));
        LocationRow {
            name: entry.name.clone(),
            reachable: reply.is_ok(),
            problem,
            levels: tuning.levels,
            change: change.unwrap_or_default(),
        }
    };
    Status {
        locations: fleet.entries.iter().zip(&replies).map(location).collect(),
        applications: names
            .into_iter()
            .filter(|name| !name.is_empty() && *name != LEVELS_RELEASE_NAME)
            .map(application)
            .collect(),
        commit_levels: release(LEVELS_RELEASE_NAME),
        problems,
    }
}

#[derive(Serialize)]
pub(crate) struct Capacity {
    pub locations: Vec<LocationCapacity>,
    /// Over the locations that answer.
    pub totals: Vec<Figures>,
}

#[derive(Serialize)]
pub(crate) struct LocationCapacity {
    pub name: String,
    pub reachable: bool,
    pub problem: String,
    pub totals: Vec<Figures>,
}

fn add(sum: &mut Figures, more: &Figures) {
    // A sum with an unknown part is unknown.
    let both = |a: Option<i64>, b: Option<i64>| Some(a?.saturating_add(b?));
    (sum.allocatable, sum.free, sum.used) =
        (both(sum.allocatable, more.allocatable), both(sum.free, more.free), both(sum.used, more.used));
    let parts = [
        (&mut sum.others, more.others),
        (&mut sum.leased, more.leased),
        (&mut sum.requested, more.requested),
        (&mut sum.reserved, more.reserved),
    ];
    for (sum, more) in parts {
        *sum = sum.saturating_add(more);
    }
}

pub(crate) async fn capacity(fleet: &Fleet) -> Capacity {
    let locations = Locations::default();
    let ask = async |entry: &Entry| {
        let reply = locations.call(&entry.access, |link| async move {
            // Capacity alone would answer from what was last seen.
            link.location().survey(SurveyRequest::default()).await?;
            link.inventory().capacity(wire::CapacityRequest {}).await
        });
        let (totals, problem) =
            reply.await.map_or_else(|status| (Vec::new(), Some(failure_reason(&status))), |reply| (reply.totals, None));
        LocationCapacity {
            name: entry.name.clone(),
            reachable: problem.is_none(),
            problem: problem.unwrap_or_default(),
            totals,
        }
    };
    let (locations, mut totals) = (join_all(fleet.entries.iter().map(ask)).await, Vec::<Figures>::new());
    for figures in locations.iter().flat_map(|location| &location.totals) {
        match totals.iter_mut().find(|sum| sum.resource == figures.resource) {
            Some(sum) => add(sum, figures),
            None => totals.push(figures.clone()),
        }
    }
    Capacity { locations, totals }
}
