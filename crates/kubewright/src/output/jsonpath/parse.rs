//! From a template's text to its parts.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::Value;

use super::{Comparison, Part, Result, Step};

/// The deepest nesting of ranges and brackets.
const MAX_DEPTH: usize = 32;

/// Longer operators come before their prefixes, such as `<=` before `<`.
const OPERATORS: [(&str, &[Ordering]); 6] = [
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

pub fn template(source: &str) -> Result<Vec<Part>> {
    let mut reader = Reader { rest: source };
    reader.parts(0).map_err(|problem| {
        let column = source.chars().count() - reader.rest.chars().count() + 1;
        format!("{problem}, at character {column}")
    })
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    /// Reads up to an `{end}`, or to the end of the text, which kubectl takes for one too.
    fn parts(&mut self, depth: usize) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        loop {
            let text = self.take_while(|c| c != '{');
            parts.extend((!text.is_empty()).then(|| Part::Show(vec![Step::Literal(text.into())])));
            if !self.eat("{") {
                return Ok(parts);
            }
            self.skip_spaces();
            let (is_range, is_end) = match self.word("range") {
                true => (true, false),
                false => (false, self.word("end")),
            };
            let path = self.path(depth, false)?;
            self.expect("}")?;
            match (is_range, is_end) {
                (true, _) => parts.push(Part::Range(path, self.parts(depth + 1)?)),
                (_, true) if depth > 0 => return Ok(parts),
                (_, true) => return Err("this {end} has no {range}".to_owned()),
                _ => parts.push(Part::Show(path)),
            }
        }
    }

    /// Reads steps up to the first character that begins none.
    fn path(&mut self, depth: usize, in_filter: bool) -> Result<Vec<Step>> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        let mut steps = Vec::new();
        loop {
            // `$` too is the current object in kubectl, even inside a range.
            self.take_while(|c| matches!(c, ' ' | '@' | '$'));
            if self.eat("..") {
                if matches!(steps.last(), Some(Step::Descend)) {
                    return Err("one .. follows another".to_owned());
                }
                steps.push(Step::Descend);
                steps.extend(self.rest.starts_with(is_word).then(|| self.field(in_filter)));
            } else if self.eat(".") {
                steps.push(self.field(in_filter));
            } else if self.eat("[?(") {
                steps.push(self.filter(depth + 1)?);
            } else if self.eat("[") {
                steps.push(self.selectors(depth + 1)?);
            } else if let Some(literal) = self.literal()? {
                steps.push(Step::Literal(literal));
            } else {
                return Ok(steps);
            }
        }
    }

    /// A backslash makes the next character part of the name, as in `.kubernetes\.io/name`.
    fn field(&mut self, in_filter: bool) -> Step {
        let mut escaped = false;
        let written = self.take_while(|c| {
            let ends = " \t\r\n.,[]$@{}".contains(c) || in_filter && "!<>=)".contains(c);
            let goes_on = escaped || !ends;
            escaped = !escaped && c == '\\';
            goes_on
        });
        if written == "*" { Step::Children } else { Step::Field(written.replace('\\', "")) }
    }

    fn filter(&mut self, depth: usize) -> Result<Step> {
        let left = self.path(depth, true)?;
        let comparison = match OPERATORS.iter().find(|(operator, _)| self.eat(operator)) {
            Some((_, accepts)) => Some(Comparison { accepts, right: self.path(depth, true)? }),
            None => None,
        };
        self.expect(")]")?;
        Ok(Step::Filter(left, comparison))
    }

    /// What stands in square brackets, with commas between.
    fn selectors(&mut self, depth: usize) -> Result<Step> {
        let mut members = Vec::new();
        loop {
            self.skip_spaces();
            members.push(if self.eat("'") { self.quoted_path(depth)? } else { vec![self.positions()?] });
            self.skip_spaces();
            if !self.eat(",") {
                return self.expect("]").map(|()| Step::Union(members));
            }
        }
    }

    /// kubectl reads `['a.b']` as `.a.b`, not as one name.
    fn quoted_path(&mut self, depth: usize) -> Result<Vec<Step>> {
        let dotted = format!(".{}", self.take_while(|c| c != '\''));
        let mut inner = Reader { rest: &dotted };
        let path = inner.path(depth, false)?;
        if !inner.rest.is_empty() {
            return Err("this name has a character that needs a backslash before it".to_owned());
        }
        self.expect("'").map(|()| path)
    }

    /// `*`, an index, or `start:end:stride` with any of the three left out.
    fn positions(&mut self) -> Result<Step> {
        if self.eat("*") {
            return Ok(Step::Slice { start: None, end: None, stride: 1 });
        }
        let start = self.integer()?;
        if !self.eat(":") {
            return start.map(Step::Index).ok_or_else(|| "expected an index, a slice, * or a 'name'".to_owned());
        }
        let end = self.integer()?;
        let stride = if self.eat(":") { self.integer()? } else { None };
        let stride = usize::try_from(stride.unwrap_or(1)).ok().filter(|stride| *stride > 0);
        Ok(Step::Slice { start, end, stride: stride.ok_or("a slice's step must be more than 0")? })
    }

    fn integer(&mut self) -> Result<Option<i64>> {
        match self.take_while(|c| c == '-' || c.is_ascii_digit()) {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| format!("{digits} is no index")),
        }
    }

    fn literal(&mut self) -> Result<Option<Value>> {
        Ok(match self.rest.chars().next() {
            Some(quote @ ('"' | '\'')) => Some(self.string(quote)?.into()),
            Some('+' | '-' | '0'..='9') => {
                let text = self.take_while(|c| matches!(c, '+' | '-' | '.' | '0'..='9'));
                let number = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from));
                Some(number.map_err(|_| format!("{text} is no number"))?)
            }
            _ if self.word("true") => Some(true.into()),
            _ if self.word("false") => Some(false.into()),
            Some(first) if is_word(first) => {
                let word = self.take_while(is_word);
                return Err(format!("{word} means nothing here; a field is written .{word}"));
            }
            _ => None,
        })
    }

    /// A string with Go's escapes, from its opening quote on.
    fn string(&mut self, quote: char) -> Result<String> {
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        chars.next();
        loop {
            match chars.next() {
                None | Some('\n') => return Err("this string has no end".to_owned()),
                Some('\\') => text.push(escape(&mut chars).ok_or("this string has an unknown escape")?),
                Some(c) if c == quote => break,
                Some(c) => text.push(c),
            }
        }
        self.rest = chars.as_str();
        Ok(text)
    }

    fn word(&mut self, word: &str) -> bool {
        self.rest.strip_prefix(word).is_some_and(|after| !after.starts_with(is_word)) && self.eat(word)
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(format!("expected {text}")) }
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn skip_spaces(&mut self) {
        self.take_while(|c| c == ' ');
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

fn is_word(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

/// The character that the text after a backslash stands for.
fn escape(chars: &mut std::str::Chars) -> Option<char> {
    let (start, digits, radix) = match chars.next()? {
        'a' => return Some('\x07'),
        'b' => return Some('\x08'),
        'f' => return Some('\x0c'),
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'v' => return Some('\x0b'),
        c @ ('\\' | '"' | '\'') => return Some(c),
        'x' => (0, 2, 16),
        'u' => (0, 4, 16),
        'U' => (0, 8, 16),
        c => (c.to_digit(8)?, 2, 8),
    };
    (0..digits).try_fold(start, |code, _| Some(code * radix + chars.next()?.to_digit(radix)?)).and_then(char::from_u32)
}
