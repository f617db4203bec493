//! From parser events to a tree that knows its lines.

use std::{collections::HashMap, sync::Arc};

use granit_parser::{Event, Parser, ScalarStyle, Tag};
use serde_json::{Map, Value};

use super::{Error, MAX_BYTES, MAX_DEPTH, MAX_NODES, encoding, scalar};

/// A value and the line on which it, or its key, starts. An alias shares its anchor's content, so it costs nothing until
/// [`Node::to_value`], by when the limits have been checked.
#[derive(Clone)]
pub(crate) struct Node {
    pub line: usize,
    pub content: Arc<Content>,
    size: Size,
    /// An unquoted `<<`.
    is_merge_key: bool,
}

pub(crate) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// Merged entries, then the written ones with their duplicates. The last of a name counts.
    Mapping(Vec<Entry>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub merged: bool,
    pub value: Node,
}

/// What a node weighs with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

impl Node {
    pub fn to_value(&self) -> Value {
        match &*self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Node::to_value).collect(),
            Content::Mapping(entries) => entries
                .iter()
                .map(|entry| (entry.key.to_string(), entry.value.to_value()))
                .collect::<Map<_, _>>()
                .into(),
        }
    }
}

/// The documents of an input that are not empty.
pub(crate) fn documents(bytes: &[u8]) -> Result<Vec<Node>, Error> {
    let text = encoding::decode(bytes)?;
    let options = granit_parser::options! { block_scalar_eof_without_line_feed: true };
    let mut tree = Tree::default();
    for event in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = event.map_err(|error| {
            let message = match error.kind().to_string() {
                // The scanner looks ahead, and may meet its own limit before the tree meets ours.
                message if message.contains("recursion limit") => too_deep(),
                message => format!("not valid YAML: {}", message.escape_debug().to_string().replace("\\'", "'")),
            };
            let line = error.marker().line();
            // It looks like a space, and the parser may stumble only on the line after it.
            match text.lines().take(line).position(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
                Some(index) => Error::at(line, format!("{message}; line {} has a no-break space", index + 1)),
                None => Error::at(line, message),
            }
        })?;
        let line = span.start.line();
        tree.take(event, line).map_err(|message| Error::at(line, message))?;
    }
    Ok(tree.documents)
}

#[derive(Default)]
struct Tree {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    total: Size,
}

/// A list or a mapping whose end has not come yet.
struct Open {
    line: usize,
    anchor: usize,
    total_before: Size,
    depth: usize,
    /// A list's items, or a mapping's keys and values in turn.
    children: Vec<Node>,
}

impl Tree {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let size = Size { nodes: 1, bytes: value.len(), depth: 0 };
                self.count(size)?;
                let content = Arc::new(Content::Scalar(scalar_value(&value, style, tag.as_deref())?));
                let is_merge_key = value == "<<" && matches!(style, ScalarStyle::Plain { .. });
                self.add(Node { line, content, size, is_merge_key }, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned().ok_or("an alias stands inside its own anchor")?;
                self.count(node.size)?;
                self.add(Node { line, ..node }, 0);
            }
            Event::SequenceStart { anchor_id: anchor, .. } | Event::MappingStart { anchor_id: anchor, .. } => {
                let total_before = self.total;
                self.count(Size { nodes: 1, bytes: 0, depth: 1 })?;
                self.open.push(Open { line, anchor, total_before, depth: 0, children: Vec::new() });
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Content::List(items)))?,
            Event::MappingEnd { .. } => self.close(mapping)?,
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, size: Size) -> Result<(), String> {
        self.total.nodes += size.nodes;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth > MAX_DEPTH {
            Err(too_deep())
        } else if self.total.nodes > MAX_NODES {
            Err(format!("there are more keys and values than the limit of {MAX_NODES}, with aliases expanded"))
        } else if self.total.bytes > MAX_BYTES {
            Err(format!("there is more text than the limit of {} MiB, with aliases expanded", MAX_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    fn close(&mut self, content: fn(Vec<Node>) -> Result<Content, String>) -> Result<(), String> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let size = Size {
            nodes: self.total.nodes - open.total_before.nodes,
            bytes: self.total.bytes - open.total_before.bytes,
            depth: open.depth + 1,
        };
        self.add(
            Node { line: open.line, content: Arc::new(content(open.children)?), size, is_merge_key: false },
            open.anchor,
        );
        Ok(())
    }

    fn add(&mut self, node: Node, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(node.size.depth);
                parent.children.push(node);
            }
            None if matches!(*node.content, Content::Scalar(Value::Null)) => {}
            None => self.documents.push(node),
        }
    }
}

fn too_deep() -> String {
    format!("the nesting is deeper than the limit of {MAX_DEPTH} levels")
}

fn scalar_value(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    match tag.map(|tag| tag.core_suffix()) {
        None if matches!(style, ScalarStyle::Plain { .. }) => Ok(scalar::resolve(text).unwrap_or_else(|| text.into())),
        None | Some(Some("str")) => Ok(text.into()),
        Some(Some(name @ ("null" | "bool" | "int" | "float"))) => {
            scalar::resolve(text).ok_or_else(|| format!("the value does not fit its tag !!{name}"))
        }
        // Kubernetes drops a tag that it does not know, and would take `!vault abc` or an unquoted `!word` for text.
        Some(_) => Err("YAML tags are not supported; put a value that starts with ! in quotes".to_owned()),
    }
}

fn mapping(children: Vec<Node>) -> Result<Content, String> {
    let (mut merged, mut written) = (Vec::new(), Vec::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let name: Arc<str> = match &*key.content {
            Content::Scalar(Value::String(name)) => name.as_str().into(),
            Content::Scalar(other) => other.to_string().into(),
            _ => {
                return Err(format!(
                    "the key on line {} is a list or a mapping; is it an unfilled template?",
                    key.line
                ));
            }
        };
        if !key.is_merge_key {
            written.push(Entry { key: name, merged: false, value: Node { line: key.line, ..value } });
            continue;
        }
        let sources = match &*value.content {
            Content::List(items) => items.as_slice(),
            _ => std::slice::from_ref(&value),
        };
        // Of several merged mappings the first wins, so it goes last.
        for source in sources.iter().rev() {
            let Content::Mapping(entries) = &*source.content else {
                return Err(format!("the << on line {} can merge only mappings", key.line));
            };
            merged.extend(entries.iter().map(|entry| Entry { merged: true, ..entry.clone() }));
        }
    }
    merged.append(&mut written);
    Ok(Content::Mapping(merged))
}
