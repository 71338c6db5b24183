//! `weirgate check`: validates a rules file, shows which rules a request meets, and tries the set-up.

mod connect;

use std::fmt::Write;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use http::header::HOST;
use http::request::Parts;

pub use self::connect::Problems;
use crate::config::{BadUsage, Config, Flags, RuleFlags, RulesFile, SERVE, Settings};
use crate::rules::{Client, Judgement, Match, Request, Rules, Target};
use crate::text::{count, number, table};

const MOST_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct Options {
    /// The rules file
    #[arg(env = "WEIRGATE_CONFIG")]
    file: PathBuf,
    /// List every rule, and not only the first 100
    #[arg(long, conflicts_with = "request")]
    all: bool,
    /// Reach the store and the upstream, and say what to change if limits would not hold
    #[arg(long)]
    connect: bool,
    /// A request to try, such as 'POST /login' or 'GET http://example.com/?q=1'
    #[arg(long)]
    request: Option<String>,
    /// A header of that request, such as 'X-API-Key: abc'; repeat it for several
    #[arg(long, short = 'H', requires = "request")]
    header: Vec<String>,
    /// The address that the request comes from
    #[arg(long, value_name = "ADDRESS", default_value = "192.0.2.1", requires = "request")]
    from: IpAddr,
    #[command(flatten)]
    settings: Flags<SERVE>,
}

pub fn run(options: &Options) -> Result<String> {
    let file = RulesFile::read(&options.file)?;
    let Config { settings, rules } =
        Config::load(&options.settings, &RuleFlags::default(), Some(&file))?;
    let mut out =
        format!("{} is valid: {}\n\n", file.path.display(), count(rules.len() as u64, "rule"));
    let has_bans = rules.iter().flat_map(|rule| &rule.limit).any(|limit| !limit.bans.is_empty());
    match &options.request {
        Some(line) => {
            let rules = Rules::new(rules, |name, limit| limit.limiter(name));
            explain(&mut out, options, line, &settings, &rules)?;
        }
        None => {
            let shown = if options.all { rules.len() } else { rules.len().min(MOST_SHOWN) };
            let rows = rules.iter().take(shown).map(|rule| {
                let limit = rule.limit.as_ref().map_or("exempt".into(), ToString::to_string);
                [rule.name.clone(), rule.scope(), limit]
            });
            out += &table(["rule", "requests", "limit"], 3, rows);
            if shown < rules.len() {
                writeln!(
                    out,
                    "  and {} more; --all lists them",
                    number((rules.len() - shown) as u64)
                )?;
            }
        }
    }
    if options.connect { connect::run(&settings, has_bans, out) } else { Ok(out) }
}

fn explain(
    out: &mut String,
    options: &Options,
    line: &str,
    settings: &Settings,
    rules: &Rules,
) -> Result<()> {
    let head = head(line, &options.header)?;
    let request = Request {
        head: &head,
        clients: &settings.clients,
        client: Client::behind(options.from, &head, &settings.clients),
        method: head.method.as_str().as_bytes(),
        target: &Target::of(&head.uri),
        host: head
            .uri
            .host()
            .map(str::as_bytes)
            .or(head.headers.get(HOST).map(|host| host.as_bytes())),
    };
    write!(out, "{} {} from {} ", head.method, head.uri.path(), request.client.key)?;
    if let Ok(asked) = rules.usage_paths.asked(&request)
        && !asked.0.is_empty()
    {
        let names: Vec<&str> = asked.0.iter().map(|found| found.rule.limiter.name()).collect();
        return Ok(writeln!(out, "gets its own use of {}", names.join(" and "))?);
    }
    match rules.judge(&request) {
        Err(rejection) => writeln!(out, "gets {}: {rejection}", rejection.status())?,
        Ok(Judgement::Exempt(name)) => writeln!(out, "is exempt, by the rule {name}")?,
        Ok(Judgement::Limited(matches)) if matches.0.is_empty() => writeln!(out, "meets no rule")?,
        Ok(Judgement::Limited(matches)) => {
            let rows = matches.0.iter().map(|Match { rule, key, tier, .. }| {
                let tier = tier
                    .map(|(name, _)| format!(" (tier {})", name.escape_debug()))
                    .unwrap_or_default();
                [rule.limiter.name().into(), rule.limit.show(key) + &tier, rule.limit.to_string()]
            });
            write!(
                out,
                "meets {}\n\n{}",
                count(matches.0.len() as u64, "rule"),
                table(["rule", "key", "limit"], 3, rows)
            )?;
        }
    }
    Ok(())
}

fn head(line: &str, headers: &[String]) -> Result<Parts, BadUsage> {
    let (method, target) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [target] => ("GET", target),
        [method, target] | [method, target, _] => (method, target),
        _ => ("", ""),
    };
    let request =
        http::Request::builder().method(&*method.to_uppercase()).uri(target).body(()).ok();
    let (mut head, ()) = request
        .filter(|request| request.uri().path().starts_with('/'))
        .ok_or_else(|| {
            BadUsage("--request: write a method and a path, as in 'POST /login'".into())
        })?
        .into_parts();
    for header in headers {
        let field = header.split_once(':').and_then(|(name, value)| {
            name.parse::<http::HeaderName>().ok().zip(value.trim().parse().ok())
        });
        let (name, value) = field.ok_or_else(|| {
            BadUsage("--header: write a name and a value, as in 'X-API-Key: abc'".into())
        })?;
        head.headers.append(name, value);
    }
    Ok(head)
}
