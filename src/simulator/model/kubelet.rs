//! The model's kubelet: takes each pod through the states that its image and its command lead to.

use std::{rc::Rc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Cluster, Happening,
    pod::{Pod, PodState, Template},
};
use crate::{
    base::time::add_duration,
    builder::object::Kind,
    simulator::tenant_file::{Image, Job},
};

const SLOW_START: Duration = Duration::from_secs(20);
const SLOW_PULL: Duration = Duration::from_mins(7);
const SLOW_JOB: Duration = Duration::from_mins(2);
/// Where the model stops counting restarts, so that a crash loop comes to rest.
const MAX_RESTARTS: u32 = 3;

impl Cluster {
    pub(super) fn create_pod(
        &mut self,
        namespace: &str,
        name: String,
        owner: Option<(Kind, String)>,
        template: Rc<Template>,
    ) {
        let pod = Pod {
            namespace: namespace.into(),
            name,
            uid: format!("uid-{}", self.version),
            owner,
            template,
            created: self.now,
            node: None,
            is_unreachable: false,
            state: PodState::New,
            since: self.now,
            restarts: 0,
            has_run: false,
            deleted: None,
            annotations: Value::Null,
            requests: Value::Null,
        };
        self.touch(&pod.place());
        self.happenings.push(Happening::PodCreated(pod.clone()));
        self.pods.push(pod);
    }

    /// Edits a pod, unless it is gone.
    pub fn edit_pod(&mut self, uid: &str, edit: impl FnOnce(&mut Pod)) {
        let Some(pod) = self.pods.iter_mut().find(|pod| pod.uid == uid) else { return };
        edit(pod);
        let place = pod.place();
        self.touch(&place);
    }

    /// Tells a pod to stop. The kubelet removes it at its next step.
    pub fn delete_pod(&mut self, uid: &str) {
        let Some(pod) = self.pods.iter().find(|pod| pod.uid == uid && pod.deleted.is_none()) else { return };
        self.happenings.push(Happening::PodStopped(pod.clone()));
        let now = self.now;
        self.edit_pod(uid, |pod| pod.deleted = Some(now));
    }

    /// Takes each pod one state further, if that is due.
    pub fn step_kubelet(&mut self) {
        self.evict_from_lost_nodes();
        let stopped: Vec<Pod> = self.pods.extract_if(.., |pod| stop_time(pod).is_some()).collect();
        for pod in stopped {
            self.touch(&pod.place());
        }
        let now = self.now;
        for index in 0..self.pods.len() {
            let Some((state, _)) = self.next_state(&self.pods[index]).filter(|(_, due)| *due <= now) else { continue };
            let is_placed = self.pods[index].node.is_some() || state == PodState::Unschedulable;
            let new_node = if is_placed { None } else { self.choose_node(&self.pods[index]) };
            let pod = &mut self.pods[index];
            pod.node = pod.node.take().or(new_node);
            pod.state = state;
            pod.since = now;
            pod.has_run |= can_run(pod)
                && !matches!(
                    state,
                    PodState::Unschedulable | PodState::Pulling | PodState::PullingAgain | PodState::CannotPull
                );
            if state == PodState::BackingOff {
                pod.restarts = if pod.restarts == 0 { 1 } else { MAX_RESTARTS };
            }
            let place = pod.place();
            self.note_used_volumes(index);
            self.touch(&place);
        }
    }

    fn note_used_volumes(&mut self, index: usize) {
        let pod = &self.pods[index];
        if !pod.has_run {
            return;
        }
        let Some((Kind::StatefulSet, uid)) = &pod.owner else { return };
        let claims = self.workloads.values().filter(|set| set.uid == *uid).flat_map(|set| &set.claims);
        self.used_volumes.extend(claims.map(|claim| (pod.namespace.clone(), claim.clone())));
    }

    /// When the next pod changes by itself.
    pub(super) fn next_pod_change(&self) -> Option<Timestamp> {
        let due = |pod: &Pod| {
            stop_time(pod).or_else(|| self.eviction_time(pod)).or_else(|| self.next_state(pod).map(|(_, due)| due))
        };
        self.pods.iter().filter_map(due).min()
    }

    /// The pod's next state, and when it is due.
    fn next_state(&self, pod: &Pod) -> Option<(PodState, Timestamp)> {
        let template = &pod.template;
        let is_replica = template.command.is_none();
        let crashes = template.image == Image::Crashing || self.crashing.contains(&template.version);
        let at_once = |state| Some((state, pod.since));
        let after = |delay, state| Some((state, add_duration(pod.since, delay)));
        let started = match template.image {
            _ if !can_run(pod) && !is_replica => PodState::Failed,
            _ if !is_replica => PodState::Running,
            _ if crashes || !can_run(pod) => PodState::BackingOff,
            Image::SlowToStart | Image::NeverReady => PodState::Running,
            _ => PodState::Ready,
        };
        if pod.is_unreachable {
            return None;
        }
        if pod.node.is_none() && !pod.has_ended() {
            // A pre-pull requests nothing, so it fits where the service's own pods do not.
            let fits_nowhere = template.image == Image::Unschedulable && !template.version.is_empty();
            if fits_nowhere || self.choose_node(pod).is_none() {
                return if pod.state == PodState::New { at_once(PodState::Unschedulable) } else { None };
            }
        }
        match (pod.state, template.image) {
            (PodState::New | PodState::Unschedulable, Image::Missing) => at_once(PodState::CannotPull),
            (PodState::New | PodState::Unschedulable, Image::SlowToPull | Image::PullIsReset) => {
                at_once(PodState::Pulling)
            }
            (PodState::New | PodState::Unschedulable, _) => at_once(started),
            (PodState::Pulling, Image::PullIsReset) => after(SLOW_PULL, PodState::PullingAgain),
            (PodState::Pulling | PodState::PullingAgain, _) => after(SLOW_PULL, started),
            (PodState::Running, _) if !is_replica => match template.job()? {
                Job::Pass => at_once(PodState::Succeeded),
                Job::Fail => at_once(PodState::Failed),
                Job::Slow => after(SLOW_JOB, PodState::Succeeded),
                Job::Hang => None,
            },
            (PodState::Running | PodState::Ready, _) if crashes => at_once(PodState::BackingOff),
            (PodState::Running, Image::SlowToStart) => after(SLOW_START, PodState::Ready),
            (PodState::BackingOff, _) if pod.restarts < MAX_RESTARTS => at_once(PodState::BackingOff),
            _ => None,
        }
    }
}

/// Since when a pod may be removed. One on a lost node waits for that node's word.
fn stop_time(pod: &Pod) -> Option<Timestamp> {
    if pod.is_unreachable && !pod.stops_at_once() { None } else { pod.deleted }
}

/// Whether the pod's program exists. That of a pre-pull does not.
fn can_run(pod: &Pod) -> bool {
    let template = &pod.template;
    template.image != Image::Unstartable && (template.command.is_none() || template.job().is_some())
}
