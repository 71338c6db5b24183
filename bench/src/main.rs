//! Every comparison: us and the peer in turn, in one run. docs/performance.md has the method.

mod checks;
mod envoy;
#[cfg(feature = "growth")]
mod growth;
mod instructions;
mod layer;
mod machine;
mod overload;
mod page;
mod plans;
mod postgres;
mod redis;
mod replay;
mod report;
mod rules;
mod serve;
mod soak;
mod usage;
mod work;
mod wrk;

use clap::Parser;

use crate::report::Report;

type Group = (&'static str, fn(&mut Report));

const GROUPS: &[Group] = &[
    ("checks", checks::compare),
    ("work", work::compare),
    #[cfg(feature = "growth")]
    ("growth", growth::compare),
    ("redis", redis::compare),
    ("postgres", postgres::compare),
    ("layer", layer::compare),
    ("serve", serve::compare),
    ("instructions", instructions::compare),
    ("overload", overload::compare),
    ("plans", plans::compare),
    ("usage", usage::compare),
    ("page", page::compare),
    ("rules", rules::compare),
    ("envoy", envoy::compare),
    ("replay", replay::measure),
];

#[derive(Parser)]
struct Options {
    /// Run only these groups
    #[arg(value_parser = Vec::from_iter(GROUPS.iter().map(|(name, _)| name)))]
    groups: Vec<String>,
    /// Of the groups checks, work, redis, postgres, serve, instructions, overload, plans, usage, page, rules, envoy and replay, run only the comparisons whose name has this text
    #[arg(long, default_value = "")]
    only: String,
    /// Print the comparisons that have a target, as a list of name, ratio and target
    #[arg(long)]
    json: bool,
    /// In place of the comparisons, keep `serve` and `envoy` under load and failures for this many minutes. With the group postgres, keep its tables under load
    #[arg(long, value_name = "MINUTES")]
    soak: Option<u64>,
    /// Run one short round of each comparison, for callgrind
    #[arg(long, hide = true)]
    counted: bool,
    /// Be the server of the layer's comparison
    #[arg(long, hide = true)]
    hello_behind: Option<String>,
    /// Be the language model of the comparisons of rules
    #[arg(long, hide = true)]
    model_at: Option<u16>,
    /// Be the load on Envoy's service: a port, the connections, and the calls in flight on each
    #[arg(long, hide = true, num_args = 3)]
    call_at: Vec<usize>,
}

fn main() {
    let options = Options::parse();
    if let Some(layer) = options.hello_behind {
        return layer::serve(&layer);
    }
    if let Some(port) = options.model_at {
        return rules::serve_model(port);
    }
    if let [port, connections, in_flight] = options.call_at[..] {
        return envoy::load::run(port, connections, in_flight);
    }
    if let Some(minutes) = options.soak {
        return if options.groups == ["postgres"] {
            postgres::soak::run(minutes)
        } else {
            soak::run(minutes)
        };
    }
    let mut report = Report::new(options.only);
    report.is_counted = options.counted;
    for &(name, run) in GROUPS {
        if options.groups.is_empty() || options.groups.iter().any(|group| group == name) {
            run(&mut report);
        }
    }
    println!("{}", if options.json { report.json() } else { report.table() });
}
