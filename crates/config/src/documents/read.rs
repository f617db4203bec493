//! From a file to its documents: tells their kinds, drops unknown fields with a warning, and converts v1beta3.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{Alias, Document, Documents, Kind, kind::V1BETA3};
use crate::{
    Origin, Problem, Problems, Warning,
    components::{self, Finding},
    names::did_you_mean,
    path,
    problem::MAX_LISTED,
    schema::{self, Field, Shape, Versions},
    text::quote,
    yaml::{self, Content, Entry, Node},
};

pub(super) fn file(name: &str, bytes: &[u8]) -> Result<Documents, Problems> {
    let whole = |line, message| Problem {
        origin: Some(Origin::File { name: name.to_owned(), line }),
        field: String::new(),
        message,
    };
    let nodes = yaml::documents(bytes).map_err(|error| whole(error.line, error.message))?;
    if nodes.is_empty() {
        return Err(whole(None, "it holds no document".to_owned()).into());
    }
    let mut documents = Documents { file: Some(name.to_owned()), ..Documents::default() };
    let mut reader = Reader { name, ..Reader::default() };
    let mut problems = Problems::default();
    for node in nodes {
        match reader.kind(&node, &documents) {
            Ok(Some(kind)) => {
                let document = reader.document(kind, node);
                reader.check_component(kind, &document, &mut problems);
                documents.documents.insert(kind, document);
            }
            Ok(None) => {}
            Err(problem) => problems.add(problem),
        }
    }
    problems.check()?;
    for (kind, value, alias) in reader.timeouts {
        if documents.get(kind, &alias.path).is_none() {
            documents.put(kind, value, alias);
        }
    }
    documents.warnings = reader.warnings;
    Ok(documents)
}

#[derive(Default)]
struct Reader<'a> {
    name: &'a str,
    warnings: Vec<Warning>,
    /// v1beta3's timeouts, which wait here because one belongs in another document.
    timeouts: Vec<(Kind, Value, Alias)>,
    // The rest is about the document being read.
    timeouts_go_to: Option<Kind>,
    is_v1beta3: bool,
    aliases: Vec<Alias>,
    mistakes: Problems,
}

impl Reader<'_> {
    /// The kind of a document, or `None` if it is not one of ours.
    fn kind(&mut self, node: &Node, earlier: &Documents) -> Result<Option<Kind>, Problem> {
        let Content::Mapping(entries) = &*node.content else {
            return Err(self.problem(node, "", "a document must be a mapping with apiVersion and kind".to_owned()));
        };
        let header = |name: &str| match entries.iter().rfind(|entry| &*entry.key == name) {
            Some(Entry { value, .. }) => match &*value.content {
                Content::Scalar(Value::String(text)) => Ok((text.as_str(), value)),
                _ => Err(self.problem(value, name, "must be a string".to_owned())),
            },
            None => Err(self.problem(node, name, "is missing from the document that starts here".to_owned())),
        };
        let ((name, kind_node), (version, version_node)) = (header("kind")?, header("apiVersion")?);
        let Ok(kind) = name.parse::<Kind>() else {
            let hint = did_you_mean(name, Kind::ALL.map(Kind::as_str));
            self.warn(kind_node, "kind", format!("unknown kind of document {}{hint}", quote(name)), true);
            return Ok(None);
        };
        let current = kind.api_version();
        self.is_v1beta3 = version == V1BETA3 && kind.has_v1beta3();
        if self.is_v1beta3 {
            let message = format!(
                "{V1BETA3} is deprecated, and kubeadm 1.37 does not read it; `config migrate` rewrites this {kind} as {current}"
            );
            self.warn(version_node, "apiVersion", message, false);
        } else if version != current {
            let or_older = if kind.has_v1beta3() { " or v1beta3" } else { "" };
            let message = format!("{kind} is read as {current}{or_older}, not as {}", quote(version));
            return Err(self.problem(version_node, "apiVersion", message));
        }
        match earlier.documents.get(&kind).and_then(|document| document.node.as_ref()) {
            Some(first) => {
                let message = format!("a second {kind}; merge it with the one on line {}", first.line);
                Err(self.problem(kind_node, "kind", message))
            }
            None => Ok(Some(kind)),
        }
    }

    fn document(&mut self, kind: Kind, node: Node) -> Document {
        self.timeouts_go_to = Some(if kind == Kind::Cluster { Kind::Init } else { kind });
        let mut value = self.value(&node, kind.shape(), "");
        path::set(&mut value, "apiVersion", kind.api_version().into());
        let (aliases, mistakes) = (std::mem::take(&mut self.aliases), std::mem::take(&mut self.mistakes));
        Document { aliases, mistakes, ..Document::new(value, Some(node)) }
    }

    /// No later step resolves the kubelet's or kube-proxy's document, so its mistakes are found here. An unknown field
    /// stays in it, since a newer component may know it.
    fn check_component(&mut self, kind: Kind, document: &Document, problems: &mut Problems) {
        for Finding { field, message, is_unknown } in components::check(kind, &document.value) {
            let line = document.node.as_ref().map(|node| path::line(node, &field));
            let problem = Problem { origin: Some(Origin::File { name: self.name.to_owned(), line }), field, message };
            if !is_unknown {
                problems.add(problem);
            } else if self.warnings.len() < MAX_LISTED {
                self.warnings.push(Warning { problem, strict: true });
            }
        }
    }

    /// A value of the wrong type is kept as it is, for validation to report.
    fn value(&mut self, node: &Node, shape: Shape, path: &str) -> Value {
        match (&*node.content, shape) {
            (Content::Scalar(Value::Null), _) => Value::Null,
            (_, Shape::Args) if self.is_v1beta3 => self.v1beta3_args(node, path),
            (Content::Scalar(value), _) => value.clone(),
            (Content::List(items), _) => {
                let shape = match shape {
                    Shape::List(item) => *item,
                    Shape::Args => schema::ARG,
                    _ => Shape::Any,
                };
                let item = |(index, item)| self.value(item, shape, &deeper(path, || format!("{path}[{index}]")));
                items.iter().enumerate().map(item).collect()
            }
            (Content::Mapping(entries), _) => {
                let mut object = Map::new();
                for (key, node) in self.last_of_each(entries, path) {
                    let path = deeper(path, || path::child(path, key));
                    let value = match shape {
                        Shape::Object(fields) => self.field(fields, key, node, &path),
                        _ => Some(self.value(node, Shape::Any, &path)),
                    };
                    object.extend(value.map(|value| (key.to_owned(), value)));
                }
                object.into()
            }
        }
    }

    fn field(&mut self, fields: &[Field], key: &str, node: &Node, path: &str) -> Option<Value> {
        let field = fields.iter().find(|field| field.name == key);
        let message = match field.map(|field| (field.shape, field.versions, self.is_v1beta3)) {
            Some((shape, Versions::Both, _) | (shape, Versions::OnlyV1Beta4, false)) => {
                return Some(self.value(node, shape, path));
            }
            Some((shape, Versions::MovedToTimeouts(name), true)) => {
                let (value, alias) =
                    (self.value(node, shape, path), self.alias(format!("timeouts.{name}"), node, path));
                self.timeouts.extend(self.timeouts_go_to.map(|kind| (kind, value, alias)));
                return None;
            }
            Some((_, Versions::OnlyV1Beta4, true)) => "only v1beta4 has this field".to_owned(),
            Some((_, Versions::MovedToTimeouts(name), false)) => {
                format!("v1beta4 has timeouts.{name} in InitConfiguration and JoinConfiguration instead")
            }
            None if self.warnings.len() >= MAX_LISTED => return None,
            None => format!("unknown field{}", did_you_mean(key, fields.iter().map(|f| f.name))),
        };
        self.warn(node, path, message, true);
        None
    }

    /// v1beta3's mapping of flags as v1beta4's list, sorted by name as kubeadm sorts it.
    fn v1beta3_args(&mut self, node: &Node, path: &str) -> Value {
        let Content::Mapping(entries) = &*node.content else {
            let message = "must be a mapping from flag to value in v1beta3; the list of name and value is v1beta4's";
            self.mistakes.add(self.problem(node, path, message.to_owned()));
            return Value::Null;
        };
        if entries.len() > schema::MAX_ITEMS {
            self.mistakes.add(self.problem(node, path, schema::too_many(entries.len())));
            return Value::Null;
        }
        let mut args = Vec::new();
        for (name, node) in self.last_of_each(entries, path) {
            self.aliases.push(self.alias(format!("{path}[{}]", args.len()), node, &path::child(path, name)));
            args.push(json!({"name": name, "value": node.to_value()}));
        }
        args.into()
    }

    /// The entries that count, sorted by key, with a warning for each that a later one replaces.
    fn last_of_each<'n>(&mut self, entries: &'n [Entry], path: &str) -> Vec<(&'n str, &'n Node)> {
        let mut last = BTreeMap::new();
        for entry in entries {
            if let Some(earlier) = last.insert(&*entry.key, entry).filter(|earlier| !earlier.merged) {
                let message = format!("duplicate key; line {} has it too", entry.value.line);
                self.warn(&earlier.value, &path::child(path, &entry.key), message, true);
            }
        }
        last.into_iter().map(|(key, entry)| (key, &entry.value)).collect()
    }

    fn warn(&mut self, node: &Node, field: &str, message: String, strict: bool) {
        if self.warnings.len() < MAX_LISTED {
            self.warnings.push(Warning { problem: self.problem(node, field, message), strict });
        }
    }

    fn alias(&self, path: String, node: &Node, written: &str) -> Alias {
        Alias { path, origin: self.origin(node), written: Some(written.to_owned()) }
    }

    fn problem(&self, node: &Node, field: &str, message: String) -> Problem {
        Problem { origin: Some(self.origin(node)), field: field.to_owned(), message }
    }

    fn origin(&self, node: &Node) -> Origin {
        Origin::File { name: self.name.to_owned(), line: Some(node.line) }
    }
}

/// A longer path, unless `path` is already longer than any real field's: each value below would pay for its length.
fn deeper(path: &str, longer: impl FnOnce() -> String) -> String {
    if path.len() > 200 { path.to_owned() } else { longer() }
}
