//! Warnings about where a replay may mislead.

use weirgate_rules::cost::Source;
use weirgate_rules::text::count;

use super::blind_spots;
use super::log::{Disorder, ParseStats};
use super::simulation::Simulation;

/// A real site with this many requests has more than one client.
const TOO_MANY_FOR_ONE: u64 = 100;

/// `off_the_charts` is the number of requests whose time is far from the others'.
pub fn of(
    simulation: &Simulation,
    parse_stats: &ParseStats,
    disorder: &Disorder,
    off_the_charts: u64,
) -> Vec<String> {
    let mut warnings = simulation.warnings.clone();
    warnings.extend(of_format(simulation, parse_stats));
    warnings.extend(of_time(disorder, off_the_charts));
    warnings.extend(of_clients(simulation));
    warnings.extend(of_rules(simulation));
    warnings
}

/// `None` for a count of 0.
fn counted(number: u64, noun: &str, rest: &str) -> Option<String> {
    (number > 0).then(|| format!("{} {rest}", count(number, noun)))
}

fn of_format(simulation: &Simulation, parse_stats: &ParseStats) -> impl Iterator<Item = String> {
    let requests = simulation.totals.requests;
    // Every log has some lines that are not requests, and some requests that are garbage.
    let if_many = |number: u64| if number > requests / 10 { number } else { 0 };
    let caveats = parse_stats.caveats.iter().map(|caveat| {
        format!("{} {} (first at {})", count(caveat.lines, "line"), caveat.text, caveat.first)
    });
    let skipped = "had no client or no time in a known format; if they are requests, give --format";
    let pathless = "had no path that could be read, and so matched no rule on a path; if that is not \
        garbage that clients sent, give --format";
    caveats.chain(counted(if_many(parse_stats.skipped), "line", skipped)).chain(counted(
        if_many(simulation.log_quality.without_path),
        "request",
        pathless,
    ))
}

fn of_time(disorder: &Disorder, off_the_charts: u64) -> impl Iterator<Item = String> {
    let late = disorder.first_late.as_ref().map(|first| {
        format!(
            "{} came too far out of order to be sorted, and counted at their position in the log (first at {first})",
            count(disorder.late_lines, "line")
        )
    });
    let restarts = disorder.first_restart.as_ref().map(|first| {
        format!(
            "the log goes back in time {}, and all counts restarted from zero there (first at \
             {first}); if files were joined, name them one by one",
            count(disorder.restarts, "time")
        )
    });
    let outliers = "had a time far from all the others, and are left off the charts";
    [late, restarts, counted(off_the_charts, "request", outliers)].into_iter().flatten()
}

fn of_clients(Simulation { totals, log_quality, .. }: &Simulation) -> impl Iterator<Item = String> {
    let from_proxies = counted(
        log_quality.from_proxies,
        "request",
        "came from trusted proxies, and the log has no address behind them, so many users count as \
         one client; log the forwarded address, or name its header with --client-ip-header",
    );
    let ignored = counted(
        log_quality.forwarded_ignored,
        "request",
        "had a forwarded address, which was ignored; if the sender is your proxy, give --trusted-proxy",
    );
    let ignored = ignored.filter(|_| log_quality.forwarding_tells_clients_apart());
    let is_explained = from_proxies.is_some() || ignored.is_some();
    let only_one = (totals.senders.len() == 1 && totals.requests >= TOO_MANY_FOR_ONE && !is_explained)
        .then(|| {
            "all requests came from one client; if that is a proxy, log the address behind it, and if \
             it is another field, give --format"
                .to_owned()
        });
    [from_proxies, ignored, only_one].into_iter().flatten()
}

fn of_rules(simulation: &Simulation) -> impl Iterator<Item = String> {
    let Simulation { rules, log_quality, left_out, .. } = simulation;
    let limits = || rules.limiting.iter().map(|rule| &rule.limit);
    let needs_status = limits().any(|limit| !limit.count_on.is_empty());
    let needs_bytes = limits().any(|limit| limit.cost_source == Some(Source::Bytes));
    let mut conditions = rules
        .without_limit()
        .map(|rule| &rule.conditions)
        .chain(rules.limiting.iter().map(|rule| &rule.conditions));
    let needs_method = conditions.any(|conditions| !conditions.methods.0.is_empty());
    let no_method = "had no method in the log, and so matched no rule with methods";
    let no_status = "had no status in the log, so count_on counted them";
    let no_size = "had no size in the log, so the reserved cost was used for their bytes";
    let evicted = "at max_keys may have let more through; raise it";

    let left_out = left_out.iter().cloned();
    let lacking = rules.needs().flat_map(move |(rule, headers)| {
        headers.into_iter().filter(|header| log_quality.unseen.contains(*header)).map(move |header| {
            format!(
                "the rule {rule} needs the {header} header, which the log lacks; a key falls back on \
                 the address, and a condition never matches"
            )
        })
    });
    left_out
        .chain(blind_spots::of(rules))
        .chain(counted(simulation.evictions(), "forced eviction", evicted))
        .chain(counted(log_quality.without_method, "request", no_method).filter(|_| needs_method))
        .chain(counted(log_quality.without_status, "request", no_status).filter(|_| needs_status))
        .chain(counted(log_quality.without_bytes, "request", no_size).filter(|_| needs_bytes))
        .chain(lacking)
        .chain(blind_spots::of_queries(rules).filter(|_| !log_quality.has_queries))
}
