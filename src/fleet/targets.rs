//! Picks the locations that get a new version, and the group of the SDL that each one runs.

use serde::{Deserialize, Serialize};

use crate::{
    base::{diagnostic::quote, rejection::Rejection},
    lease::LeaseId,
    record::{
        fleet::{Location, LocationAccess, ReleaseGoal},
        tuning::Levels,
    },
    sdl::Document,
};

const MAX_DOCUMENT_BYTES: usize = 512 << 10;

/// A location as the fleet file lists it. It travels between replicas as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LocationInput {
    pub name: String,
    pub access: LocationAccess,
    /// The application's lease there. By default it is one made from the application's name.
    pub lease: Option<LeaseId>,
    /// The group to run, of an SDL that has several. By default it is the one with the location's name.
    pub group: Option<String>,
}

impl LocationInput {
    /// The location as a release's record has it before its wave.
    pub(super) fn to_stored(&self, application: &str, group: Option<String>) -> Location {
        Location {
            access: self.access.clone(),
            lease: self.lease.clone().unwrap_or_else(|| LeaseId::of_application(application)),
            group,
            is_touched: false,
            is_resumed: false,
            before: None,
            restarts: None,
        }
    }
}

/// A version, and where it is to go.
pub(super) struct Targets {
    /// A manifest's hash, or commit levels in words.
    pub version: String,
    /// The locations with their names, in the order in which they get the version.
    pub locations: Vec<(String, Location)>,
}

/// Checks `goal`, and picks those of `locations` that get it. Each location that is left out adds a warning.
pub(super) fn choose(
    application: &str,
    goal: &ReleaseGoal,
    locations: &[LocationInput],
    warnings: &mut Vec<String>,
) -> Result<Targets, Rejection> {
    if locations.is_empty() {
        return Err(Rejection::Invalid("the fleet has no location; list one".into()));
    }
    match goal {
        ReleaseGoal::Run { document } => choose_for_document(application, document, locations, warnings),
        ReleaseGoal::Levels { levels, .. } if *levels != Levels::default() => {
            Ok(everywhere(application, levels.to_string(), locations))
        }
        ReleaseGoal::Levels { .. } | ReleaseGoal::Killed => {
            Err(Rejection::Invalid("no level is given; name one, such as --cpu 3".into()))
        }
    }
}

fn everywhere(application: &str, version: String, locations: &[LocationInput]) -> Targets {
    let locations = locations.iter().map(|location| (location.name.clone(), location.to_stored(application, None)));
    Targets { version, locations: locations.collect() }
}

/// An SDL with one group runs everywhere. Of several groups, each location runs its own, and each must run somewhere.
fn choose_for_document(
    application: &str,
    text: &str,
    locations: &[LocationInput],
    warnings: &mut Vec<String>,
) -> Result<Targets, Rejection> {
    if text.len() > MAX_DOCUMENT_BYTES {
        return Err(Rejection::Invalid(
            "a fleet takes a file of up to 512 KiB; move large values into the image".into(),
        ));
    }
    let document = Document::parse(text.as_bytes())?;
    let version = document.manifest().version().to_string();
    let groups = document.manifest().groups();
    if groups.len() == 1 {
        return Ok(everywhere(application, version, locations));
    }

    let mut chosen = Vec::new();
    for location in locations {
        let wanted = location.group.as_ref().unwrap_or(&location.name);
        if groups.iter().any(|group| group.name == *wanted) {
            chosen.push((location.name.clone(), location.to_stored(application, Some(wanted.clone()))));
        } else {
            warnings.push(format!("{} is left out, as the file has no group {}", location.name, quote(wanted)));
        }
    }
    for group in groups {
        if !chosen.iter().any(|(_, location)| location.group.as_ref() == Some(&group.name)) {
            return Err(Rejection::Invalid(format!(
                "no location runs the group {}; give one that name, or that `group`",
                quote(&group.name)
            )));
        }
    }
    Ok(Targets { version, locations: chosen })
}
