//! The `Tuner` service's answers from the usage history: the advice, and its verdict on a plan.

use std::time::Duration;

use tokio::time::timeout;
use tonic::Status;

use crate::{
    client::{proto::wire, usage::describe_advice},
    daemon::{reader::Reader, usage::archive::History},
    record::autopilot::Risks,
    resources::amounts::nearest,
    settings::commit::{CommitLevels, Risk},
    usage::{income::MonthlyPrice, resource::Measured, verdict},
};

/// How long a plan waits for the history. It must answer even if Prometheus does not.
const PLAN_HISTORY_DEADLINE: Duration = Duration::from_secs(10);

/// Validates the risks that a message gives. One that is absent is that of `otherwise`.
pub(super) fn requested_risks(cpu: Option<f64>, memory: Option<f64>, otherwise: Risks) -> Result<Risks, Status> {
    let validate = |given: Option<f64>, otherwise: Risk| {
        given
            .map_or(Ok(otherwise), Risk::try_from)
            .map_err(|_| Status::invalid_argument("a risk is from 0.000001 to 0.5"))
    };
    Ok(Risks { cpu: validate(cpu, otherwise.cpu)?, memory: validate(memory, otherwise.memory)? })
}

pub(super) async fn advise(reader: &Reader, request: wire::AdviceRequest) -> Result<wire::Advice, Status> {
    let validate = |price: Option<f64>| {
        price
            .map(MonthlyPrice::given)
            .transpose()
            .map_err(|fix| Status::invalid_argument(format!("invalid price: {fix}")))
    };
    let cpu_price = validate(request.cpu_price)?;
    let memory_price = validate(request.memory_price)?;
    reader.wait_until_synced().await?;
    let risks = requested_risks(request.cpu_risk, request.memory_risk, reader.standing_risks())?;

    let history = reader.usage_history().await?;
    let notes = reader.notes_on(&history);
    let advice = reader.advice(history, risks).await?;
    let described = reader.compute(move |_, settings| {
        let price_of = |resource: Measured| {
            let by_scale = MonthlyPrice::by_scale(resource, &settings.market.prices);
            resource.pick(cpu_price, memory_price).or(by_scale).unwrap_or(MonthlyPrice::usual(resource))
        };
        Ok(describe_advice(&advice, price_of, notes))
    });
    Ok(described.await?)
}

/// Adds to `plan` the advised levels, and a verdict on the `levels` that it leads to.
pub(super) async fn judge_plan(
    reader: &Reader,
    levels: &CommitLevels,
    plan: &mut wire::TunePlan,
) -> Result<(), Status> {
    let history = match timeout(PLAN_HISTORY_DEADLINE, reader.usage_history()).await {
        Ok(Ok(history)) => history,
        Ok(Err(error)) => {
            plan.notes.push(error.to_string());
            History::default()
        }
        Err(_) => {
            plan.notes.push("the usage history is still being fetched; `leasehold tune advise` waits for it".into());
            History::default()
        }
    };
    plan.notes.extend(reader.notes_on(&history));
    let advice = reader.advice(history, reader.standing_risks()).await?;
    for resource in Measured::ALL {
        let advice = advice.on(resource);
        let verdict = verdict::judge(resource.level(levels), advice);
        plan.verdicts.push(wire::LevelVerdict {
            resource: resource.as_str().into(),
            standing: verdict.standing.as_str().into(),
            risk: verdict.risk,
            message: verdict.message,
        });
        plan.suggestions.extend(advice.latest.map(|latest| wire::Suggestion {
            resource: resource.as_str().into(),
            unit: resource.resource().unit().as_str().into(),
            level: advice.level.into(),
            leased: nearest(latest.leased),
            used: nearest(latest.used),
        }));
    }
    Ok(())
}
