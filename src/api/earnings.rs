//! Answers the `Market` service's `Report`.

use jiff::Timestamp;

use super::reply::amounts;
use crate::{
    base::{json::non_empty, rejection::Rejection},
    chain::Chain,
    client::proto::wire,
    daemon::reader::Reader,
    earnings::report::{Grouping, Period, Report, Row},
    settings::value::ShowValue,
    status::filter::OwnerPattern,
};

pub(super) async fn reply(
    request: &wire::ReportRequest,
    reader: &Reader,
    chain: Option<&Chain>,
) -> Result<wire::ReportReply, Rejection> {
    let chain = chain.ok_or_else(|| {
        Rejection::Conflict(
            "the daemon follows no chain, so it keeps no books; give it --provider and --chain-rest".into(),
        )
    })?;
    let offset = chain.settings.report_offset;
    let period = Period::parse(&request.from, &request.to, offset.0.to_datetime(Timestamp::now()).date())?;
    let owner = non_empty(&request.owner).map(OwnerPattern::parse).transpose()?;
    let mut report = Report::new(period, Grouping::parse(&request.by)?, owner);
    let books = reader.fill_report(&mut report, chain).await?;
    Ok(wire::ReportReply {
        from: period.from.to_string(),
        to: period.to.to_string(),
        total: Some(row(Row { day: None, owner: String::new(), figures: report.total.clone() })),
        rows: report.into_rows().into_iter().map(row).collect(),
        kept_since: books.as_ref().map(|books| format!("{:.0}", books.start.time)).unwrap_or_default(),
        counted_until: books.map(|books| format!("{:.0}", books.reached.time)).unwrap_or_default(),
        utc_offset: offset.show(),
    })
}

fn row(Row { day, owner, figures }: Row) -> wire::ReportRow {
    wire::ReportRow {
        day: day.map(|day| day.to_string()).unwrap_or_default(),
        owner,
        income: amounts(&figures.income),
        unpaid: amounts(&figures.unpaid),
        fees: amounts(&figures.fees),
        opened: figures.opened,
        closes: figures.closes.into_iter().map(|(reason, count)| wire::Closes { reason, count }).collect(),
    }
}
