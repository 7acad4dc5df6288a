//! Times deploys with and without a disturbance.

use std::{
    pin::pin,
    thread::sleep,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{WatchEvent, WatchParams};

use crate::support::{RUNTIME, WEB_SDL, lease, median, provider::Provider};

/// How many deploys are timed under each disturbance.
pub const SAMPLES: u8 = 7;
/// How many quiet deploys are timed whenever the daemon is at rest.
const QUIET_SAMPLES_PER_TURN: usize = 3;
/// The pause before each deploy. It lets the daemon see a disturbance first, so that the deploy cannot overtake it.
const HEAD_START: Duration = Duration::from_millis(100);

/// The times from sending a deploy until its Deployment exists.
#[derive(Default)]
pub struct Comparison {
    quiet: Vec<Duration>,
    disturbed: Vec<Duration>,
}

impl Comparison {
    /// Times a few deploys. The daemon must be at rest.
    pub fn sample_quiet(&mut self, provider: &Provider) {
        for _ in 0..QUIET_SAMPLES_PER_TURN {
            self.quiet.push(time_deploy(provider, provider.new_dseq()));
        }
    }

    /// Times one deploy under the disturbance, and gives its dseq.
    pub fn sample_disturbed(&mut self, provider: &Provider) -> usize {
        let dseq = provider.new_dseq();
        self.disturbed.push(time_deploy(provider, dseq));
        dseq
    }

    pub fn print(&self) {
        let ratio = median(&self.disturbed).div_duration_f64(median(&self.quiet));
        println!("  a deploy: {}, which is {ratio:.1} times a quiet one", summary(&self.disturbed));
        println!("  a quiet deploy: {}", summary(&self.quiet));
    }
}

/// The median and the range of `times`.
pub fn summary(times: &[Duration]) -> String {
    let min = times.iter().min().unwrap();
    let max = times.iter().max().unwrap();
    format!("{:.1?} (median of {}, from {min:.1?} to {max:.1?})", median(times), times.len())
}

/// Deploys a lease until it runs, and gives the time until a watch showed its Deployment.
fn time_deploy(provider: &Provider, dseq: usize) -> Duration {
    let deployments = RUNTIME.block_on(async {
        let namespace = lease(dseq).namespace();
        let api = kube::Api::<Deployment>::namespaced(provider.plane.api.0.clone(), &namespace);
        api.watch(&WatchParams::default().disable_bookmarks(), "0").await.unwrap()
    });
    sleep(HEAD_START);

    let start = Instant::now();
    let until_created = async {
        let event = pin!(deployments).try_next().await.unwrap();
        assert!(matches!(event, Some(WatchEvent::Added(_))), "the watch gave {event:?}");
        start.elapsed()
    };
    RUNTIME.block_on(async { tokio::join!(until_created, provider.daemon.deploy_until_running(dseq, WEB_SDL)).0 })
}
