//! Envoy's calls that no limit applies to. Their requests pass, so only these metrics and logs reveal them.

use prometheus_client::metrics::counter::Counter;
use weirgate_rules::descriptors::message::Descriptor;
use weirgate_rules::log_throttle::LogThrottle;
use weirgate_rules::text::printable;

/// In the order of [`Unmatched`].
pub(super) const CAUSES: [&str; 3] = ["domain", "descriptors", "key"];

/// The part of a call that matches nothing in the files.
#[derive(Clone, Copy)]
pub enum Unmatched {
    Domain,
    /// Every descriptor of the call.
    Descriptors,
    /// The key of one descriptor, while another descriptor matches.
    Key,
}

pub struct UnlimitedCalls {
    pub counts: [Counter; CAUSES.len()],
    logs: [LogThrottle; CAUSES.len()],
    invalid_log: LogThrottle,
}

impl UnlimitedCalls {
    pub fn new() -> Self {
        Self {
            counts: Default::default(),
            logs: CAUSES.map(|_| LogThrottle::once_a_minute()),
            invalid_log: LogThrottle::per_second(1),
        }
    }

    pub fn unmatched(&self, cause: Unmatched, domain: &str, descriptor: Option<&Descriptor>) {
        self.counts[cause as usize].inc();
        let Some(unlogged) = self.logs[cause as usize].admit() else { return };
        let domain = printable(domain.as_bytes());
        // Values may be secrets.
        let entries = descriptor.into_iter().flat_map(|descriptor| &descriptor.entries);
        let keys = printable(&entries.map(|entry| &entry.key[..]).collect::<Vec<_>>().join(&b','));
        let message = match cause {
            Unmatched::Domain => {
                return tracing::warn!(
                    domain,
                    unlogged,
                    "no file has this domain, so its requests pass"
                );
            }
            Unmatched::Descriptors => {
                "no descriptor of a call matches a limit, so its request passes"
            }
            Unmatched::Key => "no file has these keys, so their descriptor limits nothing",
        };
        tracing::info!(domain, keys, unlogged, "{message}");
    }

    pub fn invalid_call(&self, why: &str) {
        if let Some(unlogged) = self.invalid_log.admit() {
            // An error on JSON may quote a value.
            let cause = printable(why.split('"').next().unwrap_or(why).as_bytes());
            tracing::warn!(
                cause,
                unlogged,
                "a call got an error, on which Envoy lets a request pass by default"
            );
        }
    }
}
