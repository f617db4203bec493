//! One document on its way to being resolved, with the problems found so far.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    Documents, Kind, Problems, path,
    schema::{self, Absent, Field, MAX_ITEMS, Shape},
};

pub(super) struct Draft<'a> {
    documents: &'a Documents,
    kind: Kind,
    value: Value,
    problems: Problems,
    refused: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(documents: &'a Documents, kind: Kind) -> Self {
        let (value, problems) = documents.draft(kind);
        Self { documents, kind, value, problems, refused: Vec::new() }
    }

    pub fn get(&self, path: &str) -> Option<&Value> {
        path::get(&self.value, path)
    }

    pub fn has(&self, path: &str) -> bool {
        self.get(path).is_some()
    }

    pub fn is(&self, path: &str, value: bool) -> bool {
        self.get(path).and_then(Value::as_bool) == Some(value)
    }

    /// `None` also for a value that is wrong, which [`Self::settle`] reports.
    pub fn parsed<T: FromStr>(&self, path: &str) -> Option<T> {
        self.get(path)?.as_str()?.parse().ok()
    }

    /// Empty also for a list that is wrong or too long, which [`Self::settle`] reports.
    pub fn list(&self, path: &str) -> &[Value] {
        self.get(path).and_then(Value::as_array).filter(|items| items.len() <= MAX_ITEMS).map_or(&[], Vec::as_slice)
    }

    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        path::set(&mut self.value, path, value.into());
    }

    pub fn set_default(&mut self, path: &str, value: impl Into<Value>) {
        if !self.has(path) {
            self.set(path, value);
        }
    }

    /// Reports a field, unless it or a field around it has been reported: one mistake gives one message.
    pub fn refuse(&mut self, path: &str, message: impl Into<String>) {
        if !self.problems.is_full() && !self.refused.iter().any(|refused| path::below(path, refused).is_some()) {
            self.refused.push(path.to_owned());
            self.problems.add(self.documents.problem(self.kind, path, message.into()));
        }
    }

    /// Applies the schema: fills in fixed defaults, checks each value and puts it in its normal form.
    pub fn settle(&mut self) {
        let mut value = self.value.take();
        self.check(&mut value, self.kind.shape(), "");
        self.value = value;
    }

    /// [`Self::settle`] for one field.
    pub fn settle_at(&mut self, path: &str, shape: Shape) {
        let mut value = self.get(path).cloned().unwrap_or_default();
        self.check(&mut value, shape, path);
        self.set(path, value);
    }

    /// The value at `path` in its resolved type, if nothing was refused.
    pub fn finish<T: DeserializeOwned>(self, path: &str) -> Result<T, Problems> {
        self.problems.check()?;
        T::deserialize(path::get(&self.value, path).unwrap_or(&Value::Null))
            .map_err(|error| self.documents.problem(self.kind, path, error.to_string()).into())
    }

    /// The document in its resolved type, whatever was refused. The refusals explain one that has no such type.
    pub fn finish_leniently<T: DeserializeOwned>(self) -> Result<T, Problems> {
        T::deserialize(&self.value).or_else(|_| self.finish(""))
    }

    fn check(&mut self, value: &mut Value, shape: Shape, path: &str) {
        match (shape, value) {
            (Shape::Any, _) | (Shape::Bool, Value::Bool(_)) => {}
            (Shape::Count(max), Value::Number(number)) if number.as_u64().is_some_and(|n| (1..=max).contains(&n)) => {}
            (Shape::Text(check), Value::String(text)) => match check(text) {
                Ok(normal) => *text = normal,
                Err(message) => self.refuse(path, message),
            },
            (Shape::Args, Value::Array(items)) => self.check_items(items, schema::ARG, path),
            (Shape::List(shape), Value::Array(items)) => self.check_items(items, *shape, path),
            (Shape::Map(_), Value::Object(entries)) if entries.len() > MAX_ITEMS => {
                self.refuse(path, schema::too_many(entries.len()))
            }
            (Shape::Map(shape), Value::Object(entries)) => {
                entries.iter_mut().for_each(|(key, value)| self.check(value, *shape, &path::child(path, key)));
            }
            (Shape::Object(fields), Value::Object(entries)) => self.check_fields(entries, fields, path),
            (shape, value) => self.refuse(path, mismatch(shape, value)),
        }
    }

    fn check_items(&mut self, items: &mut [Value], shape: Shape, path: &str) {
        if items.len() > MAX_ITEMS {
            return self.refuse(path, schema::too_many(items.len()));
        }
        for (index, item) in items.iter_mut().enumerate() {
            self.check(item, shape, &format!("{path}[{index}]"));
        }
    }

    fn check_fields(&mut self, entries: &mut Map<String, Value>, fields: &[Field], path: &str) {
        // Reading has dropped a file's unknown fields, so only a flag that was laid over a wrong path can be one.
        for key in entries.keys().filter(|&key| fields.iter().all(|field| field.name != key)) {
            self.refuse(&path::child(path, key), "there is no such field");
        }
        for field in fields {
            let written = entries.remove(field.name).filter(|value| !is_absent(value, field));
            let path = || path::child(path, field.name);
            let mut value = match (written, field.absent) {
                (Some(value), _) => value,
                (None, Absent::Text(text)) => text.into(),
                (None, Absent::Number(number)) => number.into(),
                (None, Absent::True) => true.into(),
                (None, Absent::Empty) => Map::new().into(),
                (None, Absent::Nothing) => continue,
                (None, Absent::Mistake) => {
                    self.refuse(&path(), "is required");
                    continue;
                }
            };
            self.check(&mut value, field.shape, &path());
            entries.insert(field.name.to_owned(), value);
        }
    }
}

/// Go cannot tell a zero value from one that was left out.
fn is_absent(value: &Value, field: &Field) -> bool {
    match (field.shape, field.absent) {
        (Shape::Text(_), _) => path::is_blank(value),
        (Shape::Count(_), Absent::Number(_)) => value.is_null() || value == 0,
        (Shape::List(_), Absent::Mistake) => value.is_null() || value.as_array().is_some_and(Vec::is_empty),
        _ => value.is_null(),
    }
}

/// Names the type and not the value, which may be a secret.
fn mismatch(shape: Shape, value: &Value) -> String {
    let wanted = match shape {
        Shape::Count(max) => return format!("must be a whole number from 1 to {max}, without quotes"),
        Shape::Bool => "true or false",
        Shape::Text(_) => "a string",
        Shape::List(_) => "a list",
        Shape::Args => "a list of name and value",
        Shape::Any | Shape::Map(_) | Shape::Object(_) => "a mapping",
    };
    let found = match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    };
    let hint = match (shape, value) {
        (Shape::Text(_), Value::Bool(_) | Value::Number(_)) => "; put it in quotes",
        (Shape::Args, Value::Object(_)) => "; the mapping from flag to value is v1beta3's",
        _ => "",
    };
    format!("must be {wanted}, not {found}{hint}")
}
