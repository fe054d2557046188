//! Reading a queue pair's rings from the host, which consumes nothing.
//!
//! An error CQE is never given back, and no entry is written again before it has completed. So
//! both the error and its request are still there after the launch.

use super::{FailedRequest, QueueCounters};
use crate::transport::wire::{self, WqeBytes};
use crate::transport::{QpParts, QueueParts, Transport};
use crate::{Family, Result};
use wavebell_core::raw::{Counters, CqeBytes, Entry, Format, Position, QpRecord, Side};
use wavebell_core::{QpNumber, Status, with_nic};

/// The most CQEs in one copy from the device.
const AT_ONCE: u32 = 64;

/// The first error in a CQ.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    pub side: Side,
    pub status: Status,
    pub syndrome: Option<u32>,
    /// Where its request starts, if it names one.
    pub position: Option<Position>,
}

pub(in crate::fabric) struct Rings<'a> {
    pub transport: &'a dyn Transport,
    pub nic: Family,
    pub record: &'a QpRecord,
    pub parts: QpParts,
}

impl Rings<'_> {
    fn queue(&self, side: Side) -> (&QueueParts, &Counters) {
        match side {
            Side::Send => (&self.parts.send, &self.record.send.counters),
            Side::Receive => (&self.parts.receive, &self.record.receive.counters),
        }
    }

    pub(super) fn number(&self) -> QpNumber {
        self.parts.number
    }

    pub(super) fn completed(&self, side: Side) -> Position {
        self.queue(side).1.progress.completed()
    }

    pub(super) fn counters(&self, side: Side) -> QueueCounters {
        let counters = self.queue(side).1;
        QueueCounters {
            reserved: counters.reserved.position().0,
            published: counters.rung as u32,
            completed: self.completed(side).0,
        }
    }

    /// Up to `most` CQEs from `position` on, as far as the ring's end.
    fn cqes(&self, side: Side, position: Position, most: u32) -> Result<Vec<Entry>> {
        let (queue, size) = (self.queue(side).0, wire::of(self.nic).cqe_size());
        let (depth, index) = (queue.cq_depth, queue.cq_depth.index(position));
        let mut bytes = vec![0; most.min(depth.0 - index) as usize * size];
        self.transport.read(queue.cq + u64::from(index) * size as u64, &mut bytes)?;
        let decode: fn(&CqeBytes, _, _) -> _ = with_nic!(self.nic, N => N::decode_at);
        let cqes = (0..).zip(bytes.chunks(size).filter_map(<[u8]>::last_chunk));
        Ok(cqes.map(|(ahead, cqe)| decode(cqe, depth, position.plus(ahead))).collect())
    }

    /// The first error among the CQEs that no kernel has consumed.
    pub(super) fn first_error(&self, side: Side) -> Result<Option<Stop>> {
        let (queue, counters) = self.queue(side);
        if self.counters(side).published == self.completed(side).0 {
            return Ok(None);
        }
        let (first, mut seen) = (counters.progress.cq(), 0);
        while seen < queue.cq_depth.0 {
            for entry in self.cqes(side, first.plus(seen), AT_ONCE)? {
                if entry == Entry::NotReady {
                    return Ok(None);
                }
                if self.stop(side, entry).is_some() {
                    // The NIC may have been writing it during the copy, and has finished since.
                    let whole = self.cqes(side, first.plus(seen), 1)?;
                    return Ok(whole.first().and_then(|&entry| self.stop(side, entry)));
                }
                seen += 1;
            }
        }
        Ok(None)
    }

    fn stop(&self, side: Side, entry: Entry) -> Option<Stop> {
        match entry {
            Entry::Completion(done) if done.status != Status::Success => {
                let (completed, depth) = (self.completed(side), self.queue(side).0.depth);
                let mask = with_nic!(self.nic, N => N::counter_mask(depth));
                let widen = |counter| {
                    let named = Position(counter).minus(done.counts_past.into());
                    completed.plus(named.since(completed) & mask)
                };
                let (status, syndrome) = (done.status, Some(done.syndrome));
                Some(Stop { side, status, syndrome, position: done.counter.map(widen) })
            }
            Entry::Other(other) => {
                other.failure().map(|status| Stop { side, status, syndrome: None, position: None })
            }
            _ => None,
        }
    }

    /// The request at `position`, if it is outstanding and well formed.
    pub(super) fn request(&self, side: Side, position: Position) -> Result<Option<FailedRequest>> {
        let QueueCounters { published, completed, .. } = self.counters(side);
        if position.0.wrapping_sub(completed) >= published.wrapping_sub(completed) {
            return Ok(None);
        }
        let (queue, wire) = (self.queue(side).0, wire::of(self.nic));
        let (size, mut entry): (_, WqeBytes) = (wire.entry_size(side), [0; _]);
        for (ahead, part) in (0..2).zip(entry.chunks_exact_mut(size)) {
            let index = queue.depth.index(position.plus(ahead));
            self.transport.read(queue.ring + u64::from(index) * size as u64, part)?;
        }
        Ok(match side {
            Side::Send => {
                wire.parse_send(&entry).ok().and_then(|it| FailedRequest::of_send(position.0, &it))
            }
            Side::Receive => {
                wire.parse_receive(&entry).ok().map(|it| FailedRequest::of_receive(position.0, it))
            }
        })
    }
}
