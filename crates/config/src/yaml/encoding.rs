//! From the bytes that an editor saved to text.

use super::{Error, MAX_BYTES};

/// Decodes UTF-8, or UTF-16 that has a byte order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error { line: None, message: format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20) });
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // The parser takes a zero for the end, and would silently drop the rest.
    if let Some((good, _)) = text.split_once(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        let message = "this is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8";
        return Err(Error::at(good.matches('\n').count() + 1, message));
    }
    // Files that were joined with `cat` have a mark at the start of each.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}
