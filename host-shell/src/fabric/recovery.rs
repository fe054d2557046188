//! Finding the queue pairs that have failed, and connecting them again.
//!
//! The two ends of a queue pair go through the same steps, and tell each other in notes that
//! travel over the job's own links. Each reconnection takes two steps:
//!
//! 1. The old end is stopped, a new one is made, and the note has its number.
//! 2. Once the peer has got as far, the new end is connected to the peer's.
//!
//! Kernels get the queue pair back when the peer has finished the second step too. So no request of
//! the old connection meets the new one, and none is sent to an end that is not ready.

use super::failure::Rings;
use super::{Fabric, Failure, Running};
use crate::job::Topic;
use crate::sync::lock;
use crate::transport::{QpId, TransportKind};
use crate::{Error, Rank, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use wavebell_core::QpNumber;

/// How far the reconnections of one queue pair have got at this end.
#[derive(Clone, Copy, Default)]
struct Steps {
    /// Those of the reconnections that have ended.
    settled: u64,
    /// Those that have been taken.
    taken: u64,
    /// Whether kernels are kept from the queue pair.
    shut: bool,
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
}

impl Fabric {
    /// The first failure of each queue pair that has failed, with causes before their echoes, and
    /// otherwise in order of peer and index.
    ///
    /// It waits for the soft NIC or the proxy to finish what has been rung, so it includes errors
    /// that no kernel polled for. It also has each queue pair whose peer is waiting in
    /// [`reconnect`](Self::reconnect).
    pub fn failures(&self) -> Result<Vec<Failure>> {
        self.transport.settle();
        let mut failures = self.survey()?;
        let known: BTreeSet<_> = failures.iter().filter_map(Failure::qp).collect();
        let steps = lock(&self.recovery.steps);
        for (peer, index, theirs) in self.job.notes_on(self.recovery.channel) {
            let ours = steps.get(&QpId { peer, index }).map_or(0, |steps| steps.settled);
            if theirs > ours && !known.contains(&(peer, index)) {
                let why = "the peer has stopped its end, and waits to reconnect";
                failures.push(Failure::of_stop(self.rank(), (peer, index), why));
            }
        }
        Ok(failures)
    }

    /// [`Self::survey`] at the end of a launch, which reads the records only if it must.
    pub(super) fn failures_of_launch(&self) -> Result<Vec<Failure>> {
        if self.queues.may_have_failed()? || !self.transport.faults().is_empty() {
            self.transport.settle();
        } else if self.transport.kind() != TransportKind::Direct {
            return Ok(Vec::new());
        }
        // Nobody watches direct queues, so only their CQs show an error that no kernel polled for.
        self.survey()
    }

    /// What the records, the CQs and the NICs show now.
    fn survey(&self) -> Result<Vec<Failure>> {
        let faults = self.transport.faults();
        // Of a queue pair's faults, the first stays.
        let witnesses: HashMap<_, _> = faults.iter().rev().map(|fault| (fault.qp, fault)).collect();
        let (rank, nic, mut failures) = (self.rank(), self.config.nic, Vec::new());
        for record in &self.queues.connected()? {
            let qp = QpId { peer: record.peer, index: record.index };
            let Some(parts) = self.transport.parts(qp) else { continue };
            let rings = Rings { transport: &*self.transport, nic, record, parts };
            failures.extend(Failure::of_qp(rank, record, &rings, witnesses.get(&qp).copied())?);
        }
        for (qp, _) in lock(&self.recovery.steps).iter().filter(|(_, steps)| steps.shut) {
            let why = "its reconnection has not been finished";
            failures.push(Failure::of_stop(rank, (qp.peer, qp.index), why));
        }
        self.queues.set_troubled(!failures.is_empty());
        Failure::sort(&mut failures);
        Ok(failures)
    }

    /// Resets queue pairs, each given by its peer and index, and connects them again. They need
    /// not have failed.
    ///
    /// Each peer makes the same call for its end; no other rank takes part. Whatever was
    /// outstanding is dropped, and may have been carried out or not. Its buffers are the caller's
    /// again, and its tickets mean nothing.
    ///
    /// It waits for each peer as long as [`Job::timeout`](crate::job::Job::timeout). After an error
    /// the unfinished queue pairs count as failed, and another call goes on where this one ended.
    pub fn reconnect(&mut self, qps: impl IntoIterator<Item = (Rank, u32)>) -> Result<()> {
        self.reconnect_idle(qps.into_iter().collect())
    }

    fn reconnect_idle(&self, qps: BTreeSet<(Rank, u32)>) -> Result<()> {
        let qps: Vec<_> = qps.into_iter().map(|(peer, index)| QpId { peer, index }).collect();
        let lacks =
            |qp: &&QpId| qp.index >= self.config.qps || self.transport.parts(**qp).is_none();
        if let Some(qp) = qps.iter().find(lacks) {
            return Err(qp.unknown());
        }
        let mut all = lock(&self.recovery.steps);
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
            if steps.taken == steps.settled {
                steps.shut = true;
                self.queues.shut(qp)?;
                steps.number = self.transport.renew(qp)?.0;
                take(qp, steps);
            }
        }
        for &qp in &qps {
            let steps = all.entry(qp).or_default();
            if steps.taken == steps.settled + 1 {
                let theirs = QpNumber(await_peer(qp, steps.taken)?);
                // An end that is half connected is of no more use, so the next call makes another.
                let give_up =
                    |_: &Error| (steps.settled, steps.taken) = (steps.taken + 1, steps.taken + 1);
                self.transport.rejoin(qp, theirs).inspect_err(give_up)?;
                take(qp, steps);
            }
        }
        for &qp in &qps {
            let steps = all.entry(qp).or_default();
            await_peer(qp, steps.taken)?;
            self.transport.parts(qp).map_or(Ok(()), |parts| self.queues.reopen(qp, &parts))?;
            (steps.settled, steps.shut) = (steps.taken, false);
        }
        Ok(())
    }
}

impl Running<'_> {
    /// [`Fabric::reconnect`], while the kernel goes on with other queue pairs. It must not use
    /// these at any time; later launches may.
    pub fn reconnect(&mut self, qps: impl IntoIterator<Item = (Rank, u32)>) -> Result<()> {
        self.fabric.reconnect_idle(qps.into_iter().collect())
    }
}
