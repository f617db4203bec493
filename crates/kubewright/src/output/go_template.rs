//! Go templates over JSON, with the two functions that kubectl adds.

use base64::{Engine, engine::general_purpose::STANDARD};
use gotmpl::{MissingKey, Result, Template, TemplateError, Value};

/// A parsed template.
pub struct GoTemplate(Template);

impl GoTemplate {
    /// Unless `lenient`, naming a field that is not there is an error.
    pub fn parse(source: &str, lenient: bool) -> Result<Self> {
        let template = Template::new("output").func("exists", exists).func("base64decode", base64_decode);
        template.missing_key(if lenient { MissingKey::Invalid } else { MissingKey::Error }).parse(source).map(Self)
    }

    pub fn text(&self, object: &serde_json::Value) -> Result<String> {
        self.0.execute_to_string(&convert(object))
    }
}

fn convert(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Nil,
        Json::Bool(on) => Value::Bool(*on),
        Json::Number(number) => {
            number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float)).unwrap_or(Value::Nil)
        }
        Json::String(text) => Value::String(text.as_str().into()),
        Json::Array(items) => Value::List(items.iter().map(convert).collect()),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.as_str().into(), convert(value)));
            Value::Map(std::sync::Arc::new(fields.collect()))
        }
    }
}

/// `exists . "images" 0`: whether those keys and indexes lead to a value.
fn exists(arguments: &[Value]) -> Result<Value> {
    let found = arguments.split_first().and_then(|(start, keys)| {
        keys.iter().try_fold(start, |value, key| match (value, key) {
            (Value::Map(fields), Value::String(name)) => fields.get(name),
            (Value::List(items), Value::Int(index)) => items.get(usize::try_from(*index).ok()?),
            _ => None,
        })
    });
    Ok(Value::Bool(found.is_some_and(|value| !matches!(value, Value::Nil))))
}

fn base64_decode(arguments: &[Value]) -> Result<Value> {
    let decoded = if let [Value::String(text)] = arguments { STANDARD.decode(text.as_bytes()).ok() } else { None };
    let bytes = decoded.ok_or_else(|| TemplateError::Exec("base64decode takes one string in base64".to_owned()))?;
    Ok(Value::String(String::from_utf8_lossy(&bytes).as_ref().into()))
}
