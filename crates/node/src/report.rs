//! How work tells the operator what it is doing. The binary decides where that goes.

use std::cell::RefCell;

/// The operator's terminal, or a log.
pub trait Report {
    /// A line of normal output, such as `[certs] Generating "ca" certificate and key`.
    fn say(&self, line: &str);

    /// A line of diagnostics.
    fn warn(&self, line: &str);

    /// Shows that something slow is under way until the returned value is dropped, where there is a terminal to show it.
    fn busy(&self, _what: &str) -> Box<dyn std::any::Any> {
        Box::new(())
    }

    /// Asks a question, and says whether the answer was yes.
    fn confirm(&self, _question: &str) -> bool {
        false
    }
}

/// Drops everything, for work whose result is all that matters.
pub struct Silent;

impl Report for Silent {
    fn say(&self, _: &str) {}

    fn warn(&self, _: &str) {}
}

/// Explains a wait that goes on, saying each reason once.
pub struct Delays<'a> {
    report: &'a dyn Report,
    said: RefCell<Vec<String>>,
}

impl<'a> Delays<'a> {
    /// Starts with nothing said.
    pub fn new(report: &'a dyn Report) -> Self {
        Self { report, said: RefCell::default() }
    }

    /// Warns of `reason`, unless that has been done.
    pub fn note(&self, reason: String) {
        let mut said = self.said.borrow_mut();
        if !said.contains(&reason) {
            self.report.warn(&reason);
            said.push(reason);
        }
    }
}
