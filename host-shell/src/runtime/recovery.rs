//! Connecting queue pairs again.
//!
//! The two ends of a queue pair go through the same steps, and tell each other in notes that
//! travel over the job's own links. Each reconnection takes two steps:
//!
//! 1. The old end is stopped, a new one is made, and the note has its number.
//! 2. Once the peer has got as far, the new end is connected to the peer's.
//!
//! Kernels get the queue pair back when the peer has finished the second step too. So no request of
//! the old connection meets the new one, and none is sent to an end that is not ready.

use super::Context;
use crate::job::{Job, Topic};
use crate::os::lock;
use crate::transport::{QpId, QpResources};
use crate::{Error, Rank, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use wavebell_core::QpNumber;

/// How far the reconnections of one queue pair have got at this end.
#[derive(Clone, Copy, Default)]
pub(super) struct Steps {
    /// The number of steps in the reconnections that have ended.
    finished: u64,
    /// The number of steps taken so far.
    taken: u64,
    /// Whether kernels are kept from the queue pair.
    pub is_unfinished: bool,
    /// The number of the new end.
    number: u32,
}

pub(super) struct Recovery {
    /// Tells this fabric's notes from those of the job's other fabrics.
    channel: u64,
    steps: Mutex<BTreeMap<QpId, Steps>>,
}

impl Recovery {
    pub fn new(channel: u64) -> Self {
        Self { channel, steps: Mutex::default() }
    }

    fn topic(&self, qp: QpId) -> Topic {
        Topic { channel: self.channel, subject: qp.index }
    }

    /// No reconnection runs while the result is held.
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<QpId, Steps>> {
        lock(&self.steps)
    }

    /// The queue pairs whose peer has begun a reconnection that this end has not finished.
    pub fn awaited(&self, job: &Job) -> Vec<(Rank, u32)> {
        let steps = self.lock();
        let ours = |peer, index| steps.get(&QpId { peer, index }).map_or(0, |steps| steps.finished);
        let notes = job.notes_on(self.channel).into_iter();
        notes
            .filter(|&(peer, index, step)| step > ours(peer, index))
            .map(|it| (it.0, it.1))
            .collect()
    }
}

impl Context {
    /// Resets queue pairs, each given by its peer and index, and connects them again. They need
    /// not have failed.
    ///
    /// Each peer makes the same call for its end; no other rank takes part. Outstanding requests
    /// are dropped, and may or may not have been executed. Their buffers may be reused, and their
    /// tickets are no longer valid.
    ///
    /// It waits for each peer as long as [`Job::timeout`](crate::job::Job::timeout). After an error
    /// the unfinished queue pairs count as failed, and another call goes on where this one ended.
    ///
    /// Kernels may go on with other queue pairs meanwhile. Those that the context has launched find
    /// these ones failed, and its next launch first waits for their end. The caller's own kernels
    /// must not be using these ones.
    pub fn reconnect(&self, qps: impl IntoIterator<Item = (Rank, u32)>) -> Result<()> {
        self.reconnect_all(qps.into_iter().collect()).map_err(|error| self.interface.adapt(error))
    }

    /// A record is rewritten only while none of the context's own kernels can read it.
    fn rewrite(&self, qp: QpId, new: Option<QpResources>) -> Result<()> {
        let launches = lock(&self.launches);
        self.queues.rewrite(qp, new)?;
        if launches.own.is_none() { self.queues.apply_rewrites() } else { Ok(()) }
    }

    fn reconnect_all(&self, qps: BTreeSet<(Rank, u32)>) -> Result<()> {
        let qps: Vec<_> = qps.into_iter().map(|(peer, index)| QpId { peer, index }).collect();
        let lacks =
            |qp: &&QpId| qp.index >= self.config.qps || self.queues.resources(**qp).is_none();
        if let Some(qp) = qps.iter().find(lacks) {
            return Err(qp.unknown());
        }
        let is_on_nic = |qp: QpId| !self.peers.by_memory_only.contains(&qp.peer);
        let mut all = self.recovery.lock();
        let take = |qp: QpId, steps: &mut Steps| {
            steps.taken += 1;
            self.job.note(qp.peer, self.recovery.topic(qp), steps.taken, steps.number);
        };
        let await_peer = |qp: QpId, step| {
            let what = format!("the reconnection of QP {}", qp.index);
            self.job.await_note(qp.peer, self.recovery.topic(qp), step, &what)
        };
        // Each step is taken for all before the next, so that ranks cannot wait in a circle.
        for &qp in &qps {
            let steps = all.entry(qp).or_default();
            if steps.taken == steps.finished {
                steps.is_unfinished = true;
                self.rewrite(qp, None)?;
                if is_on_nic(qp) {
                    steps.number = self.queues.transport.recreate_qp(qp)?.0;
                }
                take(qp, steps);
            }
        }
        for &qp in &qps {
            let steps = all.entry(qp).or_default();
            if steps.taken == steps.finished + 1 {
                let theirs = QpNumber(await_peer(qp, steps.taken)?);
                // An end that is half connected is of no more use, so the next call makes another.
                let give_up =
                    |_: &Error| (steps.finished, steps.taken) = (steps.taken + 1, steps.taken + 1);
                if is_on_nic(qp) {
                    self.queues.transport.connect_qp(qp, theirs).inspect_err(give_up)?;
                }
                take(qp, steps);
            }
        }
        for &qp in &qps {
            let steps = all.entry(qp).or_default();
            await_peer(qp, steps.taken)?;
            self.rewrite(qp, self.queues.resources(qp))?;
            (steps.finished, steps.is_unfinished) = (steps.taken, false);
        }
        Ok(())
    }
}
