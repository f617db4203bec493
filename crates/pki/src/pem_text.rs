//! PEM, read as Go reads it, since every component must find in a file what we find there.
//!
//! The `pem` crate differs both ways: it fails a whole file for one damaged block, and takes indented ones.

use std::ops::Range;

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose::PAD};

use crate::{Certificate, Error, PrivateKey};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

pub(crate) struct Block<'a> {
    pub label: &'a str,
    /// Whether it has lines such as `DEK-Info: ...`, which only an encrypted key does.
    pub has_headers: bool,
    pub der: Vec<u8>,
    /// Where it is in the text, with the end of its last line.
    span: Range<usize>,
}

/// The text of a file after a renewal: `old` and the key of `old` have given way to the new ones, and all else stays.
pub fn renewed_file(text: &[u8], old: &Certificate, new: &Certificate, key: &PrivateKey) -> Vec<u8> {
    let mut renewed = text.to_vec();
    for block in blocks(text).into_iter().rev() {
        if block.der == old.der() {
            renewed.splice(block.span, new.to_pem().into_bytes());
        } else if PrivateKey::from_block(&block).is_ok_and(|found| old.matches_key(&found)) {
            renewed.splice(block.span, key.to_pem().into_bytes());
        }
    }
    renewed
}

/// The sound blocks of a text. Damaged ones, and whatever lies between blocks, are passed over.
pub(crate) fn blocks(text: &[u8]) -> Vec<Block<'_>> {
    let (mut blocks, mut open, mut offset) = (Vec::new(), None, 0);
    for whole in text.split_inclusive(|byte| *byte == b'\n') {
        let start = offset;
        offset += whole.len();
        if let Some(label) = boundary(whole, BEGIN) {
            open = Some((label, start, offset));
        } else if whole.starts_with(END.as_bytes())
            && let Some((label, first, body)) = open.take()
            && boundary(whole, END) == Some(label)
        {
            blocks.extend(text.get(body..start).and_then(|body| decode(label, body, first..offset)));
        }
    }
    blocks
}

/// How many blocks a text seems to have, sound or not.
pub(crate) fn count_beginnings(text: &[u8]) -> usize {
    text.windows(BEGIN.len()).filter(|window| *window == BEGIN.as_bytes()).count()
}

/// Why a text has no block of the kind that was looked for.
pub(crate) fn absence(text: &[u8], what: &'static str) -> Error {
    if text.strip_prefix("\u{feff}".as_bytes()).is_some_and(|rest| rest.starts_with(BEGIN.as_bytes())) {
        Error::ByteOrderMark
    } else if count_beginnings(text) > blocks(text).len() {
        Error::DamagedPem
    } else {
        Error::Missing(what)
    }
}

pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// The label of a line such as `-----BEGIN CERTIFICATE-----`.
fn boundary<'a>(line: &'a [u8], start: &str) -> Option<&'a str> {
    str::from_utf8(line.trim_ascii_end()).ok()?.strip_prefix(start)?.strip_suffix("-----")
}

fn decode<'a>(label: &'a str, body: &[u8], span: Range<usize>) -> Option<Block<'a>> {
    let mut lines = body.split(|byte| *byte == b'\n').peekable();
    let has_headers = lines.peek().is_some_and(|line| line.contains(&b':'));
    let encoded = lines.skip_while(|line| line.contains(&b':')).flatten().filter(|byte| !b" \t\r".contains(byte));
    Some(Block { label, has_headers, der: BASE64.decode(encoded.copied().collect::<Vec<_>>()).ok()?, span })
}
