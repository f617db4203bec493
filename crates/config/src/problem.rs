//! What is wrong with a configuration, and where.

use std::fmt;

/// No list grows past this, so that a huge file of mistakes is refused as fast as a small one.
pub(crate) const MAX_LISTED: usize = 100;

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A file, shown as `cluster.yaml:14`.
    File {
        /// The name that was given to [`Documents::parse`](crate::Documents::parse).
        name: String,
        /// Counted from 1. `None` means the whole file.
        line: Option<usize>,
    },
    /// A command-line flag, with its dashes.
    Flag(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { name, line: Some(line) } => write!(f, "{name}:{line}"),
            Self::File { name, line: None } | Self::Flag(name) => f.write_str(name),
        }
    }
}

/// One mistake, shown as `cluster.yaml:14: networking.podSubnet: what is wrong`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The field's place, or that of the nearest written field around it. `None` if neither file nor flag is at fault.
    pub origin: Option<Origin>,
    /// The field as it was written. Empty if the fault is in no one field.
    pub field: String,
    /// What is wrong, and what to do.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}: ")?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

/// Something to tell the user, which does not stop a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// What and where.
    pub problem: Problem,
    /// Part of the file is ignored, so `config validate` and `config migrate` refuse it. Otherwise it is only advice.
    pub strict: bool,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.problem, if self.strict { " (ignored)" } else { "" })
    }
}

/// Every mistake that was found, in the order of the file. One is shown as a line, several as an indented list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// The mistakes: at least one in an error, and at most 100.
    pub fn iter(&self) -> std::slice::Iter<'_, Problem> {
        self.0.iter()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_LISTED
    }

    pub(crate) fn add(&mut self, problem: Problem) {
        let line = |problem: &Problem| match problem.origin {
            Some(Origin::File { line, .. }) => line,
            _ => None,
        };
        if !self.is_full() && !self.0.contains(&problem) {
            self.0.insert(self.0.partition_point(|other| line(other) <= line(&problem)), problem);
        }
    }

    /// The value of `result`, or none with its problems added to these.
    pub(crate) fn keep<T>(&mut self, result: Result<T, Problems>) -> Option<T> {
        result.map_err(|problems| problems.0.into_iter().for_each(|problem| self.add(problem))).ok()
    }

    pub(crate) fn check(self) -> Result<(), Problems> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.0.as_slice() {
            return only.fmt(f);
        }
        write!(f, "the configuration has {}{} problems:", if self.is_full() { "at least " } else { "" }, self.0.len())?;
        self.iter().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl std::error::Error for Problems {}
