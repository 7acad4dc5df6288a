//! Checks that an image's reference is one that a container runtime can pull.

use container_image_dist_ref::ImgRef;

use crate::base::{diagnostic::ServicePart, notes::ServiceNotes};

/// More than the longest name, tag and digest together.
const MAX_REFERENCE_BYTES: usize = 600;
/// The sites whose pages about an image people copy from the browser. Neither is a registry.
const WEB_SITES: [&str; 2] = ["hub.docker.com/", "github.com/"];

/// Warns at `part` if `image` cannot be pulled. `what` names it in the message.
pub(super) fn check(image: &str, what: &str, part: ServicePart, notes: &mut ServiceNotes<'_>) {
    let image = image.trim();
    if is_pullable(image) {
        return;
    }
    let cause = if image.contains(['$', '<', '{']) {
        "it has a placeholder, which nothing fills in"
    } else if image.contains("://") || is_web_page(image) {
        "it is a web address"
    } else if image.contains(char::is_whitespace) {
        "it has a space in it"
    } else if is_pullable(&with_lower_case_name(image)) {
        "its name has capitals"
    } else {
        "it is not of the form [REGISTRY/]NAME[:TAG][@DIGEST]"
    };
    // Nothing under `env` is quoted back, and a job's image stands there.
    let fix = match mended(image) {
        Some(mended) if part == ServicePart::Image => format!("write `{mended}`"),
        _ => "write an image's name and tag, such as `nginx:1.27`".into(),
    };
    notes.warn(part, format!("{what} is not an image reference, so it cannot be pulled: {cause}"), fix);
}

fn is_pullable(image: &str) -> bool {
    // A first part with capitals is valid, as the name of a registry. With no dot or port, it is a Docker Hub user's.
    let has_capitalised_user = image
        .split_once('/')
        .is_some_and(|(first, _)| first.contains(char::is_uppercase) && !first.contains(['.', ':']));
    image.len() <= MAX_REFERENCE_BYTES && ImgRef::new(image).is_ok() && !has_capitalised_user && !is_web_page(image)
}

fn is_web_page(image: &str) -> bool {
    WEB_SITES.iter().any(|site| image.starts_with(site))
}

/// Returns the image that `address` is the page of on Docker Hub.
fn on_docker_hub(address: &str) -> Option<String> {
    let parts: Vec<&str> = address.strip_prefix("hub.docker.com/")?.split(['/', '?']).collect();
    match parts.as_slice() {
        ["_", name, ..] => Some((*name).into()),
        ["r", user, name, ..] | ["repository", "docker", user, name, ..] => Some(format!("{user}/{name}")),
        _ => None,
    }
}

/// Finds the reference that `image` was probably meant to be.
fn mended(image: &str) -> Option<String> {
    let image = image.strip_prefix("docker pull ").unwrap_or(image);
    let image = image.split_once("://").map_or(image, |(_, rest)| rest);
    let image = on_docker_hub(image).unwrap_or_else(|| image.into());
    let mended = with_lower_case_name(image.replace(": ", ":").replace(" :", ":").trim_end_matches(['/', ':']));
    is_pullable(&mended).then_some(mended)
}

/// Puts the name in lower case. A tag may have capitals, and keeps them.
fn with_lower_case_name(image: &str) -> String {
    let last_part_start = image.rfind('/').unwrap_or(0);
    let tag_start = image.match_indices([':', '@']).map(|(index, _)| index).find(|index| *index > last_part_start);
    let (name, version) = image.split_at_checked(tag_start.unwrap_or(image.len())).unwrap_or((image, ""));
    name.to_lowercase() + version
}
