//! Reading a queue pair's rings from the host, which consumes nothing.
//!
//! Kernels never release an error CQE, and never overwrite a WQE before it has completed. So both
//! the error and its request are still there after the launch.

use crate::error::{FailedRequest, Failure, Origin, QueueCounters};
use crate::transport::{NicFault, QpId, QpResources, QueueResources, Transport};
use crate::{Family, Result};
use wavebell_core::raw::{Completion, Counters, CqeBytes, Entry, Format, Position, QpRecord, Side};
use wavebell_core::{Error, ErrorKind, Rank, Refusal, Status, Wait, with_nic};
use wavebell_wire::{self as wire, WqeBytes};

/// The most CQEs in one copy from the device.
const AT_ONCE: u32 = 64;
const WHY_NO_QP: &str =
    "a request needs the NIC, which within a host takes `connections` to be `full`";

/// The first error in a CQ.
#[derive(Clone, Copy)]
pub(super) struct ErrorCqe {
    pub side: Side,
    pub status: Status,
    pub syndrome: Option<u32>,
    /// Where its request starts, if it names one.
    pub position: Option<Position>,
}

pub(super) struct Rings<'a> {
    pub transport: &'a dyn Transport,
    pub nic: Family,
    pub record: QpRecord,
    pub parts: QpResources,
}

impl Rings<'_> {
    pub fn id(&self) -> QpId {
        QpId { peer: self.record.peer, index: self.record.index }
    }

    fn queue(&self, side: Side) -> (&QueueResources, &Counters) {
        match side {
            Side::Send => (&self.parts.send, &self.record.send.counters),
            Side::Receive => (&self.parts.receive, &self.record.receive.counters),
        }
    }

    /// The failure of a queue pair, if its record, its CQs or its NIC's `nic_fault` show one.
    pub fn failure(&self, rank: Rank, nic_fault: Option<&NicFault>) -> Result<Option<Failure>> {
        let (peer, index) = (self.record.peer, self.record.index);
        let completion = |status| Error::on_qp(ErrorKind::Completion(status), peer, index);
        let reported = |fault: &NicFault| completion(fault.status.unwrap_or(Status::FatalErr));
        let error_cqes = [self.first_error(Side::Send)?, self.first_error(Side::Receive)?];
        let error_cqes = || error_cqes.iter().flatten();
        let unpolled = error_cqes().min_by_key(|error_cqe| error_cqe.status == Status::WrFlushErr);
        let error = Error::from_bits(self.record.fault)
            .or(nic_fault.filter(|fault| !fault.echo).map(reported))
            .or(unpolled.map(|error_cqe| completion(error_cqe.status)))
            .or(nic_fault.map(reported));
        let Some(error) = error else { return Ok(None) };

        let error_cqe = error_cqes().find(|error_cqe| completion(error_cqe.status) == error);
        let side = match error.kind() {
            ErrorKind::Timeout(Wait::Receive | Wait::ReceiveRoom) => Side::Receive,
            _ => error_cqe.map_or(Side::Send, |error_cqe| error_cqe.side),
        };
        let position = match (error.kind(), error_cqe) {
            (ErrorKind::Timeout(Wait::Signal) | ErrorKind::Completion(Status::WrFlushErr), _) => {
                None
            }
            (ErrorKind::Timeout(_), _) => Some(self.completed(side)),
            (_, error_cqe) => error_cqe.and_then(|error_cqe| error_cqe.position),
        };
        let mut failure = Failure {
            qp: Some((peer, index)),
            qp_number: self.parts.has_rings().then_some(self.parts.number),
            request: position.map_or(Ok(None), |position| self.request(side, position))?,
            syndrome: error_cqe.and_then(|&ErrorCqe { syndrome, .. }| syndrome),
            counters: self.parts.has_rings().then(|| self.counters(side)),
            cause: (error.kind() == ErrorKind::Refused(Refusal::NoSuchQp))
                .then(|| WHY_NO_QP.into()),
            ..Failure::of_kernel(error, Some(rank))
        };
        // A flush that the host asked for afterwards says nothing of an earlier error.
        let explains = |fault: &&NicFault| fault.status.is_none() || reported(fault) == error;
        if let Some(fault) = nic_fault.filter(explains) {
            failure.cause.clone_from(&fault.detail);
            failure.syndrome = fault.syndrome.or(failure.syndrome);
            failure.origin = if fault.echo { failure.origin } else { Origin::Nic };
        }
        Ok(Some(failure))
    }

    fn completed(&self, side: Side) -> Position {
        self.queue(side).1.progress.completed()
    }

    fn counters(&self, side: Side) -> QueueCounters {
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

    /// The CQE at `position`. The NIC may have been writing it during a first copy, so one that was
    /// ready then is read again.
    pub fn cqe(&self, side: Side, position: Position) -> Result<Entry> {
        let read = || self.cqes(side, position, 1).map(|cqes| cqes[0]);
        if read()? == Entry::NotReady { Ok(Entry::NotReady) } else { read() }
    }

    /// The address of the work queue's entry at `position`.
    pub fn entry(&self, side: Side, position: Position) -> u64 {
        let (queue, size) = (self.queue(side).0, wire::of(self.nic).entry_size(side));
        queue.ring + u64::from(queue.depth.index(position)) * size as u64
    }

    /// Where the request starts that `done` completes, if it says.
    pub fn position_of(&self, side: Side, done: &Completion) -> Option<Position> {
        let (completed, depth) = (self.completed(side), self.queue(side).0.depth);
        let start = Position(done.counter?).minus(done.counts_past.into());
        Some(
            completed
                .plus(start.since(completed) & with_nic!(self.nic, N => N::counter_mask(depth))),
        )
    }

    /// The first error among the CQEs that no kernel has consumed.
    fn first_error(&self, side: Side) -> Result<Option<ErrorCqe>> {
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
                if self.error_cqe(side, entry).is_some() {
                    return Ok(self.error_cqe(side, self.cqe(side, first.plus(seen))?));
                }
                seen += 1;
            }
        }
        Ok(None)
    }

    pub fn error_cqe(&self, side: Side, entry: Entry) -> Option<ErrorCqe> {
        match entry {
            Entry::Completion(done) if done.status != Status::Success => {
                let (status, syndrome) = (done.status, Some(done.syndrome));
                Some(ErrorCqe { side, status, syndrome, position: self.position_of(side, &done) })
            }
            Entry::Other(other) => other.failure().map(|status| ErrorCqe {
                side,
                status,
                syndrome: None,
                position: None,
            }),
            _ => None,
        }
    }

    /// The request at `position`, if it is outstanding and well formed.
    pub fn request(&self, side: Side, position: Position) -> Result<Option<FailedRequest>> {
        let QueueCounters { published, completed, .. } = self.counters(side);
        if position.0.wrapping_sub(completed) >= published.wrapping_sub(completed) {
            return Ok(None);
        }
        let wire = wire::of(self.nic);
        let (size, mut entry): (_, WqeBytes) = (wire.entry_size(side), [0; _]);
        for (ahead, part) in (0..2).zip(entry.chunks_exact_mut(size)) {
            self.transport.read(self.entry(side, position.plus(ahead)), part)?;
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
