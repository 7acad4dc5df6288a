//! The JSON that Go's encoder writes, which is what both clients hash. Keys come out sorted because
//! the manifest's structs declare their fields in that order.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Writes `value` as compact JSON with Go's escapes.
pub(super) fn to_json(value: &impl Serialize) -> String {
    let mut bytes = Vec::with_capacity(2048);
    // Neither step can fail: the target is memory, every key is a string, and the output is UTF-8.
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, GoEscapes));
    written.ok().and_then(|()| String::from_utf8(bytes).ok()).unwrap_or_default()
}

/// Whether Go's `omitempty` would leave the value out.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A JSON formatter that also escapes what Go does: HTML's special characters, and the line and paragraph separators.
struct GoEscapes;

impl Formatter for GoEscapes {
    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, writer: &mut W, mut rest: &str) -> io::Result<()> {
        let needs_escape = |c| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
        while let Some((plain, tail)) = rest.find(needs_escape).and_then(|index| rest.split_at_checked(index)) {
            let mut tail = tail.chars();
            write!(writer, "{plain}\\u{:04x}", tail.next().map_or(0, u32::from))?;
            rest = tail.as_str();
        }
        writer.write_all(rest.as_bytes())
    }
}
