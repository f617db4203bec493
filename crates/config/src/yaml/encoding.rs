//! From the bytes that an editor saved to text.

use super::{Error, MAX_BYTES};

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error { line: None, message: format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20) });
    }
    // With no mark, YAML tells UTF-16 by the zero half of the first character, which is ASCII.
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let good = bytes.iter().take(error.utf8_error().valid_up_to());
            not_text(good.filter(|&&byte| byte == b'\n').count())
        }),
    }?;
    // The parser takes a zero for the end, and would silently drop the rest.
    if let Some((good, _)) = text.split_once('\0') {
        return Err(not_text(good.matches('\n').count()));
    }
    // Files that were joined with `cat` have a mark at the start of each.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| not_text(text.matches('\n').count()))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(not_text(text.matches('\n').count())) }
}

fn not_text(good_lines: usize) -> Error {
    Error::at(good_lines + 1, "this is not UTF-8 or UTF-16 text; save the file as UTF-8")
}
