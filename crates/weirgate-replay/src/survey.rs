//! A replay without a limit, which measures each client's peaks so that one can be proposed.

use std::net::IpAddr;

use weirgate::Quota;
use weirgate_rules::rules::{Action, Match, Request, Rule};

use super::client_name;
use super::details::Details;
use super::log::Record;
use super::tally::{Tally, gauges_of};

/// The periods in which peaks are measured. Their limits mean nothing.
pub const PERIODS: [Quota; 2] = [Quota::per_minute(1), Quota::per_hour(1)];

/// The details of the busiest clients.
pub struct Survey(pub Details);

impl Survey {
    /// Makes the rules refuse nothing, and their tallies measure [`PERIODS`].
    pub fn new(rules: &mut [Rule], tallies: &mut [Tally], listed: usize) -> Self {
        for rule in rules {
            if let Action::Limit(limit) = &mut rule.action {
                limit.quotas = vec![Quota::UNLIMITED];
            }
        }
        tallies.iter_mut().for_each(|tally| tally.gauges = gauges_of(&PERIODS));
        Self(Details::new(listed))
    }

    pub fn add(
        &mut self,
        client: usize,
        found: &Match<'_>,
        request: &Request<'_, Record>,
        tally: &Tally,
    ) {
        self.0.add(
            client,
            request,
            || client_name::of_match(found, request),
            |client| busyness(tally, client),
        );
    }
}

/// A client's peak in an hour, or five times its peak in a minute if that is more. The lowest limits that are proposed
/// are in that ratio.
pub fn busyness(tally: &Tally, client: usize) -> u64 {
    (5 * tally.gauges[0].peak(client)).max(tally.gauges[1].peak(client))
}

/// Whether no client on the internet can have this address.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let is_carriers = v4.octets()[0] == 100 && v4.octets()[1] & 0xc0 == 64;
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_carriers
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
