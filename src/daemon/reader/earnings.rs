//! Reports what the provider has earned.

use super::Reader;
use crate::{
    base::rejection::Rejection,
    chain::Chain,
    earnings::{booking::Facts, report::Report},
    record::earnings::{Books, ChainPoint},
};

impl Reader {
    /// Adds the days of its period to `report`, and gives the books as far as they were read, if there are any.
    ///
    /// The books are written only when a lease or a day ends or begins, so the blocks since then are added here.
    pub async fn fill_report(&self, report: &mut Report, chain: &Chain) -> Result<Option<Books>, Rejection> {
        let mut books = self.cluster.books().await?.map(|stored| stored.spec);
        if let Some(books) = &mut books
            && let Ok(block) = chain.block().await
        {
            let view = self.chain_view();
            books.book(&Facts {
                latest: ChainPoint { height: block.height, time: block.time },
                open: &view.leases,
                open_at: view.open_at(block.height),
                looked_up: &[],
                fees: &self.market().unwrap_or_default().spec.unbooked_fees,
                offset: chain.settings.report_offset.0,
            });
        }
        let first_open_day = books.as_ref().map(|books| books.first_open_day);
        let dates = report.period.days();
        self.cluster
            .each_closed_day(dates, |day| {
                if first_open_day.is_none_or(|first| day.date < first) {
                    report.add(day.date, &day.owners);
                }
            })
            .await?;
        for (date, day) in books.iter().flat_map(|books| &books.days) {
            report.add(*date, day);
        }
        Ok(books)
    }
}
