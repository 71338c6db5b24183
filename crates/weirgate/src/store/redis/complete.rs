//! Answering the jobs of a call, once Redis has replied.

use redis::Value;

use super::call::Call;
use super::config::Config;
use super::error::ErrorKind;
use super::node::Node;
use super::reply::{self, Outcome, UNEXPECTED_REPLY};
use super::stopwatch::Now;

/// Answers the call's jobs, or gives it back with an error.
pub(super) fn answer(
    mut call: Call,
    reply: &Value,
    node: &mut Node,
    config: &Config,
    now: Now,
) -> Result<(), (Call, String)> {
    let read = match Outcome::of(reply) {
        Outcome::Decided(numbers) => decide(&mut call, numbers, node, config, now),
        Outcome::Admitted(value) => reply::numbers_of(&call.jobs[0], value)
            .and_then(|numbers| decide(&mut call, &numbers, node, config, now)),
        // What needed no write stands, so a full server keeps refusing those who are exhausted.
        Outcome::Unrecorded(cause, numbers) if ErrorKind::of(&cause) == ErrorKind::Full => {
            let error = node.failed(&cause);
            let is_shared = call.jobs.len() > 1;
            let read = reply::read(&mut call, numbers, None, |job, result| {
                if !result.needs_write {
                    job.answer(Ok(result.states));
                } else if !(is_shared && job.needs_no_room()) {
                    job.answer(Err(error.clone()));
                }
            });
            // By itself, a job that needs no room works on a full server.
            if read.is_some() {
                for mut job in call.jobs.drain(..).filter(|job| !job.is_answered()) {
                    job.retries.count += 1;
                    job.retries.alone = true;
                    node.accept(job, now);
                }
            }
            read
        }
        Outcome::Unrecorded(cause, _) => {
            // Some of its writes may have been made, so it must not be sent again.
            call.is_across_slots = false;
            return Err((call, cause));
        }
        Outcome::Rejected(error) => return Err((call, error)),
    };
    read.ok_or_else(|| (call, UNEXPECTED_REPLY.into()))
}

fn decide(
    call: &mut Call,
    numbers: &[Value],
    node: &mut Node,
    config: &Config,
    now: Now,
) -> Option<()> {
    let mut has_written = false;
    reply::read(call, numbers, config.deny_cache.as_ref(), |job, result| {
        has_written |= result.needs_write && !job.needs_no_room();
        if job.is_abandoned() && result.needs_write {
            job.reverse(&result.states);
        }
        job.answer(Ok(result.states));
    })?;
    node.decided(has_written);
    for mut job in call.jobs.drain(..) {
        if std::mem::take(&mut job.is_take_back) {
            node.accept(job, now);
        }
    }
    Some(())
}
