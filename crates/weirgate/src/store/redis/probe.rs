//! Calls on throwaway counters, which show how a server will treat a check.

use redis::{Cmd, Value};

use super::command::{self, Encoding};
use super::config::Config;
use super::resp::{RespStream, error_text};
use super::{reply, script};
use crate::algorithm::Operation;
use crate::store::remote::{BoxError, Job, Target};
use crate::store::{Entry, NamedQuota};
use crate::{Key, Quota};

pub(super) const NAME: &str = "probe";

const QUOTA: Quota = Quota::per_minute(1);

/// A job with one counter for each of `names`. Each counter allows one check a minute.
pub(super) fn job(config: &Config, tag: &str, names: &[&str], operation: Operation) -> Box<Job> {
    let target = |name: &&str| Target {
        entry: Entry::new(NamedQuota::new((*name).into(), QUOTA), Key::from(tag), operation),
        name: format!("{}{{{tag}}}:{name}", config.prefix),
        stamp: None,
    };
    Job::new(names.iter().map(target).collect())
}

/// A call with the script's text, so that the server caches the script.
pub(super) fn load_script(job: Box<Job>) -> Cmd {
    command::encode(&[job], Encoding { with_script: true, ..Encoding::default() }).0
}

/// Whether the server can run the script's fast path. Send this before the script: a server that
/// wants a password hangs up on a command that long, without saying why.
pub(super) async fn has_struct(stream: &mut RespStream, job: &Job) -> Result<bool, BoxError> {
    let command =
        redis::cmd("EVAL").arg(script::HAS_STRUCT).arg(1).arg(&job.targets[0].name).take();
    match stream.request(&command).await? {
        Value::ServerError(error) if error.code() == "NOAUTH" => Err(error_text(&error).into()),
        reply => Ok(reply::integer(&reply) == Some(1)),
    }
}

/// A script call without keys. A proxy that routes by key has no server for it, so it replies with
/// an error or hangs up.
pub(super) fn without_keys() -> Cmd {
    redis::cmd("EVAL").arg("return 1").arg(0).take()
}

pub(super) fn is_routed_by_key<E>(reply_without_keys: &Result<Value, E>) -> bool {
    matches!(reply_without_keys, Err(_) | Ok(Value::ServerError(_)))
}
