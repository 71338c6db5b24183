//! Giving the callers of a decoded call their results.

use super::call::Call;
use super::connection::Connection;
use super::node::Node;
use super::stopwatch::Now;

/// Completes a call that the server has applied.
pub(super) fn applied<C: Connection>(call: Call, node: &mut Node<C>, now: Now) {
    let mut has_written = false;
    for mut job in call.jobs {
        let needs_write = job.needs_write();
        has_written |= needs_write && !job.needs_no_room();
        if needs_write && job.is_abandoned() {
            // The caller was refused, and a refusal must cost nothing.
            job.reverse();
            node.enqueue(job, now);
        } else {
            job.respond_with_states();
        }
    }
    node.record_success(has_written);
}

/// Completes a call that a full server has decided but not written.
pub(super) fn full<C: Connection>(call: Call, cause: &str, node: &mut Node<C>, now: Now) {
    let error = node.record_failure(cause);
    let is_shared = call.jobs.len() > 1;
    for mut job in call.jobs {
        if !job.needs_write() {
            // A refusal stands, so a full server keeps refusing the keys that are out of quota.
            job.respond_with_states();
        } else if is_shared && job.needs_no_room() && job.has_caller() {
            // In a call of its own, this job works on a full server.
            job.retry.count += 1;
            job.retry.alone = true;
            node.enqueue(job, now);
        } else {
            job.respond(Err(error.clone()));
        }
    }
}
