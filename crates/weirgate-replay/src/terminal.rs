//! The report as text.

use std::fmt::Write;

use weirgate_rules::text::{count, number, share, table};

use super::log::Format;
use super::report::{Denial, Exemption, Peaks, Report, RuleReport, TopClient};

/// How many paths to show for one client.
const PATHS: usize = 3;

pub fn text(report: &Report) -> String {
    let mut out = String::new();
    report.formats.iter().for_each(|format| write_format(&mut out, format));
    report.warnings.iter().for_each(|warning| _ = writeln!(out, "warning: {warning}\n"));
    write_totals(&mut out, report);
    report.rules.iter().for_each(|rule| write_rule(&mut out, rule));
    for Denial { name, description, denied } in &report.denials {
        _ = writeln!(out, "\nRule {name} ({description})\n  {} denied", count(*denied, "request"));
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
    out
}

fn write_format(out: &mut String, Format { name, lines, example, .. }: &Format) {
    let lines = count(*lines, "line");
    _ = writeln!(out, "Format: {name} ({lines}). {}:{} was read as:", example.file, example.line);
    example.fields().iter().for_each(|(name, value)| _ = writeln!(out, "  {name:<10}  {value}"));
    out.push('\n');
}

fn write_totals(out: &mut String, report: &Report) {
    let Report { requests, allowed, refused, exempt, clients, from, to, .. } = report;
    let clients = count(*clients, "client");
    _ = writeln!(out, "{} from {clients}, {from} to {to}", count(*requests, "request"));
    let exempt = if *exempt > 0 { format!(" ({} exempt)", number(*exempt)) } else { String::new() };
    _ = writeln!(
        out,
        "{} allowed{exempt}, {} refused ({})",
        number(*allowed),
        number(*refused),
        share(*refused, *requests)
    );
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

fn write_rule(out: &mut String, rule: &RuleReport) {
    _ = writeln!(out, "\nRule {} ({})", rule.name, rule.description);
    _ = writeln!(
        out,
        "  {}, {} {}, {} of {} affected",
        count(rule.requests, "request"),
        number(rule.refused),
        if rule.shadow { "would be refused" } else { "refused" },
        number(rule.clients_affected),
        count(rule.clients, "client"),
    );
    if rule.bans > 0 {
        let stopped = count(rule.banned, "request");
        _ = writeln!(out, "  {}, which stopped {stopped}", count(rule.bans, "ban"));
    }
    if rule.delayed + rule.shed > 0 {
        let [delayed, shed] = [rule.delayed, rule.shed].map(number);
        _ = writeln!(out, "  its capacity would delay {delayed}, and shed {shed}");
    }
    rule.top_clients.iter().for_each(|client| write_client(out, client));
    let unlisted = rule.clients_affected - rule.top_clients.len() as u64;
    if unlisted > 0 {
        _ = writeln!(
            out,
            "\n  --top {} lists the other {}",
            rule.clients_affected,
            number(unlisted)
        );
    }
    if rule.refused > 0 {
        let paths = rule.top_paths.iter().map(|top| [top.path.clone(), number(top.refused)]);
        _ = write!(out, "\n{}", table(["most refused paths", "refused"], 1, paths));
    }
    rule.peaks.iter().for_each(|peaks| write_peaks(out, peaks, rule));
}

fn write_client(out: &mut String, client: &TopClient) {
    let [refused, requests] = [client.refused, client.requests].map(number);
    _ = writeln!(out, "\n  {}: {refused} of {requests} refused, {}", client.client, client.when());
    let mut paths: Vec<String> = (client.paths.iter().take(PATHS))
        .map(|top| format!("{} ({})", top.path, number(top.refused)))
        .collect();
    let elsewhere = client.refused_elsewhere(PATHS);
    paths.extend((elsewhere > 0).then(|| format!("others ({})", number(elsewhere))));
    _ = writeln!(out, "    {}", paths.join(", "));
    if let Some((agent, others)) = client.user_agents.split_first() {
        _ = writeln!(out, "    {agent}{}", if others.is_empty() { "" } else { ", and others" });
    }
}

fn write_peaks(out: &mut String, peaks: &Peaks, rule: &RuleReport) {
    let Peaks { limit, period, median, p99, highest, candidates, .. } = peaks;
    let [median, p99, highest] = [median, p99, highest].map(|peak| number(*peak));
    _ = writeln!(
        out,
        "\n  Clients' peak use in {period}: median {median}, 99th percentile {p99}, highest {highest}"
    );
    let rows = candidates.iter().map(|candidate| {
        let mark = if candidate.limit == *limit { " (this rule)" } else { "" };
        [
            format!("{}/{period}{mark}", candidate.limit),
            number(candidate.clients),
            share(candidate.clients, rule.clients),
            number(candidate.refused),
            share(candidate.refused, rule.requests),
        ]
    });
    let titles = ["limit", "clients refused", "share", "requests refused", "share"];
    _ = write!(out, "\n{}", table(titles, 1, rows));
}
