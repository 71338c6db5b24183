//! Reading `[notify]`.

use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use http::Uri;
use ring::hmac;
use rustls::ClientConfig;
use weirgate::Quota;

use super::error::ConfigError;
use super::files::Files;
use super::table::Assignment;
use super::url;
use crate::rules::Rule;

const MAX_THRESHOLDS: usize = 16;
const MIN_SECRET_BYTES: usize = 16;

/// Where events go. The URL may hold a secret, so this has no `Debug`.
#[derive(Clone)]
pub struct Notify {
    pub url: Uri,
    pub tls: Arc<ClientConfig>,
    pub key: hmac::Key,
    /// Never empty, and in rising order.
    pub percents: Vec<u32>,
}

struct Percent(u32);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.strip_suffix('%').and_then(|it| it.trim().parse().ok());
        let percent = percent.filter(|percent| (1..=1000).contains(percent));
        percent
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a whole percentage from 1% to 1000%"))
    }
}

pub(super) fn read(
    written: &Assignment,
    rules: &[Rule],
    files: &Files<'_>,
) -> Result<Notify, ConfigError> {
    let mut table = written.single()?.table()?.clone();
    table.allow_only(&["url", "secret_file", "at", "ca_file"], |_| None)?;
    table.forbid_empty()?;
    let mut recording = rules.iter().filter_map(Rule::limit).filter(|limit| limit.records_usage);
    if !recording.any(|limit| limit.all_quotas().any(Quota::is_billable)) {
        return Err(written
            .location
            .error("notify has no effect while no rule records a quota such as 10000/month"));
    }
    let (url, tls) = url::read(&table, "url", "https://billing.example.com/webhooks", files)?;
    table.required::<String>("secret_file")?;
    let secret = files.secret(&table, "secret_file")?.unwrap_or_default();
    let base64 = secret.strip_prefix("whsec_").unwrap_or(&secret).trim_end_matches('=');
    let bytes =
        BASE64_STANDARD_NO_PAD.decode(base64).ok().filter(|it| it.len() >= MIN_SECRET_BYTES);
    let bytes = bytes.ok_or_else(|| {
        let form = "the secret must be whsec_ and at least 16 bytes in base64, from: echo whsec_$(openssl rand -base64 32)";
        table.error("secret_file", form)
    })?;
    let mut percents = Vec::from_iter(table.list("at")?.into_iter().map(|Percent(it)| it));
    percents.sort_unstable();
    percents.dedup();
    match percents.len() {
        0 => percents.extend([80, 100]),
        1..=MAX_THRESHOLDS => {}
        _ => {
            return Err(
                table.error("at", format!("there are more than {MAX_THRESHOLDS} thresholds"))
            );
        }
    }
    Ok(Notify { url, tls, key: hmac::Key::new(hmac::HMAC_SHA256, &bytes), percents })
}
