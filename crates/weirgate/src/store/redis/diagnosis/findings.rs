//! The lines of a report.

use std::fmt::{self, Display};

use crate::store::redis::error;
use crate::store::redis::url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    /// Limits hold for now.
    Warning,
    /// Limits hold, but the server may lose what it stores.
    Volatile,
    /// Limits would not hold.
    Problem,
}

/// The findings about the whole store, or about one server.
#[derive(Clone, Debug)]
pub(super) struct Section {
    title: String,
    notes: Vec<(&'static str, String)>,
    findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
struct Finding {
    severity: Severity,
    cause: String,
    fix: Option<String>,
}

impl Section {
    pub fn new(title: impl Display) -> Self {
        Self { title: title.to_string(), notes: Vec::new(), findings: Vec::new() }
    }

    pub fn note(&mut self, label: &'static str, text: impl Display) {
        self.notes.push((label, text.to_string()));
    }

    /// Adds an error, with its likely fix.
    pub fn error(&mut self, severity: Severity, cause: impl Display) {
        let cause = cause.to_string();
        let fix = error::likely_fix(&cause).map(str::to_owned);
        self.findings.push(Finding { severity, cause, fix });
    }

    pub fn advise(&mut self, severity: Severity, cause: impl Display, fix: impl Display) {
        self.findings.push(Finding {
            severity,
            cause: cause.to_string(),
            fix: Some(fix.to_string()),
        });
    }

    pub fn require_durability(&mut self) {
        for finding in self.findings.iter_mut().filter(|one| one.severity == Severity::Volatile) {
            finding.severity = Severity::Problem;
        }
    }

    pub fn has_problem(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Problem)
    }

    /// Removes passwords from the errors, where a server may have echoed them.
    pub fn redact(&mut self, url: &Url) {
        for finding in &mut self.findings {
            finding.cause = url.redact(&finding.cause);
        }
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Much of the text comes from a server and goes to a terminal, so strip control characters.
        let plain = |text: &str| text.replace(char::is_control, " ");
        writeln!(f, "{}", plain(&self.title))?;
        let mut line = |label: &str, text: &str| writeln!(f, "  {label:<12}{}", plain(text));
        for (label, text) in &self.notes {
            line(label, text)?;
        }
        for Finding { severity, cause, fix } in &self.findings {
            line(if *severity == Severity::Problem { "PROBLEM" } else { "warning" }, cause)?;
            if let Some(fix) = fix {
                line("  to fix", fix)?;
            }
        }
        Ok(())
    }
}
