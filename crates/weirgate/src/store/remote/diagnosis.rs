//! The report on whether a deployment is fit for limits.

use std::fmt::{self, Display};
use std::time::Duration;

use tokio::sync::oneshot;

use super::thread::spawn_thread;
use crate::{Error, Pending};

/// The report of a store builder's `diagnose`. `Display` formats it for people,
/// without passwords.
///
/// ```no_run
/// let diagnosis = weirgate::RedisStore::builder().diagnose("redis://127.0.0.1")?.wait();
/// println!("{diagnosis}");
/// if !diagnosis.limits_hold() {
///     std::process::exit(1);
/// }
/// # Ok::<(), weirgate::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Diagnosis(pub(crate) Vec<Section>);

impl Diagnosis {
    /// Whether the report has no problems. Warnings do not count.
    pub fn limits_hold(&self) -> bool {
        self.0.iter().all(|section| !section.has_problem())
    }

    /// Turns the warnings that the server may lose data into problems. Use this if there are
    /// bans, overrides or [long-term](crate::Quota::is_long_term) quotas to lose.
    ///
    /// ```no_run
    /// let diagnosis = weirgate::RedisStore::builder().diagnose("redis://127.0.0.1")?.wait();
    /// assert!(diagnosis.require_durability().limits_hold(), "a restart would reset monthly quotas");
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    #[must_use]
    pub fn require_durability(mut self) -> Self {
        self.0.iter_mut().for_each(Section::require_durability);
        self
    }

    /// Runs `work` on a thread of its own.
    pub(crate) fn start(
        thread_name: &str,
        work: impl AsyncFnOnce() -> Self + Send + 'static,
    ) -> Result<Pending<Self>, Error> {
        let (sender, diagnosis) = oneshot::channel();
        spawn_thread(thread_name, async move || _ = sender.send(work().await))?;
        Ok(Pending::later(diagnosis).map(|diagnosis| {
            diagnosis.unwrap_or_else(|_| {
                let mut section = Section::new("store");
                section.add(Severity::Problem, "the diagnosis was interrupted", None);
                Self(vec![section])
            })
        }))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&sections.join("\n"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    /// Limits hold for now.
    Warning,
    /// Limits hold, but the server may lose what it stores.
    Volatile,
    /// Limits would not hold.
    Problem,
}

/// The findings about the whole store, or about one server.
#[derive(Clone, Debug)]
pub(crate) struct Section {
    title: String,
    notes: Vec<(&'static str, String)>,
    findings: Vec<Finding>,
    /// Commands to copy, which follow the findings.
    pub script: Option<String>,
}

#[derive(Clone, Debug)]
struct Finding {
    severity: Severity,
    cause: String,
    fix: Option<String>,
}

impl Section {
    pub fn new(title: impl Display) -> Self {
        Self { title: title.to_string(), notes: Vec::new(), findings: Vec::new(), script: None }
    }

    pub fn note(&mut self, label: &'static str, text: impl Display) {
        self.notes.push((label, text.to_string()));
    }

    pub fn add(&mut self, severity: Severity, cause: impl Display, fix: Option<&str>) {
        self.findings.push(Finding {
            severity,
            cause: cause.to_string(),
            fix: fix.map(Into::into),
        });
    }

    pub fn advise(&mut self, severity: Severity, cause: impl Display, fix: impl Display) {
        self.add(severity, cause, Some(&fix.to_string()));
    }

    pub fn round_trip(&mut self, time: Duration, timeout: Duration) {
        let millis = time.as_secs_f64() * 1e3;
        self.note("round trip", format_args!("{millis:.1} ms, against a deadline of {timeout:?}"));
        let fix = format!(
            "set --store-timeout to {:.0}ms or more, or use a nearer server",
            (2.0 * millis).ceil()
        );
        if time >= timeout {
            self.advise(Severity::Problem, "the round trip is longer than the deadline", fix);
        } else if time > timeout / 2 {
            self.advise(
                Severity::Warning,
                "the round trip takes more than half of the deadline",
                fix,
            );
        }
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
    pub fn redact(&mut self, redact: impl Fn(&str) -> String) {
        for finding in &mut self.findings {
            finding.cause = redact(&finding.cause);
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
        for text in self.script.iter().flat_map(|script| [""].into_iter().chain(script.lines())) {
            writeln!(f, "{}", plain(text))?;
        }
        Ok(())
    }
}
