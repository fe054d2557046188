//! Flushing a NIC's writes, on an NVIDIA GPU that may see them out of order until then.
//!
//! That is every one before Hopper. A read of the GPU's memory by the NIC flushes them. As with
//! NVSHMEM's proxy, the kernel asks a thread of the host to post that read.
#![allow(unsafe_code)]

use super::access::QpState;
use super::{Qp, Sharing, poll};
use crate::arch::{self, SystemWord};
use crate::deadline::{Deadline, PollResult};
use crate::error::Cause;
use crate::nic::Side;
use crate::{ErrorKind, Nic, Result, Wait};

/// The offsets of the two words in host memory through which kernels ask for a flush.
pub struct FlushWords;

impl FlushWords {
    /// Kernels set this word, and the host clears it when it begins a flush.
    pub const WANTED: usize = 0;
    /// The host adds 1 to this word when it begins a flush, and again when that is done.
    pub const STEPS: usize = 128;
    /// The bytes that they take.
    pub const LEN: usize = 256;
}

impl<N: Nic, S: Sharing> Qp<'_, N, S> {
    /// Flushes what the NICs wrote before the signal or the CQE that the caller has just seen, if
    /// this GPU needs that. The caller then acquires it.
    #[inline(always)]
    pub(crate) fn flush_nic_writes(&self) -> Result<()> {
        if !cfg!(target_arch = "nvptx64") || self.state().flush() == 0 {
            return Ok(());
        }
        self.result_of(wait_for_flush(self.state()))
    }
}

/// Waits for a flush that begins after this call, and returns whether that has failed the queue pair.
/// Lanes do so side by side, so one flush serves many.
#[cold]
#[inline(never)]
fn wait_for_flush<N: Nic>(qp: QpState<'_, N>) -> bool {
    // SAFETY: the host keeps the words that a record's `flush` points to for as long as the record.
    let word = |offset: usize| unsafe { SystemWord::at(qp.flush() + offset as u64) };
    // The load of the signal or the CQE comes before that of the host's count.
    arch::order_system();
    let done = (word(FlushWords::STEPS).load() + 3) & !1;
    let ((), timed_out) = Deadline::start(qp.thread, 0).wait(
        qp.queue(Side::Send).layout().timeout,
        #[inline(always)]
        || qp.timeout_words(),
        #[inline(always)]
        || {
            let is_done = word(FlushWords::STEPS).load() >= done;
            if !is_done {
                word(FlushWords::WANTED).store(1);
            }
            PollResult { value: (), done: is_done, progress: 0 }
        },
    );
    if timed_out {
        poll::fail(qp, Cause::new(ErrorKind::Timeout(Wait::Completion)));
    }
    timed_out
}
