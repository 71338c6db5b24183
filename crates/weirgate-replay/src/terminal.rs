//! The report as text.

use std::cmp::Reverse;
use std::fmt::Write;

use weirgate_rules::text::{columns, count, number, share, table};

use super::log::Format;
use super::report::{Denial, Exemption, Peaks, Proposal, Refused, Report, RuleReport};

/// How many paths to show for one client.
const PATHS: usize = 3;

pub fn text(report: &Report) -> String {
    let mut out = String::new();
    report.formats.iter().for_each(|format| write_format(&mut out, format));
    report.warnings.iter().for_each(|warning| _ = writeln!(out, "warning: {warning}\n"));
    write_totals(&mut out, report);
    let has_several = report.summary().len() > 1;
    report.rules.iter().for_each(|rule| write_rule(&mut out, rule, has_several));
    for Denial { name, description, denied, whom } in &report.denials {
        _ = writeln!(out, "\nRule {name} ({description})\n  {} denied", count(*denied, "request"));
        write_refused(&mut out, whom, "denied");
    }
    for Exemption { name, description, exempt } in &report.exemptions {
        _ = writeln!(out, "\nRule {name} ({description})\n  {} exempt", count(*exempt, "request"));
    }
    if report.skipped_lines > 0 {
        let lines = count(report.skipped_lines, "line");
        _ = writeln!(out, "\nSkipped {lines} without a client and a time:");
        for line in &report.skipped_examples {
            _ = writeln!(out, "  {}:{}: {}", line.file, line.line, line.text);
        }
    }
    report.proposal.iter().for_each(|proposal| write_proposal(&mut out, proposal));
    out
}

fn write_format(out: &mut String, Format { name, lines, example, .. }: &Format) {
    let lines = count(*lines, "line");
    _ = writeln!(out, "Format: {name} ({lines}). {}:{} was read as:", example.file, example.line);
    example.fields().iter().for_each(|(name, value)| _ = writeln!(out, "  {name:<10}  {value}"));
    out.push('\n');
}

fn write_totals(out: &mut String, report: &Report) {
    let Report { requests, clients, from, to, .. } = report;
    let clients = count(*clients, "client");
    _ = writeln!(out, "{} from {clients}, {from} to {to}", count(*requests, "request"));
    report.headline().iter().for_each(|line| _ = writeln!(out, "{line}"));
    if report.without_path > 0 {
        _ = writeln!(out, "{} had no path that could be read", number(report.without_path));
    }
    let summary = report.summary();
    if summary.len() > 1 {
        let rows = summary.iter().map(|rule| {
            let clients = rule.clients.map(number).unwrap_or_default();
            [
                rule.name.into(),
                rule.kind.into(),
                number(rule.requests),
                number(rule.refused),
                clients,
            ]
        });
        let titles = ["rule", "", "requests", "refused", "clients refused"];
        _ = write!(out, "\n{}", table(titles, 2, rows));
    }
}

fn write_rule(out: &mut String, rule: &RuleReport, has_several: bool) {
    _ = writeln!(out, "\nRule {} ({})\n  {}", rule.name, rule.description, rule.outcome());
    if rule.bans > 0 {
        let stopped = count(rule.banned, "request");
        _ = writeln!(out, "  {}, which stopped {stopped}", count(rule.bans, "ban"));
    }
    if rule.delayed + rule.shed > 0 {
        let [delayed, shed] = [rule.delayed, rule.shed].map(number);
        _ = writeln!(out, "  its capacity would delay {delayed}, and shed {shed}");
    }
    write_refused(out, &rule.whom, rule.verb());
    for peaks in &rule.peaks {
        if rule.unjudged.contains(&peaks.quota) {
            _ = writeln!(
                out,
                "\n  Clients' use of {} within this log: {}",
                peaks.quota,
                peaks.figures()
            );
        } else {
            write_peaks(out, peaks, "this rule", [rule.clients, rule.requests], has_several);
        }
    }
}

fn write_refused(out: &mut String, whom: &Refused, verb: &str) {
    for client in &whom.top_clients {
        let [refused, requests] = [client.refused, client.requests].map(number);
        _ = writeln!(
            out,
            "\n  {}: {refused} of {requests} {verb}, {}",
            client.client,
            client.when()
        );
        let paths = client.paths.iter().map(|top| (&*top.path, top.refused));
        write_requests(out, paths, client.refused, &client.user_agents);
    }
    write_unlisted(out, whom.clients_affected, whom.top_clients.len());
    if !whom.top_paths.is_empty() {
        let paths = whom.top_paths.iter().map(|top| [top.path.clone(), number(top.refused)]);
        _ = write!(out, "\n{}", table(["most refused paths", "refused"], 1, paths));
    }
}

fn write_unlisted(out: &mut String, clients: u64, listed: usize) {
    if let Some(unlisted @ 1..) = clients.checked_sub(listed as u64) {
        _ = writeln!(out, "\n  --top {clients} lists the other {}", number(unlisted));
    }
}

/// What a client asked for in `all` of its requests, and with which program.
fn write_requests<'a>(
    out: &mut String,
    paths: impl Iterator<Item = (&'a str, u64)>,
    all: u64,
    user_agents: &[String],
) {
    let mut paths = Vec::from_iter(paths.take(PATHS));
    let elsewhere = all - paths.iter().map(|(_, count)| count).sum::<u64>();
    paths.extend((elsewhere > 0).then_some(("others", elsewhere)));
    let paths = Vec::from_iter(
        paths.into_iter().map(|(path, count)| format!("{path} ({})", number(count))),
    );
    _ = writeln!(out, "    {}", paths.join(", "));
    if let Some((agent, others)) = user_agents.split_first() {
        _ = writeln!(out, "    {agent}{}", if others.is_empty() { "" } else { ", and others" });
    }
}

/// `mark` names the quota's own limit. `clients` and `requests` are those of its rule.
fn write_peaks(
    out: &mut String,
    peaks: &Peaks,
    mark: &str,
    [clients, requests]: [u64; 2],
    has_several: bool,
) {
    _ = writeln!(out, "\n  Clients' peak use in {}: {}", peaks.period, peaks.figures());
    let has_total = peaks.has_totals(has_several);
    let mut titles = vec!["limit", "clients refused", "share", "requests refused", "share"];
    titles.extend(has_total.then_some("by all rules"));
    let mut rows = vec![Vec::from_iter(titles.into_iter().map(String::from))];
    for candidate in &peaks.candidates {
        let mark =
            if candidate.limit == peaks.limit { format!(" ({mark})") } else { String::new() };
        let row = rows.push_mut(vec![
            peaks.text_of(candidate) + &mark,
            number(candidate.clients),
            share(candidate.clients, clients),
            number(candidate.refused),
            share(candidate.refused, requests),
        ]);
        row.extend(candidate.total_refused.filter(|_| has_total).map(number));
    }
    _ = write!(out, "\n{}", columns(&rows, 1));
}

fn write_proposal(out: &mut String, proposal: &Proposal) {
    let mut busiest = Vec::from_iter(&proposal.busiest);
    busiest.sort_by_key(|client| Reverse(client.peak("1m")));
    let rows = busiest.iter().map(|it| {
        let agent = it.user_agents.first().map(|agent| gist(agent)).unwrap_or_default();
        let [minute, hour, all] = [it.peak("1m"), it.peak("1h"), it.requests].map(number);
        [it.client.clone(), agent, minute, hour, all]
    });
    let titles = ["client", "user agent", "peak in 1m", "peak in 1h", "requests"];
    _ = write!(out, "\nThe busiest clients\n\n{}", table(titles, 2, rows));

    let Some(rule) = &proposal.rule else {
        _ = writeln!(out, "\nNo limit is proposed:");
        return proposal.obstacles.iter().for_each(|it| _ = writeln!(out, "  {}", it.detail));
    };
    if let Some(peaks) = &proposal.peaks {
        write_peaks(out, peaks, "proposed", [proposal.clients, proposal.requests], false);
        proposal
            .limit
            .iter()
            .skip(1)
            .for_each(|quota| _ = writeln!(out, "\n  Each row also has {quota}."));
    }
    _ = writeln!(out, "\nProposed limit: {}", proposal.limit.join(" and "));
    proposal
        .reason
        .iter()
        .chain([&proposal.effect()])
        .for_each(|line| _ = writeln!(out, "  {line}."));
    let hit = Vec::from_iter(proposal.busiest.iter().filter(|client| client.refused > 0));
    for client in &hit {
        let [refused, requests] = [client.refused, client.requests].map(number);
        _ = writeln!(
            out,
            "\n  {}: {refused} of {requests} refused, {}",
            client.client,
            client.when()
        );
        let paths = client.paths.iter().map(|top| (&*top.path, top.requests));
        write_requests(out, paths, client.requests, &client.user_agents);
    }
    write_unlisted(out, proposal.clients_affected, hit.len());
    _ = write!(
        out,
        "\nPaste this into a rules file. With shadow = true, it only reports whom it would refuse.\n\n{rule}"
    );
}

/// As much of a user agent as fits a table. A crawler's name follows `compatible;`, and a browser's is near the end.
fn gist(agent: &str) -> String {
    const WIDTH: usize = 32;
    let chars = Vec::from_iter(agent.split_once("compatible; ").map_or(agent, |it| it.1).chars());
    match chars.len().checked_sub(WIDTH) {
        None | Some(0) => chars.into_iter().collect(),
        Some(excess) if chars.starts_with(&['M', 'o', 'z']) => {
            format!("…{}", String::from_iter(&chars[excess + 1..]))
        }
        Some(_) => format!("{}…", String::from_iter(&chars[..WIDTH - 1])),
    }
}
