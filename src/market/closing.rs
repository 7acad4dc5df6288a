//! What an operator's close does to a lease that may still be paid for. Its tenant would lose its volumes.

use super::facts::ChainLease;
use crate::{base::rejection::Rejection, observed::lease::Observed, record::tenancy::DesiredState};

/// How a lease stands on chain.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Payment {
    /// It has ended there, was never there, or is closed here already.
    None,
    /// It is open on chain.
    Open(Box<ChainLease>),
    /// It was on chain, which cannot say now that it has ended.
    Unknown,
}

/// Where an operator's close takes effect.
#[derive(Debug, PartialEq)]
pub(crate) enum Closing<'a> {
    /// The lease is removed from the cluster, and nothing is sent to the chain.
    Here,
    /// The lease is closed on chain, and runs on until the chain shows it closed.
    OnChain(&'a ChainLease),
    /// The lease is closed on chain, and removed from the cluster at once.
    Both,
}

impl Payment {
    /// Whether the chain's answer matters, which it does unless the lease is closed here already.
    pub fn is_in_question(observed: &Observed) -> bool {
        observed.readable_record().is_none_or(|record| record.spec.state != DesiredState::Closed)
    }

    /// Judges how a lease stands. `answer` is the chain's, if it gave one, and `was_listed` is whether its latest
    /// listing had the lease.
    pub fn of(observed: &Observed, answer: Option<ChainLease>, was_listed: bool) -> Self {
        if !Self::is_in_question(observed) {
            return Self::None;
        }
        match answer {
            Some(lease) if !lease.has_ended() => Self::Open(lease.into()),
            None if was_listed || came_from_chain(observed) => Self::Unknown,
            _ => Self::None,
        }
    }

    /// Decides where a close takes effect, or refuses it. `signs` is whether the daemon may send transactions.
    pub fn decide_close(&self, observed: &Observed, signs: bool, force: bool) -> Result<Closing<'_>, Rejection> {
        let cause = match self {
            Self::Open(lease) if signs && (!force || observed.is_empty()) => return Ok(Closing::OnChain(lease)),
            Self::Open(_) if signs => return Ok(Closing::Both),
            Self::Open(lease) if !force => {
                format!("the lease is {} on chain, and closing it there needs `--bidding on`", lease.state)
            }
            Self::Unknown if !force => "the lease was on chain, which cannot say now that it has ended".into(),
            _ => return Ok(Closing::Here),
        };
        Err(Rejection::Conflict(format!(
            "{cause}; it is removed here once it is closed there, or with its volumes now by --force"
        )))
    }

    /// Whether a lease that is removed here by this `closing` has ended on chain, or is being closed there.
    pub fn is_unpaid_after(&self, closing: &Closing<'_>, observed: &Observed) -> bool {
        *closing == Closing::Both || (*self == Self::None && came_from_chain(observed))
    }
}

fn came_from_chain(observed: &Observed) -> bool {
    observed.readable_record().is_some_and(|record| record.spec.on_chain)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        lease::LeaseId,
        market::facts::{LeaseLife, ReclamationNotice},
        simulator::instant::World,
    };

    fn lease(state: &str) -> ChainLease {
        ChainLease {
            id: LeaseId::example(),
            state: state.into(),
            price: None,
            withdrawn: None,
            notice: ReclamationNotice::NotOwed,
            reclamation_reason: String::new(),
            life: LeaseLife::default(),
        }
    }

    #[test]
    fn only_force_removes_a_lease_that_may_be_paid_for() {
        let mut world = World::new(&[]);
        world.deploy(&json!({"web": {}})).unwrap();
        let outcomes = |answer: Option<&str>, was_listed| {
            let payment = Payment::of(&world.observed, answer.map(lease), was_listed);
            [(false, false), (false, true), (true, false), (true, true)].map(|(signs, force)| {
                match payment.decide_close(&world.observed, signs, force) {
                    Ok(Closing::Here) => "here",
                    Ok(Closing::OnChain(_)) => "on chain",
                    Ok(Closing::Both) => "both",
                    Err(_) => "refused",
                }
            })
        };
        assert_eq!(outcomes(Some("active"), false), ["refused", "here", "on chain", "both"]);
        assert_eq!(outcomes(None, true), ["refused", "here", "refused", "here"]);
        assert_eq!([outcomes(Some("closed"), true), outcomes(None, false)], [["here"; 4]; 2]);
    }
}
