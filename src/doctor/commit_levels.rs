//! Checks which commit levels are in effect, whether they can be raised without restarts, and whether use is measured.

use jiff::Timestamp;

use super::{context::Doctor, finding::Finding};
use crate::{
    base::{diagnostic::counted, json::text_at},
    builder::{labels, object::Kind},
    cluster::client::{KubeError, ResourceType},
    daemon::usage::prometheus,
    record::tuning::{Levels, StoredTuning, TUNING_NAME},
    settings::commit::{CommitLevel, CommitLevels},
    usage::schedule::Schedule,
};

const LEVELS: &str = "commit levels";
const OVERCOMMIT: &str = "first over-commit";
const USAGE: &str = "real use";

pub(super) async fn check(doctor: &Doctor<'_>) -> Vec<Finding> {
    let mut findings = check_levels(doctor).await.unwrap_or_else(|error| vec![Finding::unchecked(LEVELS, &error)]);
    findings.push(check_usage(doctor).await);
    findings
}

async fn check_levels(doctor: &Doctor<'_>) -> Result<Vec<Finding>, KubeError> {
    let flags = doctor.settings.commit;
    let path = ResourceType::TUNING.collection(Some(&doctor.settings.manifest_namespace)).join(TUNING_NAME);
    let stored = match doctor.client.get(&path).await?.as_ref().map(StoredTuning::read) {
        None => Levels::default(),
        Some(Ok(tuning)) => tuning.spec.levels,
        Some(Err(cause)) => {
            let message = format!("the stored levels are not used, as {cause}");
            return Ok(vec![Finding::warning(LEVELS, message, format!("mend or delete the Tuning {TUNING_NAME}"))]);
        }
    };

    let mut guaranteed_pods = 0;
    let selector = format!("{}=true,{}", labels::MANAGED, labels::SERVICE);
    let pods = ResourceType::from(Kind::Pod).collection(None);
    let count = |pod| guaranteed_pods += usize::from(text_at(&pod, &["status", "qosClass"]) == Some("Guaranteed"));
    doctor.client.list_each(&pods, &selector, count).await?;
    Ok(vec![overrides(stored, flags), first_overcommit(stored.over(flags), guaranteed_pods)])
}

fn overrides(stored: Levels, flags: CommitLevels) -> Finding {
    let overridden = stored.overridden_flags(flags);
    if !overridden.is_empty() {
        let fix = "change a stored level with `leasehold tune apply`, or drop them all with `leasehold tune reset`";
        Finding::warning(LEVELS, overridden.join("; "), fix)
    } else if stored == Levels::default() {
        Finding::ok(LEVELS, "none is stored, so the settings hold")
    } else {
        Finding::ok(LEVELS, format!("the stored levels win over the settings: {stored}"))
    }
}

/// Says whether pods are or will be in the Guaranteed QoS class, which they cannot leave by a resize.
fn first_overcommit(levels: CommitLevels, guaranteed_pods: usize) -> Finding {
    let are_new_pods_guaranteed =
        levels.cpu == CommitLevel::NONE && levels.memory == CommitLevel::NONE && !levels.burstable;
    if are_new_pods_guaranteed {
        let message = "it would need restarts, as every pod that starts at level 1 is of the Guaranteed class";
        Finding::warning(OVERCOMMIT, message, "set keep-burstable, so that new pods can be resized in place")
    } else if guaranteed_pods > 0 {
        let message =
            format!("it needs a restart of {} of the Guaranteed class", counted(guaranteed_pods, "running pod"));
        let fix = "wait for their next update, or run `leasehold tune apply --allow-restarts`";
        Finding::warning(OVERCOMMIT, message, fix)
    } else {
        Finding::ok(OVERCOMMIT, "no pod's QoS class stands in the way of a resize")
    }
}

/// Checks the source of the usage history.
async fn check_usage(doctor: &Doctor<'_>) -> Finding {
    let settings = &doctor.settings.usage;
    let measured = doctor.client.usage_of_nodes().await;
    if settings.prometheus.is_empty() {
        return match measured {
            Ok(sample) => {
                Finding::ok(USAGE, format!("the metrics API measures {}", counted(sample.nodes.len(), "node")))
            }
            Err(error) => Finding::warning(
                USAGE,
                format!("there is no advice on commit levels and no guard for busy nodes, as {error}"),
                "run metrics-server, or set usage-prometheus-url for the advice alone",
            ),
        };
    }
    let now = Timestamp::now();
    let schedule = Schedule::every(settings.interval);
    let latest_block = Schedule::block_of(schedule.interval_at(now) - 1);
    match prometheus::block(&settings.prometheus, schedule, latest_block, now).await {
        Ok(block) => {
            let pods = counted(block.workloads.len(), "pod");
            let guard = measured.err().map(|error| format!("; there is no guard for busy nodes, as {error}"));
            Finding::ok(
                USAGE,
                format!("Prometheus has the recent use of {pods} of leases{}", guard.unwrap_or_default()),
            )
        }
        Err(error) => Finding::warning(USAGE, error, "check usage-prometheus-url, if it can be reached from here"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::CheckOutcome;

    #[test]
    fn a_flag_that_a_stored_level_overrides_is_named_with_both_levels() {
        let level = |text| CommitLevel::parse(text).unwrap();
        let stored = Levels { cpu: Some(level("3")), ..Levels::default() };
        let with_cpu_flag = |text| overrides(stored, CommitLevels { cpu: level(text), ..CommitLevels::default() });
        assert_eq!(with_cpu_flag("1.5").message, "cpu-commit-level is 1.5, but the stored level 3 is in effect");
        let verdicts = ["1.5", "3", "1"].map(|flag| with_cpu_flag(flag).verdict);
        assert_eq!(verdicts, [CheckOutcome::Warning, CheckOutcome::Ok, CheckOutcome::Ok]);
    }

    #[test]
    fn guaranteed_pods_are_warned_of_whether_they_run_or_are_to_come() {
        let kept_burstable = CommitLevels { burstable: true, ..CommitLevels::default() };
        assert!(first_overcommit(CommitLevels::default(), 0).fix.contains("keep-burstable"));
        assert!(first_overcommit(kept_burstable, 2).message.contains("2 running pods"));
        assert_eq!(first_overcommit(kept_burstable, 0).verdict, CheckOutcome::Ok);
    }
}
