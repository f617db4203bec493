//! The samples, and the table of their medians.

use std::fmt;

use crate::parts::Tool;

/// Rows keep the order in which they were first measured.
#[derive(Default)]
pub struct Results(Vec<Row>);

struct Row {
    name: String,
    kubeadm: Vec<f64>,
    kubewright: Vec<f64>,
}

impl Results {
    /// `name` ends in the unit.
    pub fn add(&mut self, name: &str, tool: Tool, value: f64) {
        eprintln!("{tool}: {name}: {value:.2}");
        if self.0.iter().all(|row| row.name != name) {
            self.0.push(Row { name: name.to_owned(), kubeadm: Vec::new(), kubewright: Vec::new() });
        }
        let row = self.0.iter_mut().find(|row| row.name == name).unwrap();
        let samples = if tool == Tool::Kubeadm { &mut row.kubeadm } else { &mut row.kubewright };
        samples.push(value);
        samples.sort_by(f64::total_cmp);
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Median (range) | Runs | kubeadm | kubewright | Ratio |\n| --- | --- | --- | --- | --- |")?;
        for Row { name, kubeadm, kubewright } in &self.0 {
            let ratio = median(kubewright).zip(median(kubeadm)).map(|(ours, theirs)| format!("{:.2}", ours / theirs));
            let (theirs, ours) = (summary(kubeadm), summary(kubewright));
            writeln!(f, "| {name} | {} | {theirs} | {ours} | {} |", kubewright.len(), ratio.unwrap_or_default())?;
        }
        Ok(())
    }
}

fn summary(sorted: &[f64]) -> String {
    let Some(median) = median(sorted) else { return String::new() };
    let digits = if median < 10.0 { 2 } else { 1 };
    match sorted {
        [least, .., most] => format!("{median:.digits$} ({least:.digits$} to {most:.digits$})"),
        _ => format!("{median:.digits$}"),
    }
}

fn median(sorted: &[f64]) -> Option<f64> {
    let upper = sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}
