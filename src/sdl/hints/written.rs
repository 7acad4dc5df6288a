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

/// A port as Docker Compose or Kubernetes writes it.
pub(super) struct ForeignPort {
    inside: u16,
    outside: Option<u16>,
    is_udp: bool,
}

impl ForeignPort {
    /// Reads `[ADDRESS:][OUTSIDE:]INSIDE[/udp]`, or a mapping with the port inside the container.
    pub fn read(field: Field<'_>) -> Option<Self> {
        let in_mapping = || ["containerPort", "target", "port"].into_iter().find_map(|key| word_under(field, key));
        let text = word(field).or_else(in_mapping)?;
        let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let mut numbers = numbers.rsplit(':').map(|number| number.parse().ok());
        Some(Self {
            inside: numbers.next().flatten()?,
            outside: numbers.next().flatten(),
            is_udp: protocol.eq_ignore_ascii_case("udp"),
        })
    }

    /// Writes the SDL's entries for it.
    pub fn entries(&self) -> Vec<String> {
        let mut entries = vec![format!("port: {}", self.inside)];
        entries.extend(self.outside.map(|outside| format!("as: {outside}")));
        if self.is_udp {
            entries.push("proto: udp".into());
        }
        entries
    }
}

/// Writes an item of `expose` for the port in `field`, or for port 80 if it holds none.
pub(super) fn expose_item(field: Field<'_>) -> String {
    let port = ForeignPort::read(field).unwrap_or(ForeignPort { inside: 80, outside: None, is_udp: false });
    format!("{{{}, to: [{{global: true}}]}}", port.entries().join(", "))
}
