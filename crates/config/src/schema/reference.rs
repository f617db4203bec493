//! The configuration reference, made from the schema, and the test that keeps the committed page current.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{ARG, Absent, Field, Shape, Versions, meanings::MEANINGS};
use crate::{BootstrapToken, Extras, Kind, Timeouts};

const INTRODUCTION: &str = "\
# Configuration reference

Generated from the code by `UPDATE_EXPECT=1 scripts/test reference::`. [Configuration](../configuration.md) says how
files are read. A duration is written as in `1h30m`, and a time as in `2030-01-31T12:00:00Z`. A boolean with no default
is false. A field is required only where the mapping that holds it is written. † marks one that v1beta3 lacks.
";

/// Fields that stand in several places, and so get a section of their own.
const SHARED: [&str; 5] = ["extraEnvs", "extraVolumes", "localAPIEndpoint", "nodeRegistration", "timeouts"];

#[test]
fn the_page_is_current() {
    let mut page = Page { text: INTRODUCTION.to_owned(), ..Page::default() };
    for kind in Kind::ALL {
        let Shape::Object(fields) = kind.shape() else { continue };
        let also = if kind.has_v1beta3() { ", or `v1beta3`" } else { "" };
        let own: Vec<_> =
            fields.iter().filter(|field| !["apiVersion", "kind"].contains(&field.name)).copied().collect();
        page.has_v1beta3 = kind.has_v1beta3();
        page.section(kind.as_str(), &format!("`apiVersion: {}`{also}.\n\n", kind.api_version()), &own);
    }
    page.has_v1beta3 = true;
    page.shared.insert("extraArgs", fields_of(ARG));
    for (name, fields) in page.shared.clone() {
        page.section(name, "", fields);
    }
    let unused: Vec<_> = MEANINGS.iter().map(|(path, _)| path).filter(|path| !page.explained.contains(*path)).collect();
    assert!(unused.is_empty(), "these meanings are of no field: {unused:?}");
    expect_test::expect_file!["../../../../docs/reference/configuration.md"].assert_eq(&page.text);
}

#[derive(Default)]
struct Page {
    text: String,
    has_v1beta3: bool,
    shared: BTreeMap<&'static str, &'static [Field]>,
    explained: BTreeSet<&'static str>,
}

impl Page {
    fn section(&mut self, name: &str, lead: &str, fields: &[Field]) {
        self.text += &format!("\n## {name}\n\n{lead}| Field | Type | Default | Meaning |\n| --- | --- | --- | --- |\n");
        self.rows(name, "", fields);
    }

    fn rows(&mut self, section: &str, prefix: &str, fields: &[Field]) {
        for field in fields {
            let path = format!("{prefix}{}", field.name);
            let full = format!(".{section}.{path}").replace("[]", "");
            let mut meaning = self.meaning(&full).to_owned();
            if let Versions::MovedToTimeouts(name) = field.versions {
                meaning += &format!(". In v1beta3 only: v1beta4 has `timeouts.{name}`");
            }
            let mark = if self.has_v1beta3 && field.versions == Versions::OnlyV1Beta4 { " †" } else { "" };
            let (kind, default) = (type_name(field.name, field.shape), default(field, &full));
            self.text += &format!("| `{path}`{mark} | {kind} | {default} | {meaning} |\n");
            if SHARED.contains(&field.name) {
                self.shared.insert(field.name, fields_of(field.shape));
            } else {
                let each = if matches!(field.shape, Shape::List(_)) { "[]" } else { "" };
                self.rows(section, &format!("{path}{each}."), fields_of(field.shape));
            }
        }
    }

    fn meaning(&mut self, path: &str) -> &'static str {
        let fitting = MEANINGS.iter().filter(|(end, _)| path.ends_with(&format!(".{end}")));
        let (end, meaning) = fitting.max_by_key(|(end, _)| end.len()).unwrap_or_else(|| panic!("explain {path}"));
        self.explained.insert(end);
        meaning
    }
}

fn fields_of(shape: Shape) -> &'static [Field] {
    match shape {
        Shape::Object(fields) => fields,
        Shape::List(item) => fields_of(*item),
        _ => &[],
    }
}

fn type_name(name: &str, shape: Shape) -> String {
    match shape {
        Shape::Any => "anything".to_owned(),
        Shape::Bool => "boolean".to_owned(),
        Shape::Count(max) => format!("1 to {max}"),
        Shape::Text(_) => "string".to_owned(),
        Shape::List(item) => format!("list of {}", type_name(name, *item)),
        Shape::Args => "list of [extraArgs](#extraargs)".to_owned(),
        Shape::Map(value) => format!("mapping to {}", type_name(name, *value)),
        Shape::Object(_) if SHARED.contains(&name) => format!("[{name}](#{})", name.to_lowercase()),
        Shape::Object(_) => "mapping".to_owned(),
    }
}

fn default(field: &Field, path: &str) -> String {
    let of_types = json!({
        "Extras": Extras::ALL,
        "InitConfiguration": {"bootstrapTokens": BootstrapToken::default()},
        "timeouts": Timeouts::default(),
    });
    let value = match field.absent {
        // The host's name is filled in before the schema asks for one.
        Absent::Mistake if path == ".nodeRegistration.name" => Value::Null,
        Absent::Mistake => return "Required".to_owned(),
        // It is filled in as true, as by kubeadm, but only a written one is obeyed.
        Absent::True if path == ".nodeRegistration.imagePullSerial" => Value::Null,
        Absent::Text(text) => json!(text),
        Absent::Number(number) => json!(number),
        Absent::True => json!(true),
        Absent::Nothing | Absent::Empty => of_types.pointer(&path.replace('.', "/")).cloned().unwrap_or_default(),
    };
    match value {
        _ if !fields_of(field.shape).is_empty() => String::new(),
        Value::Null => String::new(),
        value => format!("`{}`", value.to_string().replace('"', "").replace(',', ", ")),
    }
}
