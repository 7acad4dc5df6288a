//! The health gate, and the clock behind it.

use std::time::Duration;

use jiff::Timestamp;

use super::location_status::{self, Health, Sight, Sights};
use crate::{
    base::time::later,
    record::{
        fleet::{Access, Goal, Release, Watch},
        position::Phase,
    },
    steps::{Clock, Finding},
};

/// How long a location may be short of pods before the release halts.
const AILING: Duration = Duration::from_mins(1);
/// The most of a step's time that is lost when the driver stops.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// The next record. `sighted` is since when this driver has watched without a break.
pub(crate) fn advanced(release: &Release, sights: &Sights, now: Timestamp, sighted: Timestamp) -> Release {
    let mut next = release.clone();
    let unseen = Sight::Unseen("it has not been asked".into());
    let seen = || release.touched().map(|(name, site)| (name, site, sights.get(name).unwrap_or(&unseen)));
    match release.position.phase {
        Phase::Running => {
            let judged = seen().filter_map(|(name, site, it)| {
                Some((location_status::health(release, site, it, release.share_of(name)?), name))
            });
            let (worst, name) = judged
                .max_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(a.1)))
                .map_or((Health::Well, ""), |(worst, name)| (worst, name));
            remember(&mut next, sights);
            if release.watch.checked_at < sighted {
                let stalled_at = release.watch.stalled_at.or(Some(release.watch.checked_at));
                next.watch = Watch { stalled_at, ..Watch::start(now) };
            }
            step(&mut next, worst, name, now);
        }
        Phase::Aborting => {
            let (mut awaited, mut failures) = (None, Vec::new());
            for (name, site, it) in seen() {
                match location_status::retreat(release, site, it) {
                    Health::Well => {}
                    Health::Failed(cause) => failures.push(format!("{name}: {cause}")),
                    Health::Awaited(cause) | Health::Ailing(cause) => {
                        awaited = awaited.or(Some(format!("{name}: {cause}")));
                    }
                }
            }
            if awaited.is_none() {
                next.position = release.position.stopped(Phase::Aborted, failures.join("; "), now);
                next.sites
                    .values_mut()
                    .filter(|_| release.goal == Goal::Killed)
                    .for_each(|site| site.access = Access::default());
            }
            next.watch.awaited = awaited.unwrap_or_default();
        }
        _ => {}
    }
    next
}

/// Notes what later looks are compared with.
fn remember(release: &mut Release, sights: &Sights) {
    let (epoch, begun) =
        (release.epoch, sights.iter().filter(|(name, _)| release.share_of(name).is_some()).collect::<Vec<_>>());
    for (name, sight) in begun {
        let Some(site) = release.sites.get_mut(name) else { continue };
        match sight {
            Sight::Lease(Some(it)) if it.epoch == epoch && it.reached > 0 => {
                // The count falls when a pod is replaced.
                site.restarts = Some(site.restarts.map_or(it.restarts, |before| before.min(it.restarts)));
            }
            Sight::Levels(levels, change) => {
                site.before.get_or_insert(*levels);
                site.is_resumed &=
                    change.as_ref().is_some_and(|change| matches!(change.phase, Phase::Paused | Phase::Halted));
            }
            _ => {}
        }
    }
}

fn step(release: &mut Release, worst: Health, location: &str, now: Timestamp) {
    let watch = &mut release.watch;
    watch.ailing_since = matches!(worst, Health::Ailing(_)).then(|| watch.ailing_since.unwrap_or(now));
    let finding = match worst {
        Health::Well => Finding::Met,
        Health::Ailing(cause) if watch.ailing_since.is_some_and(|since| later(since, AILING) <= now) => {
            Finding::Failed(format!("{location}: {cause}, after a minute"))
        }
        Health::Failed(cause) => Finding::Failed(format!("{location}: {cause}")),
        Health::Awaited(cause) | Health::Ailing(cause) => {
            watch.stalled_at.get_or_insert(now);
            watch.awaited = format!("{location}: {cause}");
            return;
        }
    };
    let (steps, before) = (release.steps(), release.position.step);
    let clock = Clock { now, sighted: now, patience: Duration::MAX };
    release.position = release.clocked().resumed(now).advanced(&steps, finding, &clock);
    if release.position.step as usize == steps.len() {
        release.position = release.position.advanced(&steps, Finding::Met, &clock);
    }
    if release.position.step != before {
        release.watch = Watch::start(now);
        release.touch();
    } else if release.watch.stalled_at.is_some() || later(release.watch.checked_at, HEARTBEAT) <= now {
        release.watch = Watch { stalled_at: None, ..Watch::start(now) };
    }
}
