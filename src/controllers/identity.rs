//! Makes each key that signs identity tokens when it is due, and deletes it when its last token has expired.

use std::fmt::Display;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use getrandom::SysRng;
use jiff::Timestamp;
use rsa::{PrivateKey, pkcs8::EncodePrivateKey, traits::PublicKeyParts};
use tokio::task::spawn_blocking;

use super::periodic;
use crate::{
    base::{rejection::Rejection, time::floor_to_second},
    cluster::{Cluster, source::WatchSource},
    daemon::{
        Daemon,
        reader::Reader,
        supervisor::{Controller, RunsOn},
    },
    identity::keys::KeyRing,
    lease::dns::short_digest,
    record::identity::IdentityKey,
};

const KEY_BITS: usize = 2048;
const KEY_ID_CHARS: usize = 16;

/// Rotates the keys.
pub(super) struct IdentityKeyController {
    reader: Reader,
    cluster: Cluster,
}

impl IdentityKeyController {
    pub fn new(daemon: &Daemon) -> Self {
        Self { reader: daemon.reader.clone(), cluster: daemon.fenced_cluster.clone() }
    }

    async fn rotate(&self) -> Result<(), Rejection> {
        // Keys that cannot be seen are not keys that are missing.
        if !self.reader.index().sync_state.borrow().is_synced(WatchSource::IdentityKeys) {
            return Ok(());
        }
        let environment = self.reader.environment();
        let ring = KeyRing::new(&environment.identity_keys, &environment.settings.identity);
        let now = Timestamp::now();
        if let Some(start) = ring.next_key_start(now) {
            let key = spawn_blocking(move || generate(start)).await.map_err(failed)?.map_err(failed)?;
            self.cluster.store_identity_key(&key).await.map_err(failed)?;
            tracing::info!(key = key.id, from = %key.active_from, "made a key for identity tokens");
        }
        let (retired, _) = ring.retired_and_published(now);
        for key in retired {
            self.cluster.delete_identity_key(key).await.map_err(failed)?;
        }
        Ok(())
    }
}

fn failed(cause: impl Display) -> Rejection {
    Rejection::Unavailable(format!("{cause}"))
}

/// Makes a key that signs from `start` on. It takes about a tenth of a second.
fn generate(start: Timestamp) -> Result<IdentityKey, rsa::Error> {
    let key = PrivateKey::new(&mut SysRng, KEY_BITS)?;
    let modulus = key.n().to_be_bytes_trimmed_vartime();
    Ok(IdentityKey {
        id: short_digest(&modulus, KEY_ID_CHARS),
        active_from: floor_to_second(start),
        modulus: BASE64URL_NOPAD.encode(&modulus),
        exponent: BASE64URL_NOPAD.encode(&key.e().to_be_bytes_trimmed_vartime()),
        private_key: BASE64.encode(key.to_pkcs8_der()?.as_bytes()),
    })
}

impl Controller for IdentityKeyController {
    const NAME: &'static str = "identity";
    const RUNS_ON: RunsOn = RunsOn::Leader;

    async fn run(&self) {
        periodic::repeat(&self.reader, "rotate the keys of identity tokens", |_| self.rotate()).await;
    }
}
