//! Takes from a mistake what a fix may repeat of it.

use crate::base::document::reader::Field;

/// Returns `text` if a fix may repeat it: it is short, and needs no quotes anywhere in YAML.
pub(super) fn plain(text: &str) -> Option<&str> {
    const MAX_REPEATED_BYTES: usize = 80;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte);
    let is_plain =
        (1..=MAX_REPEATED_BYTES).contains(&text.len()) && text.bytes().all(is_allowed) && !text.ends_with(':');
    is_plain.then_some(text)
}

/// Returns the field's value, or its first item's, if that is [`plain`] and no secret.
pub(in crate::sdl) fn word(field: Field<'_>) -> Option<&str> {
    let value = field.items().next().unwrap_or(field);
    if value.span().secret { None } else { plain(value.scalar()?) }
}

/// Returns the [`word`] under `key` in a mapping, or in the first mapping of a list.
pub(super) fn word_under<'n>(field: Field<'n>, key: &str) -> Option<&'n str> {
    word(field.items().next().unwrap_or(field).entries().get(key)?)
}

/// Returns a mapping's first key, if that is [`plain`].
pub(in crate::sdl) fn first_name(field: Field<'_>) -> Option<&str> {
    plain(field.entries().iter().next()?.key)
}

/// How many items of a list a fix repeats.
pub(super) const MAX_REPEATED_ITEMS: usize = 8;
/// What follows each fix that opens a port, since the choice is the tenant's.
pub(super) const ABOUT_GLOBAL: &str =
    "`global: true` opens a port to the internet, and `false` keeps it to your other services";

/// Returns the path in the container of a volume, as Docker Compose, Kubernetes or the SDL writes it.
pub(super) fn mount_path(volume: Field<'_>) -> &str {
    let in_mapping = ["mount", "mountPath", "target"].into_iter().find_map(|key| word_under(volume, key));
    let in_text = || word(volume).map(|text| text.split(':').nth(1).unwrap_or(text));
    in_mapping.or_else(in_text).filter(|path| path.starts_with('/')).unwrap_or("/PATH")
}

/// A port as Docker Compose or Kubernetes writes it.
pub(super) struct ForeignPort {
    inside: u16,
    outside: Option<u16>,
    is_udp: bool,
    /// Whether Compose would open it to other machines.
    is_published: bool,
}

impl ForeignPort {
    /// Reads `[ADDRESS:][OUTSIDE:]INSIDE[/udp]`, or a mapping with the port inside the container.
    pub fn read(field: Field<'_>) -> Option<Self> {
        let Some(text) = word(field) else {
            let number = |keys: &[&str]| keys.iter().find_map(|key| word_under(field, key)?.parse().ok());
            let outside = number(&["published", "hostPort"]);
            let is_udp = word_under(field, "protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("udp"));
            let inside = number(&["containerPort", "targetPort", "target", "port"])?;
            return Some(Self { inside, outside, is_udp, is_published: outside.is_some() });
        };
        let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let mut numbers = numbers.rsplit(':').map(|number| number.parse().ok());
        let inside = numbers.next().flatten()?;
        let outside = numbers.next().flatten();
        let is_local = text.starts_with("127.") || text.starts_with("localhost:");
        // Compose's `ports` publishes a number that stands alone, and its `expose` does not.
        let is_published = (outside.is_some() || field.key == "ports") && !is_local;
        Some(Self { inside, outside, is_udp: protocol.eq_ignore_ascii_case("udp"), is_published })
    }

    /// Writes the SDL's entries for it, without `to`.
    pub fn entries(&self) -> Vec<String> {
        let mut entries = vec![format!("port: {}", self.inside)];
        entries.extend(self.outside.map(|outside| format!("as: {outside}")));
        if self.is_udp {
            entries.push("proto: udp".into());
        }
        entries
    }
}

/// Writes an item of `expose` for the port in `field`.
pub(super) fn expose_item(field: Field<'_>) -> String {
    match ForeignPort::read(field) {
        Some(port) => format!("{{{}, to: [{{global: {}}}]}}", port.entries().join(", "), port.is_published),
        None => "{port: NUMBER, to: [{global: false}]}".into(),
    }
}

/// Writes the list of `expose` for the port or the ports in `field`.
pub(super) fn expose_list(field: Field<'_>) -> String {
    let ports: Vec<Field<'_>> =
        if field.is_list() { field.items().take(MAX_REPEATED_ITEMS).collect() } else { vec![field] };
    format!("[{}]", ports.into_iter().map(expose_item).collect::<Vec<_>>().join(", "))
}
