//! Patterns of container images, which match an image however its reference is spelt.

use std::fmt;

use glob::Pattern;

const DOCKER_HUB: &str = "docker.io";
/// The other names under which a container runtime reaches Docker Hub.
const DOCKER_HUB_ALIASES: [&str; 3] = ["index.docker.io", "registry-1.docker.io", "registry.hub.docker.com"];
/// Where Docker Hub has the images whose name has one part, such as `nginx`.
const OFFICIAL_IMAGES: &str = "docker.io/library/";
const MAX_PATTERN_BYTES: usize = 255;

/// A text that is no pattern of images.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "write an image's name of up to {MAX_PATTERN_BYTES} characters, with * for any text, such as nginx, ghcr.io/acme/*, \
     nginx:1.27 or sha256:DIGEST"
)]
pub(crate) struct ImagePatternError;

/// The parts of an image's reference, or of a pattern.
///
/// It takes any text apart, since a pattern is no valid reference, and neither is every image that a lease has stored.
struct Reference {
    /// The registry and the repository, in lower case.
    name: String,
    tag: Option<String>,
    digest: Option<String>,
}

impl Reference {
    fn split(text: &str) -> Self {
        let (rest, digest) = match text.trim().split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.to_lowercase())),
            None => (text.trim(), None),
        };
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag.into())),
            _ => (rest, None),
        };
        Self { name: full_name(&name.to_lowercase()), tag, digest }
    }
}

/// Gives `name` the registry that a container runtime would pull it from, in one spelling.
fn full_name(name: &str) -> String {
    if name.starts_with('*') {
        return name.into();
    }
    let is_registry = |part: &str| part.contains(['.', ':']) || part == "localhost";
    let (registry, repository) = match name.split_once('/') {
        Some((first, rest)) if is_registry(first) => (first, rest),
        _ => (DOCKER_HUB, name),
    };
    // Without its port, `cache:443/app` would be an image of Docker Hub's user `cache`.
    let shortened = registry.trim_end_matches(":443").trim_end_matches('.');
    let registry = if is_registry(shortened) { shortened } else { registry };
    let registry = if DOCKER_HUB_ALIASES.contains(&registry) { DOCKER_HUB } else { registry };
    if registry == DOCKER_HUB && !repository.contains(['/', '*']) {
        format!("{OFFICIAL_IMAGES}{repository}")
    } else {
        format!("{registry}/{repository}")
    }
}

/// A set of images. One with no tag and no digest has every version.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ImagePattern {
    name: Pattern,
    tag: Option<Pattern>,
    digest: Option<String>,
}

impl ImagePattern {
    /// Reads a pattern. A digest alone stands for that image under any name.
    pub fn parse(text: &str) -> Result<Self, ImagePatternError> {
        // A block is stored as this pattern's text, so that must mean the same.
        let pattern = Self::parse_as_written(text)?;
        let stored = pattern.to_string();
        let means_the_same = stored == text || Self::parse_as_written(&stored)?.to_string() == stored;
        if means_the_same { Ok(pattern) } else { Err(ImagePatternError) }
    }

    fn parse_as_written(text: &str) -> Result<Self, ImagePatternError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@*".contains(&byte);
        let text = text.trim();
        let has_empty_part = text.is_empty() || text.ends_with([':', '@', '/']) || text.starts_with([':', '/']);
        if has_empty_part || text.contains("//") || !text.bytes().all(is_allowed) {
            return Err(ImagePatternError);
        }
        let digest_alone = text.trim_start_matches('@');
        let Reference { name, tag, digest } = if digest_alone.starts_with("sha256:") {
            Reference::split(&format!("*@{digest_alone}"))
        } else {
            Reference::split(text)
        };
        if text.len() > MAX_PATTERN_BYTES || digest.as_deref().is_some_and(|digest| !is_digest(digest)) {
            return Err(ImagePatternError);
        }
        Ok(Self { name: glob(&name)?, tag: tag.as_deref().map(glob).transpose()?, digest })
    }

    pub fn matches(&self, image: &str) -> bool {
        let Reference { name, tag, digest } = Reference::split(image);
        let short_name = name.strip_prefix(OFFICIAL_IMAGES).map(|short| format!("{DOCKER_HUB}/{short}"));
        if !self.name.matches(&name) && !short_name.is_some_and(|short| self.name.matches(&short)) {
            return false;
        }
        // A runtime that is given a digest ignores the tag.
        if self.digest.is_some() {
            return self.digest == digest;
        }
        let tag = tag.as_deref().unwrap_or(if digest.is_some() { "" } else { "latest" });
        self.tag.as_ref().is_none_or(|pattern| pattern.matches(tag))
    }
}

fn is_digest(text: &str) -> bool {
    let Some((algorithm, hex)) = text.split_once(':') else { return false };
    matches!((algorithm, hex.len()), ("sha256", 64) | ("sha512", 128))
        && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Compiles `text`, in which only `*` is special. A run of them counts as one.
fn glob(text: &str) -> Result<Pattern, ImagePatternError> {
    let mut characters: Vec<char> = text.chars().collect();
    characters.dedup_by(|next, previous| *next == '*' && *previous == '*');
    Pattern::new(&String::from_iter(characters)).map_err(|_| ImagePatternError)
}

impl fmt::Display for ImagePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.digest, &self.tag) {
            (Some(digest), _) => write!(f, "{}@{digest}", self.name),
            (None, Some(tag)) => write!(f, "{}:{tag}", self.name),
            (None, None) => self.name.fmt(f),
        }
    }
}
