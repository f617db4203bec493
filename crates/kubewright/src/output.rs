//! Results in the formats of `-o`.

use config::yaml;
use ops::{Failure, Result};
use serde::Serialize;

use crate::{flags::Given, terminal::print};

/// What `-o` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    pub fn of(given: Given) -> Result<Self> {
        match given.text("output").unwrap_or("text") {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            "yaml" => Ok(Self::Yaml),
            other => Err(Failure::new(format!("--output: {other:?} is none of text, json and yaml"))),
        }
    }

    /// Prints `objects` one after another, or for people, what `text` makes.
    pub fn print(self, objects: &[impl Serialize], text: impl FnOnce() -> String) -> Result {
        let each = |object| -> Result<String> {
            Ok(match self {
                Self::Yaml => yaml::to_string(&serde_json::to_value(object)?),
                _ => serde_json::to_string_pretty(object)? + "\n",
            })
        };
        let between = match self {
            Self::Text => return print(&text()),
            Self::Json => "",
            Self::Yaml => "---\n",
        };
        print(&objects.iter().map(each).collect::<Result<Vec<_>>>()?.join(between))
    }
}

/// Lines whose cells start in the same columns.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let mut widths = [0; N];
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{:<width$}   ", cell.replace(char::is_control, " ")));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A span of time in its largest whole unit, as kubeadm's tables give it. One that is over is `<invalid>`.
pub fn short_duration(seconds: i64) -> String {
    let units = [(365 * 86400, "y"), (86400, "d"), (3600, "h"), (60, "m")];
    match units.into_iter().find(|(size, _)| seconds >= *size) {
        Some((size, unit)) => format!("{}{unit}", seconds / size),
        None if seconds < -1 => "<invalid>".to_owned(),
        None => format!("{}s", seconds.max(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_keeps_each_row_on_one_line() {
        assert_eq!(table(["A", "B"], [["long".to_owned(), "x\ny".to_owned()]]), "A      B\nlong   x y\n");
    }

    #[test]
    fn durations() {
        let shown = [-5, 0, 59, 60, 86399, 364 * 86400, 3650 * 86400].map(short_duration);
        assert_eq!(shown, ["<invalid>", "0s", "59s", "1m", "23h", "364d", "10y"]);
    }
}
