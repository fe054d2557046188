//! Aborting a rank's queue pairs when another rank fails.

use super::queues::Queues;
use crate::Result;
use crate::job::Job;
use crate::os::Ticker;
use std::ops::ControlFlow;
use std::sync::Arc;

/// It takes a thread of its own, since the caller may be blocked in the GPU's runtime.
pub(super) fn start(job: &Arc<Job>, queues: &Arc<Queues>) -> Result<Ticker> {
    let (job, queues) = (Arc::clone(job), Arc::clone(queues));
    Ticker::start("wavebell-watchdog", move || {
        if queues.is_busy() && job.check().is_err() {
            queues.abort();
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })
}
