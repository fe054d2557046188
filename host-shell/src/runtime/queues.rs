//! A rank's queues: the transport's queue pairs, their records in device memory, and the SDMA queue.

use super::drain::{Drained, SendQueue};
use super::rings::Rings;
use crate::gpu::{DeviceMemory, Gpu};
use crate::os::{back_off, lock};
use crate::sdma::SdmaQueue;
use crate::transport::{QpId, QpResources, QueueResources, Transport};
use crate::{Config, Failure, Family, NicHandler, Rank, Result, Status};
use bytemuck::{Pod, Zeroable};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use wavebell_core::raw::{
    Counters, Depth, Format, Layout, Placement, Position, Progress, QpRecord, QueueRecord,
    RegionRecord, Side, TimeoutWords, mark_image, mark_words,
};
use wavebell_core::{Error, ErrorKind, Local, Refusal, Remote, Wait, WorkRing, with_nic};

/// The most unconnected records that are copied to save a copy.
const GAP: usize = 64;
const FLUSHED: ErrorKind = ErrorKind::Completion(Status::WrFlushErr);

pub(super) struct Queues {
    pub transport: Arc<dyn Transport>,
    sdma: Mutex<Option<Arc<SdmaQueue>>>,
    /// One for each rank and index, whether connected or not.
    records: DeviceMemory,
    marks: DeviceMemory,
    /// The word that kernels set when they fail a queue pair.
    alarm: DeviceMemory,
    /// Whether a queue pair had failed when the host last looked.
    has_failed: AtomicBool,
    /// The failed queue pairs that the caller has been told of.
    reported: Mutex<BTreeSet<(Rank, u32)>>,
    /// The records to rewrite once no kernel is running, each with its new rings if it has any.
    rewrites: Mutex<BTreeMap<QpId, Option<QpResources>>>,
    /// Whether kernels may be running.
    busy: AtomicBool,
    /// That of every queue.
    placement: Mutex<Placement>,
    /// The records that are worth a copy each: the connected ones, with short gaps between them.
    runs: Vec<Range<usize>>,
    /// The peers whose queue pairs have no rings, and are unknown to the transport.
    by_memory_only: Vec<Rank>,
    qps: usize,
    nic: Family,
    timeout: Duration,
    /// The ticks of the device's clock in a second.
    clock_rate: u64,
}

/// What the table of records is made from, besides the transport's queue pairs.
pub(super) struct TableInputs<'a> {
    pub rank: Rank,
    pub by_memory_only: &'a [Rank],
    /// A word's record for each rank and NIC.
    pub sinks: &'a [RegionRecord],
    /// The address of a log, or 0.
    pub trace: u64,
    pub timeout_words: TimeoutWords,
}

/// The words that a ring's marks take, so that each ring's start on a line of their own.
pub(super) fn padded_marks(depth: Depth) -> usize {
    (mark_words(depth) as usize).next_multiple_of(16)
}

/// The marks of a ring whose doorbell has been rung for all entries before `end`.
fn marks(depth: Depth, end: Position) -> impl Iterator<Item = u64> {
    (0..padded_marks(depth) as u32).map(move |index| mark_image(depth, end, index))
}

/// Makes `record` refuse every call with `kind`, and name no CQ.
fn disconnect(record: &mut QpRecord, kind: ErrorKind) {
    record.fault = Error::on_qp(kind, record.peer, record.index).to_bits();
    for queue in [&mut record.send, &mut record.receive] {
        (queue.layout.cq, queue.counters.progress) = (0, Progress::DEAD);
    }
}

/// Direct queues have their rings and doorbell records in GPU memory. That matters only to an
/// NVIDIA GPU, and only for mlx5 do NVIDIA's own libraries show which fences it allows. A doorbell
/// that the CPU passes on needs those of system scope.
pub(super) fn placement(gpu: &Gpu, nic: Family, handler: NicHandler) -> Placement {
    match (nic, handler) {
        (Family::Mlx5, NicHandler::Gpu) if gpu.kind().is_nvidia() => Placement::GPU,
        _ => Placement::ANY,
    }
}

/// The rings of `qp`, if it is connected.
fn resources(transport: &dyn Transport, by_memory_only: &[Rank], qp: QpId) -> Option<QpResources> {
    match by_memory_only.contains(&qp.peer) {
        true => Some(QpResources::WITHOUT_RINGS),
        false => transport.resources(qp),
    }
}

/// What the records of all of a rank's queue pairs have in common.
pub(super) struct RecordSettings {
    pub nic: Family,
    /// In ticks of the device's clock.
    pub timeout: u64,
    pub placement: Placement,
}

impl RecordSettings {
    /// Makes `record` that of an idle queue pair, and returns the marks for address `place`.
    pub fn connect(&self, record: &mut QpRecord, qp: &QpResources, place: u64) -> Vec<u64> {
        let mut marks = Vec::new();
        let mut queue = |side, parts: &QueueResources| {
            let capacity = with_nic!(self.nic, N => N::capacity(side, parts.depth));
            let layout = Layout {
                ring: WorkRing::new(parts.ring, parts.table, qp.number, parts.depth.0, qp.mtu),
                marks: place + 8 * marks.len() as u64,
                doorbell: parts.doorbell,
                record: parts.record,
                cq: parts.cq,
                cq_doorbell: parts.cq_doorbell,
                timeout: self.timeout,
                cq_number: parts.cq_number,
                cq_depth: parts.cq_depth,
                capacity,
                placement: self.placement,
                signal_every: Layout::signal_interval(capacity),
                ..Layout::zeroed()
            };
            marks.extend(self::marks(parts.depth, qp.position));
            let mut counters = Counters::idle(qp.position, qp.psn);
            if !qp.has_rings() {
                counters.progress = Progress::WITHOUT_RINGS;
            }
            QueueRecord { layout, counters }
        };
        record.send = queue(Side::Send, &qp.send);
        record.receive = queue(Side::Receive, &qp.receive);
        record.fault = 0;
        marks
    }
}

impl Queues {
    pub fn new(
        gpu: &Gpu,
        config: &Config,
        transport: Arc<dyn Transport>,
        TableInputs { rank, by_memory_only, sinks, trace, timeout_words }: TableInputs<'_>,
    ) -> Result<Self> {
        let ranks = sinks.len() as u32 / config.nics;
        let ids = (0..ranks)
            .flat_map(|peer| (0..config.qps).map(move |index| QpId { peer: Rank(peer), index }));
        let connected = ids.clone().filter_map(|id| resources(&*transport, by_memory_only, id));
        let words: usize =
            connected.map(|qp| padded_marks(qp.send.depth) + padded_marks(qp.receive.depth)).sum();
        let count = (ranks * config.qps) as usize;
        let mut queues = Self {
            records: DeviceMemory::uninitialised(gpu, count * size_of::<QpRecord>())?,
            marks: DeviceMemory::uninitialised(gpu, 8 * words)?,
            alarm: DeviceMemory::new(gpu, &[0u64])?,
            has_failed: AtomicBool::new(false),
            reported: Mutex::default(),
            rewrites: Mutex::default(),
            busy: AtomicBool::new(false),
            sdma: Mutex::default(),
            placement: Mutex::new(placement(gpu, config.nic, transport.nic_handler())),
            transport,
            runs: Vec::new(),
            by_memory_only: by_memory_only.into(),
            qps: config.qps as usize,
            nic: config.nic,
            timeout: config.timeout,
            clock_rate: gpu.clock_rate(),
        };
        let mut records: Vec<QpRecord> = Vec::with_capacity(count);
        let mut marks = Vec::with_capacity(words);
        for id in ids {
            let mut record = QpRecord::zeroed();
            let nic = config.nic_of(id.index);
            (record.peer, record.index, record.nic) = (id.peer, id.index, nic);
            (record.alarm, record.trace) = (queues.alarm.address(), trace);
            (record.flush, record.timeout_words) = (queues.transport.flush_words(), timeout_words);
            // Waits that name no peer take the timeout of the rank's own queue pair, connected or not.
            record.send.layout.timeout = queues.timeout_ticks();
            let [ours, theirs] =
                [rank, id.peer].map(|rank| sinks[(rank.0 * config.nics + nic) as usize]);
            record.sink = Local::new(ours.address, ours.len, ours.local_key);
            record.peer_sink = Remote::new(theirs.address, theirs.len, theirs.remote_key);
            let place = queues.marks.address() + 8 * marks.len() as u64;
            match queues.resources(id) {
                Some(parts) => {
                    marks.extend(queues.connect(&mut record, &parts, place));
                    let near = queues.runs.pop_if(|run| records.len() - run.end <= GAP);
                    queues
                        .runs
                        .push(near.map_or(records.len(), |run| run.start)..records.len() + 1);
                }
                None => disconnect(&mut record, ErrorKind::Refused(Refusal::NoSuchQp)),
            }
            records.push(record);
        }
        queues.marks.write(0, &marks)?;
        queues.records.write(0, &records)?;
        Ok(queues)
    }

    fn timeout_ticks(&self) -> u64 {
        (self.timeout.as_secs_f64() * self.clock_rate as f64) as u64
    }

    /// The rings of `qp`, if it is connected.
    pub fn resources(&self, qp: QpId) -> Option<QpResources> {
        resources(&*self.transport, &self.by_memory_only, qp)
    }

    /// Makes `record` that of an idle queue pair, and returns the marks for address `place`.
    fn connect(&self, record: &mut QpRecord, qp: &QpResources, place: u64) -> Vec<u64> {
        let (timeout, placement) = (self.timeout_ticks(), *lock(&self.placement));
        let settings = RecordSettings { nic: self.nic, timeout, placement };
        settings.connect(record, qp, place)
    }

    /// Tells kernels that a buffer is in host memory, before any can have its handle.
    pub fn admit_host_memory(&self) -> Result<()> {
        let (_no_rewrite, mut placement) = (lock(&self.rewrites), lock(&self.placement));
        if *placement != Placement::GPU {
            return Ok(());
        }
        self.set_field(offset_of!(QpRecord, send.layout.placement), Placement::GPU_RING)?;
        self.set_field(offset_of!(QpRecord, receive.layout.placement), Placement::GPU_RING)?;
        *placement = Placement::GPU_RING;
        Ok(())
    }

    /// Tells kernels that a buffer takes writes but no atomics, before any can have its handle.
    pub fn admit_buffer_without_atomics(&self) -> Result<()> {
        let _no_rewrite = lock(&self.rewrites);
        self.set_field(offset_of!(QpRecord, may_lack_atomics), 1u32)
    }

    /// Stores `value` at `offset` in every connected record.
    fn set_field<T: Pod>(&self, offset: usize, value: T) -> Result<()> {
        let mut records = self.runs.iter().cloned().flatten();
        records.try_for_each(|at| self.records.write(at * size_of::<QpRecord>() + offset, &[value]))
    }

    pub fn address(&self) -> u64 {
        self.records.address()
    }

    pub fn sdma(&self) -> Option<Arc<SdmaQueue>> {
        lock(&self.sdma).clone()
    }

    pub fn set_sdma(&self, queue: SdmaQueue) {
        *lock(&self.sdma) = Some(Arc::new(queue));
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    pub fn set_busy(&self, busy: bool) {
        self.busy.store(busy, Relaxed);
        self.transport.set_busy(busy);
    }

    fn offset(&self, peer: Rank, index: u32) -> usize {
        (peer.index() * self.qps + index as usize) * size_of::<QpRecord>()
    }

    fn record(&self, qp: QpId) -> Result<QpRecord> {
        Ok(self.records.read(self.offset(qp.peer, qp.index), 1)?[0])
    }

    /// Fails a queue pair as a kernel would, so kernels may be using it. `record` is a recent copy.
    ///
    /// Each store is of one word that kernels access atomically. A count that it puts back does no
    /// harm, since every wait ends at the flag. The error comes first, for whoever sees a flag.
    fn fail(&self, record: &QpRecord, kind: ErrorKind) -> Result<()> {
        self.set_failed(true);
        let start = self.offset(record.peer, record.index);
        if record.fault == 0 {
            let error = Error::on_qp(kind, record.peer, record.index);
            self.records.write(start + offset_of!(QpRecord, fault), &[error.to_bits()])?;
        }
        let (send, receive) = (record.send.counters.progress, record.receive.counters.progress);
        self.records
            .write(start + offset_of!(QpRecord, send.counters.progress), &[send.failed()])?;
        let offset = start + offset_of!(QpRecord, receive.counters.progress);
        self.records.write(offset, &[receive.failed()])
    }

    /// Fails all queues, so that kernels' waits end.
    pub fn abort(&self) {
        self.transport.cancel();
        self.sdma().inspect(|sdma| sdma.abort());
        // A real NIC flushes only outstanding requests, and a wait for a signal has none. Copies
        // fail only on a device that is lost, where no kernel waits.
        let is_direct = self.transport.host_access().is_some();
        if is_direct || !self.by_memory_only.is_empty() {
            let connected = self.connected().unwrap_or_default();
            for rings in connected.iter().filter(|it| is_direct || !it.parts.has_rings()) {
                let _ = self.fail(&rings.record, FLUSHED);
            }
        }
    }

    /// Waits as [`Transport::drain`] does, on every transport. No kernel is running.
    pub fn drain(&self) -> Result<Vec<(QpId, Status)>> {
        let Some(access) = self.transport.host_access() else { return Ok(self.transport.drain()) };
        let (mut queues, mut waiting, mut polls) = (Vec::new(), Vec::new(), 0u32);
        for rings in
            self.connected()?.into_iter().filter(|it| SendQueue::is_outstanding(&it.record))
        {
            match rings.record.fault {
                0 => queues.push(SendQueue::new(rings, access)),
                // After a kernel's timeout the NIC may still be at work on its requests.
                _ => access.stop(rings.id()),
            }
        }
        while !queues.is_empty() {
            for mut queue in std::mem::take(&mut queues) {
                let polled = with_nic!(self.nic, N => queue.poll::<N>(self.timeout))?;
                let Some(drained) = polled else {
                    queues.push(queue);
                    continue;
                };
                let (qp, record) = (queue.rings.id(), &queue.rings.record);
                self.store_send_queue(record, queue.rings.parts.send.depth)?;
                match drained {
                    Drained::Completely | Drained::Failed { own_write: false } => {}
                    // Every request of the caller's has succeeded, so nothing was lost.
                    Drained::Failed { own_write: true } => {
                        lock(&self.reported).insert((qp.peer, qp.index));
                    }
                    Drained::WaitsForReceive => waiting.push((qp, Status::RnrRetryExcErr)),
                    Drained::TimedOut => {
                        access.stop(qp);
                        self.fail(record, ErrorKind::Timeout(Wait::Completion))?;
                    }
                }
            }
            polls = polls.saturating_add(1);
            back_off(polls);
        }
        Ok(waiting)
    }

    /// Stores the counters of a send queue that the host has used, with the marks that fit them.
    fn store_send_queue(&self, record: &QpRecord, depth: Depth) -> Result<()> {
        let QueueRecord { layout, counters } = record.send;
        let marks: Vec<_> = marks(depth, counters.reserved.position()).collect();
        self.marks.write((layout.marks - self.marks.address()) as usize, &marks)?;
        let offset = self.offset(record.peer, record.index) + offset_of!(QpRecord, send.counters);
        self.records.write(offset, &[counters])
    }

    /// Makes kernels refuse a queue pair at once. [`Self::apply_rewrites`] later gives it the `new`
    /// rings, which have the same depths, or with none makes kernels forget the old ones.
    pub fn rewrite(&self, qp: QpId, new: Option<QpResources>) -> Result<()> {
        lock(&self.rewrites).insert(qp, new);
        self.fail(&self.record(qp)?, FLUSHED)
    }

    pub fn has_pending_rewrites(&self) -> bool {
        !lock(&self.rewrites).is_empty()
    }

    /// No kernel may be using these queue pairs.
    pub fn apply_rewrites(&self) -> Result<()> {
        let mut rewrites = lock(&self.rewrites);
        while let Some((qp, new)) = rewrites.pop_first() {
            let mut record = self.record(qp)?;
            disconnect(&mut record, FLUSHED);
            if let Some(new) = new {
                let place = record.send.layout.marks;
                let marks = self.connect(&mut record, &new, place);
                self.marks.write((place - self.marks.address()) as usize, &marks)?;
                lock(&self.reported).remove(&(qp.peer, qp.index));
            }
            self.records.write(self.offset(qp.peer, qp.index), &[record])?;
        }
        self.transport.release_stopped_qps();
        Ok(())
    }

    /// Whether a kernel has failed a queue pair since the last call, or one had failed before. It
    /// costs a copy of one word.
    pub fn may_have_failed(&self) -> Result<bool> {
        if self.alarm.read::<u64>(0, 1)? != [0] {
            self.set_failed(true);
            self.alarm.write(0, &[0u64])?;
        }
        Ok(self.has_failed.load(Relaxed))
    }

    pub fn set_failed(&self, has_failed: bool) {
        self.has_failed.store(has_failed, Relaxed);
    }

    pub fn mark_reported(&self, failures: &[Failure]) {
        lock(&self.reported).extend(failures.iter().filter_map(Failure::qp));
    }

    pub fn was_reported(&self, failure: &Failure) -> bool {
        failure.qp().is_some_and(|qp| lock(&self.reported).contains(&qp))
    }

    /// The queue pairs that are connected and are not being reconnected, with a copy of their records.
    pub fn connected(&self) -> Result<Vec<Rings<'_>>> {
        let (rewrites, mut records) = (lock(&self.rewrites), Vec::<QpRecord>::new());
        for run in &self.runs {
            records.append(&mut self.records.read(run.start * size_of::<QpRecord>(), run.len())?);
        }
        let rings = |record: QpRecord| {
            let qp = QpId { peer: record.peer, index: record.index };
            let is_current = |parts: &QpResources| parts.send.cq == record.send.layout.cq;
            let parts =
                self.resources(qp).filter(|it| is_current(it) && !rewrites.contains_key(&qp))?;
            Some(Rings { transport: &*self.transport, nic: self.nic, record, parts })
        };
        Ok(records.into_iter().filter_map(rings).collect())
    }
}
