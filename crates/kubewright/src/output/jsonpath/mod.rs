//! kubectl's JSONPath templates, which are not those of RFC 9535: text with `{paths}` in it, and `{range}`…`{end}`.

mod parse;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use serde_json::Value;

/// Unions and ranges multiply, so a short template can ask for more than any machine has.
const MAX_VALUES: usize = 1_000_000;

type Result<T> = std::result::Result<T, String>;

/// A parsed template.
pub struct JsonPath {
    parts: Vec<Part>,
    lenient: bool,
}

enum Part {
    Show(Vec<Step>),
    Range(Vec<Step>, Vec<Part>),
}

/// One move from a list of values to the next.
enum Step {
    Literal(Value),
    Field(String),
    /// `.*`
    Children,
    /// `..`
    Descend,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<Vec<Step>>),
    /// With no comparison, it keeps the items in which the path leads somewhere.
    Filter(Vec<Step>, Option<Comparison>),
}

struct Comparison {
    /// The outcomes that pass: `<=` is `[Less, Equal]`.
    accepts: &'static [Ordering],
    right: Vec<Step>,
}

struct Search {
    lenient: bool,
    budget: usize,
}

impl JsonPath {
    /// Unless `lenient`, naming a field that is not there is an error.
    pub fn parse(source: &str, lenient: bool) -> Result<Self> {
        Ok(Self { parts: parse::template(source)?, lenient })
    }

    /// What each part of the template finds, with ranges unrolled.
    pub fn find<'a>(&'a self, object: &'a Value) -> Result<Vec<Vec<&'a Value>>> {
        let mut found = Vec::new();
        Search { lenient: self.lenient, budget: MAX_VALUES }.parts(&self.parts, object, &mut found)?;
        Ok(found)
    }

    /// Strings as they are and the rest as JSON, with a space between the values of one path.
    pub fn text(&self, object: &Value) -> Result<String> {
        let show = |value: &&Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(self.find(object)?.iter().map(|values| values.iter().map(show).collect::<Vec<_>>().join(" ")).collect())
    }
}

impl Search {
    fn parts<'a>(&mut self, parts: &'a [Part], current: &'a Value, found: &mut Vec<Vec<&'a Value>>) -> Result<()> {
        for part in parts {
            match part {
                Part::Show(path) => {
                    let values = self.path(path, vec![current])?;
                    self.spend(values.iter().map(|value| size(value)).sum())?;
                    found.push(values);
                }
                Part::Range(path, body) => {
                    self.path(path, vec![current])?.into_iter().try_for_each(|item| self.parts(body, item, found))?;
                }
            }
        }
        Ok(())
    }

    fn path<'a>(&mut self, path: &'a [Step], mut values: Vec<&'a Value>) -> Result<Vec<&'a Value>> {
        self.spend(1 + values.len())?;
        for step in path {
            let mut next = Vec::new();
            if let Step::Union(paths) = step {
                // One member after another, not one value after another: all the names, then all the dates.
                for path in paths {
                    next.extend(self.path(path, values.clone())?);
                }
            }
            for value in &values {
                let found = self.step(step, value)?;
                self.spend(1 + found.len())?;
                next.extend(found);
            }
            match step {
                Step::Field(name) if !self.lenient && next.is_empty() && !values.is_empty() => {
                    return Err(format!("{name} is not found"));
                }
                _ => values = next,
            }
        }
        Ok(values)
    }

    fn step<'a>(&mut self, step: &'a Step, value: &'a Value) -> Result<Vec<&'a Value>> {
        let items = || value.as_array().ok_or_else(|| format!("{} is not a list", kind(value)));
        Ok(match step {
            Step::Literal(literal) => vec![literal],
            Step::Field(name) => value.get(name).into_iter().collect(),
            Step::Children => children(value),
            Step::Descend => descendants(value),
            Step::Union(_) => Vec::new(),
            _ if value.is_null() => Vec::new(),
            Step::Index(index) => {
                let items = items()?;
                vec![place(*index, items).and_then(|at| items.get(at)).ok_or_else(|| out_of_bounds(*index, items))?]
            }
            Step::Slice { start, end, stride } => slice(items()?, *start, *end)?.iter().step_by(*stride).collect(),
            Step::Filter(left, comparison) => {
                let mut kept = Vec::new();
                for item in items()? {
                    kept.extend(self.passes(item, left, comparison.as_ref())?.then_some(item));
                }
                kept
            }
        })
    }

    fn passes(&mut self, item: &Value, left: &[Step], comparison: Option<&Comparison>) -> Result<bool> {
        let left = self.path(left, vec![item]);
        let Some(Comparison { accepts, right }) = comparison else {
            // A path that fails leads nowhere, but a spent budget must still end the search.
            return self.spend(1).map(|()| left.is_ok_and(|found| !found.is_empty()));
        };
        match (left?.as_slice(), self.path(right, vec![item])?.as_slice()) {
            ([], _) | (_, []) => Ok(false),
            ([left], [right]) => Ok(accepts.contains(&compare(left, right)?)),
            _ => Err("a filter can only compare one value with one other".to_owned()),
        }
    }

    fn spend(&mut self, values: usize) -> Result<()> {
        self.budget = self.budget.saturating_sub(values);
        if self.budget == 0 { Err(format!("it goes through more than {MAX_VALUES} values")) } else { Ok(()) }
    }
}

/// Unlike in kubectl, whole numbers and fractions compare: scripts for kubeadm write `86400.0`.
fn compare(left: &Value, right: &Value) -> Result<Ordering> {
    let order = match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Number(left), Value::Number(right)) => left.as_f64().partial_cmp(&right.as_f64()),
        _ => None,
    };
    order.ok_or_else(|| format!("a filter cannot compare {} with {}", kind(left), kind(right)))
}

fn children(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    }
}

/// A value and all below it, as far as they hold anything.
fn descendants(value: &Value) -> Vec<&Value> {
    let below = children(value);
    let holds_any = !below.is_empty() || value.as_str().is_some_and(|text| !text.is_empty());
    holds_any.then_some(value).into_iter().chain(below.into_iter().flat_map(descendants)).collect()
}

/// What printing a value costs. A long string counts as many.
fn size(value: &Value) -> usize {
    1 + value.as_str().map_or(0, |text| text.len() / 16) + children(value).into_iter().map(size).sum::<usize>()
}

/// A negative index counts from the end.
fn place(index: i64, items: &[Value]) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { items.len().checked_sub(distance) } else { Some(distance) }
}

fn slice(items: &[Value], start: Option<i64>, end: Option<i64>) -> Result<&[Value]> {
    let bound = |index| place(index, items).ok_or_else(|| out_of_bounds(index, items));
    let (start, end) = (start.map_or(Ok(0), bound)?, end.map_or(Ok(items.len()), bound)?);
    if start == end {
        return Ok(&[]);
    }
    items.get(start..end).ok_or_else(|| format!("[{start}:{end}] is no part of a list of {}", items.len()))
}

fn out_of_bounds(index: i64, items: &[Value]) -> String {
    format!("index {index} is outside a list of {}", items.len())
}

/// Errors give this and not the value, which may be a token.
fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
