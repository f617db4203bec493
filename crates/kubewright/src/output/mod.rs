//! Results in the formats of `-o`.

mod go_template;
mod jsonpath;

use clap::Command;
use config::yaml;
use go_template::GoTemplate;
use jsonpath::JsonPath;
use node::{Failure, Result};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

use crate::{
    flags::{self, Given},
    terminal::print,
};

/// The `apiVersion` of the objects that kubeadm prints too.
pub const API_VERSION: &str = "output.kubeadm.k8s.io/v1alpha3";

const FORMATS: &str = "text, json, yaml, jsonpath=TEMPLATE, jsonpath-as-json=TEMPLATE, jsonpath-file=FILE, \
                       go-template=TEMPLATE, go-template-file=FILE, template=TEMPLATE, templatefile=FILE";

/// What `-o` asks for.
pub enum Format {
    Text,
    Json,
    Yaml,
    JsonPath(JsonPath),
    JsonPathAsJson(JsonPath),
    GoTemplate(Box<GoTemplate>),
}

/// Adds `-o` with every format, and the flags that go with it.
pub fn attach(command: Command) -> Command {
    let flags = flags::arguments(&["allow-missing-template-keys", "output", "show-managed-fields"]);
    command.args(flags).mut_arg("output", |output| output.help(format!("One of {FORMATS}")))
}

impl Format {
    /// A template is read and parsed now, so that a mistake in it shows before any work is done.
    pub fn of(given: Given) -> Result<Self> {
        let value = given.text("output").unwrap_or("text");
        let (name, argument) = value.split_once('=').unwrap_or((value, ""));
        let lenient = given.value("allow-missing-template-keys").is_none_or(|allow| allow == true);
        let template = || -> Result<String> {
            if argument.is_empty() {
                return Err(Failure::new(format!("--output: {name} needs a template, as in -o {name}=...")));
            } else if !name.ends_with("file") {
                return Ok(argument.to_owned());
            }
            let bytes = host::files::read_limited(argument, yaml::MAX_BYTES as u64)?;
            let text = String::from_utf8(bytes).map_err(|_| Failure::new(format!("{argument} is not UTF-8")))?;
            Ok(text.trim_start_matches('\u{feff}').to_owned())
        };
        let jsonpath = || JsonPath::parse(&template()?, lenient).map_err(in_template);
        match (value.to_lowercase().as_str(), name) {
            ("text", _) => Ok(Self::Text),
            ("json", _) => Ok(Self::Json),
            ("yaml", _) => Ok(Self::Yaml),
            (_, "jsonpath" | "jsonpath-file") => jsonpath().map(Self::JsonPath),
            (_, "jsonpath-as-json") => jsonpath().map(Self::JsonPathAsJson),
            (_, "go-template" | "go-template-file" | "template" | "templatefile") => {
                Ok(Self::GoTemplate(Box::new(GoTemplate::parse(&template()?, lenient).map_err(in_template)?)))
            }
            _ => Err(Failure::new(format!("--output: {value:?} is none of {FORMATS}"))),
        }
    }

    /// Prints `objects` one after another, or for people, what `text` makes.
    pub fn print(&self, objects: &[impl Serialize], text: impl FnOnce() -> String) -> Result {
        let each = |object| -> Result<String> {
            let value = serde_json::to_value(object)?;
            match self {
                Self::Text | Self::Json => indented(object),
                Self::Yaml => Ok(yaml::to_string(&value)),
                Self::JsonPath(path) => path.text(&value).map_err(in_template),
                Self::JsonPathAsJson(path) => path.find(&value).map_err(in_template)?.iter().map(indented).collect(),
                Self::GoTemplate(template) => template.text(&value).map_err(in_template),
            }
        };
        let between = match self {
            Self::Text => return print(&text()),
            Self::Yaml => "---\n",
            _ => "",
        };
        print(&objects.iter().map(each).collect::<Result<Vec<_>>>()?.join(between))
    }
}

fn in_template(cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("--output: in the template: {cause}"))
}

/// JSON with kubeadm's four spaces.
fn indented(value: &impl Serialize) -> Result<String> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"    ")))?;
    Ok(String::from_utf8(bytes)? + "\n")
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

/// A span of time with a second unit where the first is small, as in `3d4h`, `364d` and `2y169d`.
pub fn duration(seconds: i64) -> String {
    const DAY: i64 = 86400;
    let (year, day, hour, minute, second) = ((365 * DAY, "y"), (DAY, "d"), (3600, "h"), (60, "m"), (1, "s"));
    let ((size, unit), finer) = match seconds {
        ..0 => return short_duration(seconds),
        0..120 => (second, None),
        120..600 => (minute, Some(second)),
        _ if seconds < 3 * 3600 => (minute, None),
        _ if seconds < 8 * 3600 => (hour, Some(minute)),
        _ if seconds < 2 * DAY => (hour, None),
        _ if seconds < 8 * DAY => (day, Some(hour)),
        _ if seconds < 2 * 365 * DAY => (day, None),
        _ if seconds < 8 * 365 * DAY => (year, Some(day)),
        _ => (year, None),
    };
    let rest = finer.map(|(finer, unit)| (seconds % size / finer, unit)).filter(|(count, _)| *count > 0);
    format!("{}{unit}{}", seconds / size, rest.map(|(count, unit)| format!("{count}{unit}")).unwrap_or_default())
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
        let shown = [-5, 119, 121, 600, 14460, 86399, 180_000, 364 * 86400, 899 * 86400, 3649 * 86400].map(duration);
        assert_eq!(shown, ["<invalid>", "119s", "2m1s", "10m", "4h1m", "23h", "2d2h", "364d", "2y169d", "9y"]);
    }
}
