//! The little that we keep of a pod.

use std::net::IpAddr;

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    base::json::{at, items_at, metadata, number_at, text_at, time_at},
    builder::labels,
    record::{requests::Requests, template::template_id},
    resources::{amounts::Amounts, pod_usage::PodUsage},
};

/// A container that has been restarted this often, and is down again, is crashing.
const CRASHES: u32 = 3;

#[derive(Clone, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact about the pod")]
pub(crate) struct Pod {
    pub name: String,
    pub uid: String,
    pub service: Option<String>,
    /// It only proves that an image can be pulled.
    pub is_prepull: bool,
    pub is_canary: bool,
    pub job: Option<Box<str>>,
    /// The service that a Job's pod works for.
    pub job_service: Option<Box<str>>,
    /// Its ReplicaSet's.
    pub hash: Option<Box<str>>,
    /// See [`template_of`].
    pub template: Option<String>,
    pub ip: Option<IpAddr>,
    /// It is a StatefulSet's.
    pub has_stable_name: bool,
    pub(crate) rank: Option<u32>,
    pub created: Timestamp,
    /// The last time it got further. Crashing again does not count.
    pub progressed: Timestamp,
    pub deleting: bool,
    /// It has ended for good, as an evicted pod has.
    pub has_ended: bool,
    pub ready: bool,
    /// Its image is on its node.
    pub pulled: bool,
    /// Its program has run at some time.
    pub started: bool,
    pub restarts: u32,
    /// When its container last stopped, and the reason.
    pub last_stop: Option<(Timestamp, String)>,
    pub evicted: bool,
    pub usage: PodUsage,
    pub size: ContainerSize,
    /// One word, as `kubectl get pods` shows.
    pub state: String,
    pub detail: String,
}

impl Pod {
    pub fn read(pod: &Value) -> Self {
        let container = at(pod, &["status", "containerStatuses", "0"]);
        let conditions = items_at(pod, &["status", "conditions"]);
        let holds = |condition: &&Value| text_at(condition, &["status"]) == Some("True");
        let is = |condition: &Value, kind| text_at(condition, &["type"]) == Some(kind);
        let restarts = number_at(container, &["restartCount"]);
        let created = time_at(pod, &["metadata", "creationTimestamp"]).unwrap_or_default();
        let deleted = time_at(pod, &["metadata", "deletionTimestamp"]);
        let steps = conditions
            .iter()
            .filter(holds)
            .filter(|_| restarts == 0)
            .filter_map(|c| time_at(c, &["lastTransitionTime"]));
        // A container that could not be started has the epoch as its start.
        let ran = |path: [&str; 2]| {
            time_at(at(container, &path), &["startedAt"]).is_some_and(|time| time > Timestamp::UNIX_EPOCH)
        };
        let (state, detail) = describe(pod, container, conditions.iter().find(|c| is(c, "PodScheduled") && !holds(c)));
        let stable_name = text_at(pod, &["metadata", "labels", "statefulset.kubernetes.io/pod-name"]);
        let rank = stable_name
            .and_then(|name| name.rsplit('-').next())
            .or(text_at(pod, &["metadata", "annotations", crate::observed::pod::RANK_ANNOTATION]));
        let job = text_at(pod, &["metadata", "labels", labels::JOB]);
        Self {
            name: metadata(pod, "name"),
            ip: text_at(pod, &["status", "podIP"]).and_then(|ip| ip.parse().ok()),
            has_stable_name: stable_name.is_some(),
            rank: rank.and_then(|rank| rank.parse().ok()),
            uid: metadata(pod, "uid"),
            service: text_at(pod, &["metadata", "labels", labels::SERVICE]).map(Into::into),
            is_prepull: text_at(pod, &["metadata", "labels", labels::PREPULL]).is_some(),
            is_canary: text_at(pod, &["metadata", "labels", labels::CANARY]).is_some(),
            job: job.map(Into::into),
            // The Job's name cannot tell: it may be shortened, and one service's name may start with another's.
            job_service: job.and(text_at(pod, &["spec", "containers", "0", "name"])).map(Into::into),
            hash: text_at(pod, &["metadata", "labels", labels::TEMPLATE_HASH]).map(Into::into),
            template: template_id(pod),
            created,
            progressed: steps.chain(deleted).fold(created, Timestamp::max),
            deleting: deleted.is_some(),
            has_ended: matches!(text_at(pod, &["status", "phase"]), Some("Failed" | "Succeeded")),
            ready: conditions.iter().filter(holds).any(|condition| is(condition, "Ready")),
            pulled: text_at(container, &["imageID"]).is_some_and(|id| !id.is_empty())
                || state == "CreateContainerError",
            started: [["state", "running"], ["state", "terminated"], ["lastState", "terminated"]].into_iter().any(ran),
            restarts,
            last_stop: ["state", "lastState"].into_iter().map(|field| at(container, &[field, "terminated"])).find_map(
                |end| Some((time_at(end, &["finishedAt"])?, text_at(end, &["reason"]).unwrap_or_default().into())),
            ),
            evicted: text_at(pod, &["status", "reason"]) == Some("Evicted")
                || conditions.iter().filter(holds).any(|c| is(c, "DisruptionTarget")),
            usage: PodUsage::read(pod),
            size: ContainerSize::read(pod, text_at(pod, &["metadata", "labels", labels::SERVICE])),
            state,
            detail,
        }
    }

    /// It runs or will run.
    pub fn is_live(&self) -> bool {
        !self.deleting && !self.has_ended
    }

    /// A pod that is stopping holds none, so its replacement can take it at once.
    pub fn rank(&self) -> Option<u32> {
        self.rank.filter(|_| self.is_live())
    }

    pub fn cannot_pull(&self) -> bool {
        ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"].contains(&self.state.as_str())
    }

    pub fn has_crashed_often(&self) -> bool {
        self.restarts >= CRASHES
    }

    pub fn is_crashing(&self) -> bool {
        self.has_crashed_often() && !self.ready && self.state != "Running"
    }
}

fn describe(pod: &Value, container: &Value, unscheduled: Option<&Value>) -> (String, String) {
    let text = |value: &Value, field| text_at(value, &[field]).unwrap_or_default().to_owned();
    let (waiting, ended) = (at(container, &["state", "waiting"]), at(container, &["state", "terminated"]));
    let last_end = if ended.is_null() { at(container, &["lastState", "terminated"]) } else { ended };
    let how_it_ended = || {
        format!(
            "exit code {} ({}) {}",
            at(last_end, &["exitCode"]),
            text(last_end, "reason"),
            text(last_end, "message")
        )
    };

    let status = at(pod, &["status"]);
    let mut explained = [status, unscheduled.unwrap_or(&Value::Null), waiting, ended].into_iter();
    match explained.find(|source| text_at(source, &["reason"]).is_some()) {
        Some(source) if source == ended || text(source, "reason") == "CrashLoopBackOff" => {
            (text(source, "reason"), how_it_ended().trim_end().into())
        }
        Some(source) => (text(source, "reason"), text(source, "message")),
        None => (text(status, "phase"), String::new()),
    }
}

/// The size of a service's own container.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ContainerSize {
    pub asked: Requests,
    pub limits: Requests,
    /// What its node has given it, once it runs.
    pub given: Option<Requests>,
    /// Why its node does not give it what it asks.
    pub obstacle: Option<String>,
}

impl ContainerSize {
    pub(crate) fn read(pod: &Value, container: Option<&str>) -> Self {
        let own = |list: [&str; 2]| items_at(pod, &list).iter().find(|item| text_at(item, &["name"]) == container);
        let read = |list, field| {
            let amounts = own(list).map(|item| at(item, &["resources", field])).filter(|amounts| !amounts.is_null());
            amounts.map(|amounts| Requests::of(Amounts::read(amounts)))
        };
        let trouble = items_at(pod, &["status", "conditions"])
            .iter()
            .filter(|condition| text_at(condition, &["type"]).is_some_and(|kind| kind.starts_with("PodResize")));
        Self {
            asked: read(["spec", "containers"], "requests").unwrap_or_default(),
            limits: read(["spec", "containers"], "limits").unwrap_or_default(),
            given: read(["status", "containerStatuses"], "requests"),
            obstacle: trouble.filter_map(|condition| text_at(condition, &["message"])).map(Into::into).next(),
        }
    }
}

pub(crate) const RANK_ANNOTATION: &str = "leasehold.dev/rank";
