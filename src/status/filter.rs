//! Selects leases by their owner, state, node or image.

use super::{health::Serving, summary::LeaseState};
use crate::{
    base::{diagnostic::quote, json::non_empty, rejection::Rejection},
    blocks::{image::ImagePattern, target},
    lease::{Address, LeaseId},
    observed::lease::Observed,
};

/// The state of a lease that only the chain has.
pub(crate) const AWAITING_MANIFEST: &str = "AwaitingManifest";

/// An owner's address, whole or as a narrow table shortens it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OwnerPattern {
    start: String,
    end: String,
}

impl OwnerPattern {
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        let text = text.trim().to_lowercase().replace("...", "…");
        match text.split_once('…') {
            Some((start, end)) if start.starts_with("akash1") => Ok(Self { start: start.into(), end: end.into() }),
            _ => match text.parse::<Address>() {
                Ok(address) => Ok(Self { start: address.to_string(), end: String::new() }),
                Err(error) => Err(Rejection::Invalid(error.to_string())),
            },
        }
    }

    pub fn matches(&self, address: &str) -> bool {
        address.starts_with(&self.start) && address.ends_with(&self.end)
    }
}

/// The conditions that a lease must all meet. The default selects every lease.
#[derive(Debug, Clone, Default)]
pub(crate) struct LeaseFilter {
    owner: Option<OwnerPattern>,
    /// The names of states, or of degrees of [`Serving`], of which a lease must have one.
    states: Vec<&'static str>,
    node: Option<String>,
    image: Option<ImagePattern>,
}

impl LeaseFilter {
    /// Reads the conditions. An empty one is none.
    pub fn parse(owner: &str, states: &[String], node: &str, image: &str) -> Result<Self, Rejection> {
        let pattern = |text| ImagePattern::parse(text).map_err(|error| Rejection::Invalid(error.to_string()));
        Ok(Self {
            owner: non_empty(owner).map(OwnerPattern::parse).transpose()?,
            states: states.iter().map(|state| known_state(state)).collect::<Result<_, _>>()?,
            node: non_empty(node.trim()).map(Into::into),
            image: non_empty(image).map(pattern).transpose()?,
        })
    }

    /// The node that it asks for.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    /// Whether `observed` is a lease, and one that it selects.
    pub fn selects(&self, observed: &Observed) -> bool {
        let Some(state) = LeaseState::observed(observed) else { return false };
        // A closed lease has no pods, and is not what someone who asks for those that are down wants.
        let serves_as = |name: &str| state != LeaseState::Closed && name == Serving::of(observed).as_str();
        let has_state = |name: &&str| *name == state.as_str() || serves_as(name);
        let has_owner = |owner: &OwnerPattern| observed.id().is_some_and(|id| owner.matches(id.owner().as_str()));
        let has_image = |pattern: &ImagePattern| target::images_of_lease(observed).any(|image| pattern.matches(&image));
        self.owner.as_ref().is_none_or(has_owner)
            && self.node.as_ref().is_none_or(|node| observed.has_pod_on(node))
            && (self.states.is_empty() || self.states.iter().any(has_state))
            && self.image.as_ref().is_none_or(has_image)
    }

    /// Whether it selects a lease that awaits its manifest.
    pub fn selects_awaiting(&self, id: &LeaseId) -> bool {
        let has_state = |name: &&str| *name == AWAITING_MANIFEST || *name == Serving::Down.as_str();
        self.owner.as_ref().is_none_or(|owner| owner.matches(id.owner().as_str()))
            && (self.states.is_empty() || self.states.iter().any(has_state))
            && self.node.is_none()
            && self.image.is_none()
    }
}

fn known_state(text: &str) -> Result<&'static str, Rejection> {
    let states = LeaseState::ALL.map(LeaseState::as_str).into_iter().chain([AWAITING_MANIFEST]);
    let known: Vec<&str> = states.chain(Serving::ALL.map(Serving::as_str)).collect();
    let found = known.iter().copied().find(|name| name.eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| {
        Rejection::Invalid(format!("there is no state {}; write one of {}", quote(text), known.join(", ")))
    })
}
