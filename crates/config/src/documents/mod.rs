//! A configuration as it was written: the documents of a file, with flags laid over them.

mod advice;
mod kind;
mod read;

use std::{collections::BTreeMap, fmt};

pub use kind::Kind;
pub(crate) use kind::V1BETA3;
use serde_json::{Value, json};

use crate::{Origin, Problem, Problems, Warning, path, yaml::Node};

/// The documents of one file in v1beta4's form, without defaults and not yet validated. The default is no file.
///
/// [`init`](Self::init), [`join`](Self::join), [`reset`](Self::reset) and [`cluster`](Self::cluster) each resolve the
/// documents that they need and pay no heed to the others, so one file can serve every command.
#[derive(Clone, Default)]
pub struct Documents {
    file: Option<String>,
    documents: BTreeMap<Kind, Document>,
    warnings: Vec<Warning>,
}

#[derive(Clone)]
struct Document {
    value: Value,
    /// What the file holds, unless only flags made this document.
    node: Option<Node>,
    /// Values that do not stand at their own path in the file. Later ones cover earlier ones.
    aliases: Vec<Alias>,
    /// Mistakes that the conversion from v1beta3 found, and which its result no longer shows.
    mistakes: Problems,
}

#[derive(Clone)]
struct Alias {
    path: String,
    origin: Origin,
    /// The field's name in the file, if the conversion from v1beta3 changed it.
    written: Option<String>,
}

impl Documents {
    /// Reads a YAML or JSON file. `name` is only for messages.
    ///
    /// This fails where the documents cannot be told apart or read. Mistakes in their fields come all at once, on
    /// resolving.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Problems> {
        read::file(name, bytes)
    }

    /// What to tell the user before going on. Ask after laying the flags over the file.
    pub fn warnings(&self) -> Vec<Warning> {
        let advice = advice::about(self).into_iter().map(|problem| Warning { problem, strict: false });
        self.warnings.iter().cloned().chain(advice).collect()
    }

    /// Whether the file holds a document of this kind.
    pub fn has(&self, kind: Kind) -> bool {
        self.documents.get(&kind).is_some_and(|document| document.node.is_some())
    }

    /// What the file or a flag says at a v1beta4 `path`, unchecked. The empty path gives the whole document.
    pub fn get(&self, kind: Kind, path: &str) -> Option<&Value> {
        path::get(&self.documents.get(&kind)?.value, path)
    }

    /// Lays the value of a command-line `flag` over the field at a v1beta4 `path`, such as `networking.podSubnet` or
    /// `bootstrapTokens[0].ttl`. A problem in that value then names the flag. Null or `""` means the default.
    pub fn set(&mut self, kind: Kind, path: &str, value: impl Into<Value>, flag: &str) {
        self.put(
            kind,
            value.into(),
            Alias { path: path.to_owned(), origin: Origin::Flag(flag.to_owned()), written: None },
        );
    }

    /// Where the value at a v1beta4 `path` came from. `None` if nobody wrote it.
    pub fn origin(&self, kind: Kind, path: &str) -> Option<Origin> {
        self.get(kind, path)?;
        self.problem(kind, path, String::new()).origin
    }

    fn put(&mut self, kind: Kind, value: Value, alias: Alias) {
        let document = self.documents.entry(kind).or_insert_with(|| Document::new(empty(kind), None));
        path::set(&mut document.value, &alias.path, value);
        document.aliases.push(alias);
    }

    /// A copy of a document to resolve, and what is already known to be wrong with it.
    pub(crate) fn draft(&self, kind: Kind) -> (Value, Problems) {
        match self.documents.get(&kind) {
            Some(document) => (document.value.clone(), document.mistakes.clone()),
            None => (empty(kind), Problems::default()),
        }
    }

    /// Fails if there is a file and it holds none of these kinds: it is then most likely the wrong file.
    pub(crate) fn require(&self, kinds: &[Kind]) -> Result<(), Problems> {
        if self.file.is_none() || kinds.iter().any(|&kind| self.has(kind)) {
            return Ok(());
        }
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.as_str()).collect();
        let message = format!("it holds no {} document", kinds.join(" or "));
        Err(Problem { origin: self.in_file(None), field: String::new(), message }.into())
    }

    /// A problem with the field at a v1beta4 `path`, told in the terms in which that field was written.
    pub(crate) fn problem(&self, kind: Kind, path: &str, message: String) -> Problem {
        let mut problem = Problem { origin: None, field: path.to_owned(), message };
        let Some(document) = self.documents.get(&kind) else { return problem };
        if let Some(alias) = document.aliases.iter().rfind(|alias| path::below(path, &alias.path).is_some()) {
            problem.origin = Some(alias.origin.clone());
            problem.field = alias.written.clone().unwrap_or(problem.field);
        } else if let Some(node) = &document.node {
            problem.origin = self.in_file(Some(path::line(node, path)));
        }
        problem
    }

    fn in_file(&self, line: Option<usize>) -> Option<Origin> {
        self.file.clone().map(|name| Origin::File { name, line })
    }
}

impl Document {
    fn new(value: Value, node: Option<Node>) -> Self {
        Self { value, node, aliases: Vec::new(), mistakes: Problems::default() }
    }
}

fn empty(kind: Kind) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind})
}

// The values hold tokens and keys as plain text.
impl fmt::Debug for Documents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Documents").field("file", &self.file).field("kinds", &self.documents.keys()).finish()
    }
}
