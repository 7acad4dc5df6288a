//! Reads and writes the Secrets of the provider's books. They are in no watch, as only a report needs them.

use std::collections::BTreeSet;

use jiff::civil::Date;

use super::{client::KubeError, handle::Cluster};
use crate::{
    base::{identity::ObjectIdentity, json::at, rejection::Rejection},
    record::{
        earnings::{self, BOOKS_SECRET, Books, ClosedDay, EarningsError, SECRET_TYPE},
        versioned::Versioned,
    },
};

/// Why the books cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BooksError {
    #[error("the books cannot be reached: {0}")]
    Api(#[from] KubeError),
    #[error(transparent)]
    Unreadable(#[from] EarningsError),
}

impl From<BooksError> for Rejection {
    fn from(error: BooksError) -> Self {
        match error {
            BooksError::Api(_) => Self::Unavailable(error.to_string()),
            BooksError::Unreadable(_) => Self::Conflict(error.to_string()),
        }
    }
}

impl Cluster {
    /// The books, or `None` if they have not been begun.
    pub async fn books(&self) -> Result<Option<Versioned<Books>>, BooksError> {
        let Some(secret) = self.client.get(&self.secrets().join(BOOKS_SECRET)).await? else { return Ok(None) };
        let resource_version = ObjectIdentity::read(&secret).resource_version;
        Ok(Some(Versioned { resource_version, spec: earnings::read(&secret)? }))
    }

    /// Stores `books`, unless the stored ones have moved on from `version`, which is empty for the first.
    ///
    /// The `closed` days go first. If the books are not stored after them, they have those days still, and close them again.
    /// A day that is stored is never replaced: books from an old backup know less of it.
    pub async fn store_books(
        &self,
        version: &str,
        books: Books,
        closed: &[ClosedDay],
    ) -> Result<Versioned<Books>, BooksError> {
        for day in closed {
            match self.client.create(&self.secrets(), &day.to_secret()).await {
                Err(error) if error.code() != Some(409) => return Err(error.into()),
                _ => {}
            }
        }
        let secret = books.to_secret();
        let stored = if version.is_empty() {
            self.client.create(&self.secrets(), &secret).await?
        } else {
            let path = self.secrets().join(BOOKS_SECRET);
            self.client.patch_if_version(&path, version, &[("/data", at(&secret, &["data"]))]).await?
        };
        Ok(Versioned { resource_version: ObjectIdentity::read(&stored).resource_version, spec: books })
    }

    /// Calls `visit` with each closed day in the months of these `dates`, one at a time.
    pub async fn each_closed_day(
        &self,
        dates: impl Iterator<Item = Date>,
        mut visit: impl FnMut(ClosedDay),
    ) -> Result<(), BooksError> {
        let months: BTreeSet<String> = dates.map(earnings::month_label).collect();
        for month in months {
            let mut outcome = Ok(());
            let read = |secret| match earnings::read(&secret) {
                Ok(day) => visit(day),
                Err(error) => outcome = Err(error),
            };
            self.client.list_each(&self.secrets(), &format!("{SECRET_TYPE}={month}"), read).await?;
            outcome?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use jiff::{Timestamp, tz::Offset};

    use super::*;
    use crate::{
        cluster::in_memory::ApiServer,
        daemon::in_memory::Replica,
        record::earnings::{ChainPoint, Figures},
    };

    #[tokio::test(start_paused = true)]
    async fn books_from_an_old_backup_replace_no_closed_day() {
        let api = ApiServer::default();
        let replica = Replica::start(&api, &[]).await;
        let books = Books::new(ChainPoint { height: 1, time: Timestamp::UNIX_EPOCH }, Offset::UTC);
        let date = books.first_open_day;
        let day =
            |opened| ClosedDay { date, owners: [(String::new(), Figures { opened, ..Figures::default() })].into() };
        let cluster = &replica.daemon.cluster;
        let first = cluster.store_books("", books.clone(), &[day(7)]).await.unwrap();
        cluster.store_books(&first.resource_version, books, &[day(0)]).await.unwrap();

        let stored = api.all("secrets").into_iter().find(|secret| secret["metadata"]["name"] == day(7).secret_name());
        assert_eq!(earnings::read(&stored.unwrap()), Ok(day(7)));
    }
}
