//! Room that counts as taken while the record that takes it is being written, as the scheduler "assumes" a pod.

use std::{sync::Arc, time::Duration};

use crate::{
    base::request_id::new_request_id,
    capacity::{allocation::Allocation, ledger::Ledger, ledger_object::LedgerObject},
    cluster::{client::KubeError, index::Index},
    lease::LeaseNamespace,
};

/// A write whose answer was lost may still land, and the watch then reports it within this time.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// Room that is taken in the ledger until this is dropped. Writes can then run side by side and still not oversell.
pub(crate) struct AssumedAllocation {
    index: Arc<Index>,
    /// Its key in the ledger.
    key: String,
    /// Whether its write may still land, in which case the room stays taken for [`GRACE_PERIOD`] after the drop.
    is_in_doubt: bool,
}

impl AssumedAllocation {
    fn new(index: Arc<Index>) -> Self {
        Self { index, key: new_request_id(), is_in_doubt: false }
    }

    /// Takes the room that the lease in `namespace` is about to need.
    pub fn for_lease(
        index: Arc<Index>,
        ledger: &mut Ledger,
        namespace: &LeaseNamespace,
        allocation: Allocation,
    ) -> Self {
        let assumed = Self::new(index);
        ledger.assume(&assumed.key, namespace, allocation);
        assumed
    }

    /// Takes the room of a reservation that is about to be stored.
    pub(super) fn for_reservation(index: Arc<Index>, ledger: &mut Ledger, reservation: Option<LedgerObject>) -> Self {
        let assumed = Self::new(index);
        ledger.set_object(&assumed.key, reservation);
        assumed
    }
}

/// Runs `write`, and keeps the room for as long as it runs. If it is cancelled or its outcome is unknown, the room is
/// kept for a while longer.
pub(crate) async fn keep_during<T>(
    assumed: Option<AssumedAllocation>,
    write: impl Future<Output = Result<T, KubeError>>,
) -> Result<T, KubeError> {
    let Some(mut assumed) = assumed else { return write.await };
    assumed.is_in_doubt = true;
    let written = write.await;
    assumed.is_in_doubt = written.as_ref().is_err_and(|error| error.code().is_none_or(|code| code >= 500));
    written
}

impl Drop for AssumedAllocation {
    fn drop(&mut self) {
        let key = std::mem::take(&mut self.key);
        if self.is_in_doubt
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let index = self.index.clone();
            runtime.spawn(async move {
                tokio::time::sleep(GRACE_PERIOD).await;
                index.forget_assumed(key);
            });
        } else {
            self.index.forget_assumed(key);
        }
    }
}
