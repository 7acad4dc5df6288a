//! Decodes a file's bytes into text.

use encoding_rs::{DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

use super::{limits::MAX_FILE_BYTES, position};
use crate::base::diagnostic::{Diagnostic, Refusal, Span};

/// A file's text, up to the first bytes that its encoding does not allow.
struct DecodedText {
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

/// Decodes as [`decode`] does, for a file that has a size limit of its own. Gives `None` if it is not text.
pub(crate) fn decode_any_size(bytes: &[u8]) -> Option<String> {
    let decoded = decode_valid_prefix(bytes);
    decoded.is_complete.then(|| normalise(decoded.text))
}

/// Decodes as far as the bytes are valid. A byte-order mark chooses the encoding, and is dropped.
fn decode_valid_prefix(bytes: &[u8]) -> DecodedText {
    // With no byte-order mark, UTF-16 shows by the zero byte in its first character, which must be ASCII.
    let unmarked = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let mut decoder = unmarked.new_decoder();
    let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or_default();
    let mut text = String::with_capacity(capacity);
    let (result, _bytes_read) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    DecodedText { text, is_complete: result == DecoderResult::InputEmpty }
}

/// Drops any byte-order marks at the start, and turns `\r\n` and `\r` into `\n`.
fn normalise(mut text: String) -> String {
    let mark_bytes = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..mark_bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
