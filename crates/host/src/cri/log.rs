//! Container logs, in which each record reads `<time> <stream> <F|P> <text>`, and `P` means that the line goes on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crate::Result;
use crate::error::{At, optional};

/// Enough to reach an error that a Go program follows with its whole usage text or a stack dump.
const WINDOW: u64 = 512 << 10;

pub fn tail(path: &Path, count: usize) -> Result<Vec<String>> {
    let Some(mut file) = optional(File::open(path).at("read", path))? else { return Ok(Vec::new()) };
    let start = file.metadata().at("read", path)?.len().saturating_sub(WINDOW);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start)).and_then(|_| file.take(WINDOW).read_to_end(&mut bytes)).at("read", path)?;
    // Unless the window holds the whole file, it opens in the middle of a record.
    let mut lines = decode(String::from_utf8_lossy(&bytes).lines().skip(usize::from(start > 0)));
    Ok(lines.split_off(lines.len().saturating_sub(count)))
}

fn decode<'a>(records: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut lines = Vec::new();
    let mut unfinished = BTreeMap::<&str, String>::new();
    for record in records {
        let mut fields = record.splitn(4, ' ').skip(1);
        match (fields.next(), fields.next(), fields.next().unwrap_or_default()) {
            (Some(stream @ ("stdout" | "stderr")), Some("P"), text) => {
                unfinished.entry(stream).or_default().push_str(text)
            }
            (Some(stream @ ("stdout" | "stderr")), Some("F"), text) => {
                lines.push(unfinished.remove(stream).unwrap_or_default() + text);
            }
            // Docker writes JSON, which is still better shown than dropped.
            _ => lines.push(record.to_owned()),
        }
    }
    lines.extend(unfinished.into_values());
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files;

    #[test]
    fn pieces_are_joined_within_their_stream() {
        let log =
            "t stderr P unknown \nt stdout F  indented\nt stderr F flag: --x\nt stdout F\n{\"log\":1}\nt stdout P cut";
        assert_eq!(decode(log.lines()), [" indented", "unknown flag: --x", "", "{\"log\":1}", "cut"]);
    }

    #[test]
    fn a_long_log_gives_whole_lines_from_its_end() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("0.log");
        assert!(tail(&path, 2).unwrap().is_empty());
        let log: String = (0..50_000).map(|n| format!("2026-01-01T00:00:00Z stderr F line {n}\n")).collect();
        files::write(&path, log, files::PRIVATE).unwrap();
        assert_eq!(tail(&path, 2).unwrap(), ["line 49998", "line 49999"]);
        assert!(tail(&path, usize::MAX).unwrap().iter().all(|line| line.starts_with("line ")));
    }
}
