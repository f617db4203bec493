//! The phase tree: one structure behind running, `--skip-phases`, the `phase` subcommands and help.

use std::time::Instant;

use futures::future::LocalBoxFuture;
use node::{Failure, Result};

type Step<C> = Box<dyn for<'a> Fn(&'a mut C) -> LocalBoxFuture<'a, Result>>;

/// One step of a workflow whose state is `C`, or a group of them.
pub struct Phase<C> {
    /// The name on the command line.
    pub name: &'static str,
    /// The name that another kubeadm version has for it.
    pub alias: Option<&'static str>,
    /// One line of help.
    pub about: String,
    /// The flags of its subcommand, beyond those that every phase takes.
    pub flags: Vec<&'static str>,
    /// Whether help leaves it out.
    pub hidden: bool,
    /// The phases inside it, which run after its own step.
    pub children: Vec<Phase<C>>,
    condition: fn(&C) -> bool,
    step: Option<Step<C>>,
}

/// Which phases of a tree run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// All, except those named and what is inside them. A name is `group` or `group/phase`.
    AllBut(Vec<String>),
    /// The one named, with what is inside it.
    Only(String),
}

/// How long a phase took.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Timing {
    name: String,
    seconds: f64,
}

/// The phases that a [`Selection`] picks from a tree, in order.
pub struct Schedule<'a, C>(Vec<Scheduled<'a, C>>);

struct Scheduled<'a, C> {
    path: String,
    group: Option<&'a Phase<C>>,
    phase: &'a Phase<C>,
}

impl<C> Phase<C> {
    pub(crate) fn new(name: &'static str, about: impl Into<String>) -> Self {
        let (about, flags, children) = (about.into(), Vec::new(), Vec::new());
        Self { name, alias: None, about, flags, hidden: false, children, condition: |_| true, step: None }
    }

    pub(crate) fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub(crate) fn flags(mut self, flags: &[&'static str]) -> Self {
        self.flags.extend(flags);
        self
    }

    pub(crate) fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    pub(crate) fn when(self, condition: fn(&C) -> bool) -> Self {
        Self { condition, ..self }
    }

    pub(crate) fn run(self, step: impl AsyncFn(&mut C) -> Result + Copy + 'static) -> Self {
        Self { step: Some(Box::new(move |state| Box::pin(async move { step(state).await }))), ..self }
    }

    pub(crate) fn with(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.alias.is_some_and(|alias| alias.eq_ignore_ascii_case(name))
    }
}

impl<'a, C> Schedule<'a, C> {
    /// Picks from `tree`. A name that is not in it is an error.
    pub fn new(tree: &'a [Phase<C>], selection: &Selection) -> Result<Self> {
        let mut all = Vec::new();
        for group in tree {
            all.push(Scheduled { path: group.name.to_owned(), group: None, phase: group });
            let child = |phase: &'a Phase<C>| Scheduled {
                path: format!("{}/{}", group.name, phase.name),
                group: Some(group),
                phase,
            };
            all.extend(group.children.iter().map(child));
        }
        let (names, keep) = match selection {
            Selection::AllBut(names) => (names.as_slice(), false),
            Selection::Only(name) => (std::slice::from_ref(name), true),
        };
        if let Some(unknown) = names.iter().find(|name| !all.iter().any(|entry| entry.is_under(name))) {
            let known: Vec<_> = all.iter().filter(|entry| !entry.phase.hidden).map(|entry| &*entry.path).collect();
            let failure = Failure::new(format!("invalid phase name: {unknown}"));
            return Err(failure.line(format!("the phases are {}", known.join(", "))));
        }
        all.retain(|entry| names.iter().any(|name| entry.is_under(name)) == keep);
        Ok(Self(all))
    }

    /// Takes out the phases whose paths `pick` accepts, and returns them.
    pub fn take(&mut self, pick: impl Fn(&str) -> bool) -> Self {
        Self(self.0.extract_if(.., |entry| pick(&entry.path)).collect())
    }

    /// The paths of the phases.
    pub fn paths(&self) -> Vec<String> {
        self.0.iter().map(|entry| entry.path.clone()).collect()
    }

    /// Runs each phase whose condition holds when its turn comes, and stops at the first failure.
    pub async fn run(&self, state: &mut C) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        for Scheduled { path, group, phase } in &self.0 {
            let applies = (phase.condition)(state) && group.is_none_or(|group| (group.condition)(state));
            let Some(step) = phase.step.as_ref().filter(|_| applies) else { continue };
            tracing::info!("phase {path}");
            let start = Instant::now();
            step(state).await?;
            timings.push(Timing { name: path.clone(), seconds: start.elapsed().as_secs_f64() });
        }
        Ok(timings)
    }
}

impl<C> Scheduled<'_, C> {
    fn is_under(&self, name: &str) -> bool {
        let top = self.group.unwrap_or(self.phase);
        match name.split_once('/') {
            None => top.is_called(name),
            Some((group, "all")) => top.is_called(group) && !top.children.is_empty(),
            Some((group, child)) => self.group.is_some() && top.is_called(group) && self.phase.is_called(child),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree() -> Vec<Phase<String>> {
        let phase = |name: &'static str| {
            Phase::new(name, "").run(async move |log: &mut String| {
                log.push_str(name);
                if name == "x" { Err(Failure::new("x failed")) } else { Ok(()) }
            })
        };
        vec![
            phase("a").alias("old"),
            phase("b").with([phase("c"), phase("d")]),
            phase("e").when(|log| !log.contains('a')).with([phase("f")]),
            phase("x").when(|log| log == "a"),
            phase("z"),
        ]
    }

    async fn run(selection: Selection) -> (String, Result) {
        let (tree, mut log) = (tree(), String::new());
        let result = async { Schedule::new(&tree, &selection)?.run(&mut log).await.map(drop) }.await;
        (log, result)
    }

    #[tokio::test]
    async fn selections() {
        let skip = |name: &str| Selection::AllBut(vec![name.to_owned()]);
        let only = |name: &str| Selection::Only(name.to_owned());
        for (selection, ran) in [
            (Selection::AllBut(vec![]), "abcdz"),
            (skip("b/c"), "abdz"),
            (skip("OLD"), "bcdefz"),
            (only("b/all"), "bcd"),
            (only("b/d"), "d"),
        ] {
            assert_eq!(run(selection).await, (ran.to_owned(), Ok(())));
        }
        assert_eq!(run(skip("b")).await, ("ax".to_owned(), Err(Failure::new("x failed"))));
        for unknown in ["c", "a/all", "b/c/d", ""] {
            let (log, result) = run(skip(unknown)).await;
            assert!(log.is_empty() && result.unwrap_err().to_string().starts_with("invalid phase name"), "{unknown}");
        }
    }
}
