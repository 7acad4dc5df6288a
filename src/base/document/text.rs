//! Decodes a file's bytes into text.

use super::{limits::MAX_FILE_BYTES, position};
use crate::base::diagnostic::{Diagnostic, Refusal, Span};

/// A file's text, up to the first bytes that its encoding does not allow.
struct Decoded {
    text: String,
    /// Whether there were no such bytes.
    is_complete: bool,
}

/// Decodes UTF-8 or UTF-16, drops a byte-order mark and turns every line ending into `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Refusal> {
    if bytes.len() > MAX_FILE_BYTES {
        let fix = "move large content into the image, or fetch it when the container starts";
        return Err(Diagnostic::error("the file is larger than the limit of 1 MiB", fix).into());
    }
    let decoded = decode_valid_prefix(bytes);
    let text = normalise(decoded.text);
    if !decoded.is_complete {
        let error = Diagnostic::error("the file is not UTF-8 or UTF-16 text", "save it as UTF-8");
        return Err(Refusal(position::place(&text, vec![error.at(Span::point(text.len()))])));
    }
    Ok(text)
}

fn decode_valid_prefix(bytes: &[u8]) -> Decoded {
    // With no byte-order mark, UTF-16 shows by the zero byte in its first character, which must be ASCII.
    match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(bytes, u16::from_be_bytes),
        _ => decode_utf8(bytes),
    }
}

fn decode_utf8(bytes: &[u8]) -> Decoded {
    if let Ok(text) = str::from_utf8(bytes) {
        return Decoded { text: text.into(), is_complete: true };
    }
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    Decoded { text: valid.into(), is_complete: false }
}

fn decode_utf16(bytes: &[u8], read_unit: fn([u8; 2]) -> u16) -> Decoded {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(read_unit)) {
        let Ok(character) = character else { return Decoded { text, is_complete: false } };
        text.push(character);
    }
    Decoded { text, is_complete: odd_byte.is_empty() }
}

/// Drops any byte-order marks at the start, and turns `\r\n` and `\r` into `\n`.
fn normalise(mut text: String) -> String {
    let mark_bytes = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..mark_bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
