//! The report as text.

use std::fmt::Write;

use super::report::{Denial, Peaks, Report, RuleReport};
use crate::text::{count, number, share, table};

pub fn text(report: &Report) -> String {
    let Report { requests, allowed, refused, exempt, clients, from, to, .. } = report;
    let mut out = format!(
        "{} from {}, {from} to {to}\n",
        count(*requests, "request"),
        count(*clients, "client")
    );
    let exempt = if *exempt > 0 { format!(" ({} exempt)", number(*exempt)) } else { String::new() };
    _ = writeln!(
        out,
        "{} allowed{exempt}, {} refused ({})",
        number(*allowed),
        number(*refused),
        share(*refused, *requests)
    );
    report.rules.iter().for_each(|rule| write_rule(&mut out, rule));
    for Denial { name, description, denied } in &report.denials {
        _ = writeln!(out, "\nRule {name} ({description})\n  {} denied", count(*denied, "request"));
    }
    if report.skipped_lines > 0 {
        _ = writeln!(
            out,
            "\nSkipped {} without a client and a time:",
            count(report.skipped_lines, "line")
        );
        report
            .skipped_examples
            .iter()
            .for_each(|line| _ = writeln!(out, "  {}:{}: {}", line.file, line.line, line.text));
    }
    report.warnings.iter().for_each(|warning| _ = writeln!(out, "\nwarning: {warning}"));
    out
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
        _ = writeln!(
            out,
            "  {}, which stopped {}",
            count(rule.bans, "ban"),
            count(rule.banned, "request")
        );
    }
    if rule.refused > 0 {
        let clients = rule
            .top_clients
            .iter()
            .map(|top| [top.client.clone(), number(top.refused), number(top.requests)]);
        let paths = rule.top_paths.iter().map(|top| [top.path.clone(), number(top.refused)]);
        _ = write!(out, "\n{}", table(["most refused clients", "refused", "requests"], 1, clients));
        _ = write!(out, "\n{}", table(["most refused paths", "refused"], 1, paths));
    }
    for Peaks { limit, period, median, p99, highest, candidates, .. } in &rule.peaks {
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
            ]
        });
        _ = write!(out, "\n{}", table(["limit", "clients touched", "share"], 1, rows));
    }
}
