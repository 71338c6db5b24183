//! Calls on counters of our own, which show what a server will do with a check.

use redis::{Cmd, Value};

use super::call::Call;
use super::job::{Job, Target};
use super::setup::Setup;
use super::{command, script};
use crate::algorithm::Operation;
use crate::store::{Entry, NamedQuota};
use crate::{Algorithm, Key, Quota};

pub(super) const NAME: &str = "probe";

const QUOTA: Quota =
    Quota { limit: 1, burst: 1, period: 60_000_000, algorithm: Algorithm::SlidingWindow };

/// A job on a counter for each of `names`, which allows one check a minute.
pub(super) fn job(setup: &Setup, tag: &str, names: &[&str], operation: Operation) -> Box<Job> {
    let target = |name: &&str| Target {
        entry: Entry::new(NamedQuota::new((*name).into(), QUOTA), Key::from(tag), operation),
        name: format!("{}{{{tag}}}:{name}", setup.prefix),
        stamp: None,
    };
    Job::new(names.iter().map(target).collect(), 0, None).0
}

/// With the script's text, so that the server has it afterwards.
pub(super) fn loading(mut job: Box<Job>) -> Cmd {
    job.retries.send_script = true;
    command::write(&mut Call::of([job]), None, false)
}

/// Gives 1 if the server can run the script's short path. It names a key, as proxies need.
pub(super) fn has_struct(job: &Job) -> Cmd {
    redis::cmd("EVAL").arg(script::HAS_STRUCT).arg(1).arg(&job.targets[0].name).take()
}

/// A proxy that routes by key has no server to send this to. It says so, or hangs up.
pub(super) fn without_keys() -> Cmd {
    redis::cmd("EVAL").arg("return 1").arg(0).take()
}

pub(super) fn is_routed_by_key<E>(reply_without_keys: &Result<Value, E>) -> bool {
    matches!(reply_without_keys, Err(_) | Ok(Value::ServerError(_)))
}
