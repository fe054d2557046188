//! The limits on a job's size, which are checked before anything is allocated.

#[doc(hidden)]
pub mod machine;

use crate::job::Job;
use crate::{Error, Result};
use machine::Shared;
use std::time::Duration;

/// The most queue pairs to one peer.
pub const MAX_QPS: u32 = 4096;
/// The most queue pairs of one rank, to all peers together.
pub const MAX_QPS_PER_RANK: u32 = 1 << 18;
/// The most NICs of one rank.
pub const MAX_NICS: u32 = 64;
/// The most buffers at one time.
pub const MAX_BUFFERS: u32 = 4096;
/// The most bytes in one rank's part of a buffer.
pub const MAX_BUFFER_BYTES: u64 = 1 << 40;
/// The greatest index at which the soft NIC's queues can start.
pub const MAX_START_INDEX: u64 = 1 << 62;
/// The most events that one rank keeps for a trace.
pub const MAX_TRACE_EVENTS: u32 = 1 << 24;
/// The longest timeout.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Refuses, on every rank, what the ranks of a machine cannot all have. Shared memory is only taken
/// when it is touched, so the job would otherwise be killed halfway.
pub(crate) fn check_memory(job: &Job, setting: &'static str, what: &str, bytes: u64) -> Result<()> {
    check_more_memory(job, setting, what, bytes, 0)
}

/// [`check_memory`] for a rank that has `held` bytes of shared memory already. Those may not have
/// been touched yet, so the sum must fit too, were no shared memory in use.
pub(crate) fn check_more_memory(
    job: &Job,
    setting: &'static str,
    what: &str,
    bytes: u64,
    held: u64,
) -> Result<()> {
    let sum = |term| if job.on_one_machine() { job.sum(term) } else { job.host_sum(term) };
    let needs = [(sum(bytes)?, Shared::Used), (sum(bytes + held)?, Shared::Free)];
    let lacks = |(needed, shared)| Some((needed, machine::room(shared).filter(|&it| needed > it)?));
    let lacking = needs.into_iter().find_map(lacks);
    if job.sum(lacking.is_some().into())? == 0 {
        return Ok(());
    }
    let problem =
        lacking.map_or(format!("another machine cannot hold its {what}"), |(needed, free)| {
            format!(
                "this machine's {what} need {} MiB, and it can give {} MiB",
                needed >> 20,
                free >> 20
            )
        });
    Err(Error::setting(setting, problem))
}
