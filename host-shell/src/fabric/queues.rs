//! The queue pairs' records and marks in device memory.

use crate::gpu::{DeviceMemory, Gpu};
use crate::transport::{QpId, QpParts, QueueParts, Transport};
use crate::{Config, Family, Rank, Result, Status};
use bytemuck::Zeroable;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use wavebell_core::raw::{
    Counters, Depth, Format, Layout, Progress, QpRecord, QueueRecord, RegionRecord, Side,
    mark_image, mark_words,
};
use wavebell_core::{Error, ErrorKind, Local, Refusal, Remote, WorkRing, with_nic};

/// The most unconnected records that are copied to save a copy.
const GAP: usize = 64;

/// A record for each rank and index, whether connected or not.
pub(super) struct Queues {
    records: DeviceMemory,
    marks: DeviceMemory,
    /// The word that kernels set when they fail a queue pair.
    alarm: DeviceMemory,
    /// Whether a queue pair had failed when the host last looked.
    troubled: AtomicBool,
    /// The records that are worth a copy each: the connected ones, with short gaps between them.
    runs: Vec<Range<usize>>,
    qps: usize,
    nic: Family,
    /// In ticks.
    timeout: u64,
}

/// The words that a ring's marks take, so that each ring's start on a line of their own.
fn padded_marks(depth: Depth) -> usize {
    (mark_words(depth) as usize).next_multiple_of(16)
}

/// Makes `record` refuse every call with `kind`, and name no CQ.
fn disconnect(record: &mut QpRecord, kind: ErrorKind) {
    record.fault = Error::on_qp(kind, record.peer, record.index).to_bits();
    for queue in [&mut record.send, &mut record.receive] {
        (queue.layout.cq, queue.counters.progress) = (0, Progress::DEAD);
    }
}

impl Queues {
    /// `sinks` has a word's record for each rank and NIC. `trace` is the address of a log, or 0.
    pub fn new(
        gpu: &Gpu,
        config: &Config,
        transport: &dyn Transport,
        rank: Rank,
        sinks: &[RegionRecord],
        trace: u64,
    ) -> Result<Self> {
        let ranks = sinks.len() as u32 / config.nics;
        let ids = (0..ranks)
            .flat_map(|peer| (0..config.qps).map(move |index| QpId { peer: Rank(peer), index }));
        let connected = ids.clone().filter_map(|id| transport.parts(id));
        let words: usize =
            connected.map(|qp| padded_marks(qp.send.depth) + padded_marks(qp.receive.depth)).sum();
        let count = (ranks * config.qps) as usize;
        let mut queues = Self {
            records: DeviceMemory::uninitialised(gpu, count * size_of::<QpRecord>())?,
            marks: DeviceMemory::uninitialised(gpu, 8 * words)?,
            alarm: DeviceMemory::new(gpu, &[0u64])?,
            troubled: AtomicBool::new(false),
            runs: Vec::new(),
            qps: config.qps as usize,
            nic: config.nic,
            timeout: (config.timeout.as_secs_f64() * gpu.clock_rate() as f64) as u64,
        };
        let mut records: Vec<QpRecord> = Vec::with_capacity(count);
        let mut marks = Vec::with_capacity(words);
        for id in ids {
            let mut record = QpRecord::zeroed();
            let nic = config.nic_of(id.index);
            (record.peer, record.index, record.nic) = (id.peer, id.index, nic);
            (record.alarm, record.trace) = (queues.alarm.address(), trace);
            let [ours, theirs] =
                [rank, id.peer].map(|rank| sinks[(rank.0 * config.nics + nic) as usize]);
            record.sink = Local::new(ours.address, ours.len, ours.local_key);
            record.peer_sink = Remote::new(theirs.address, theirs.len, theirs.remote_key);
            let place = queues.marks.address() + 8 * marks.len() as u64;
            match transport.parts(id) {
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

    /// Makes `record` that of an idle queue pair, and returns the marks for address `place`.
    fn connect(&self, record: &mut QpRecord, qp: &QpParts, place: u64) -> Vec<u64> {
        let mut marks = Vec::new();
        let mut queue = |side, parts: &QueueParts| {
            let capacity = with_nic!(self.nic, N => N::capacity(side, parts.depth));
            let layout = Layout {
                ring: WorkRing::new(parts.ring, parts.table, qp.number, parts.depth.0, qp.mtu),
                marks: place + 8 * marks.len() as u64,
                doorbell: parts.doorbell,
                record: parts.record,
                cq: parts.cq,
                cq_bell: parts.cq_bell,
                timeout: self.timeout,
                cq_number: parts.cq_number,
                cq_depth: parts.cq_depth,
                capacity,
                signal_every: Layout::signal_interval(capacity),
                ..Layout::zeroed()
            };
            let image = |index| mark_image(parts.depth, qp.position, index);
            marks.extend((0..padded_marks(parts.depth) as u32).map(image));
            QueueRecord { layout, counters: Counters::idle(qp.position, qp.psn) }
        };
        record.send = queue(Side::Send, &qp.send);
        record.receive = queue(Side::Receive, &qp.receive);
        record.fault = 0;
        marks
    }

    pub fn address(&self) -> u64 {
        self.records.address()
    }

    /// Changes the record of a queue pair that no kernel is using.
    fn edit(&self, qp: QpId, change: impl FnOnce(&mut QpRecord) -> Result<()>) -> Result<()> {
        let offset = (qp.peer.index() * self.qps + qp.index as usize) * size_of::<QpRecord>();
        let mut record: Vec<QpRecord> = self.records.read(offset, 1)?;
        record.iter_mut().next().map_or(Ok(()), change)?;
        self.records.write(offset, &record)
    }

    /// Makes kernels refuse a connected queue pair without a look at its rings, which may then go.
    pub fn shut(&self, qp: QpId) -> Result<()> {
        self.set_troubled(true);
        self.edit(qp, |record| {
            disconnect(record, ErrorKind::Completion(Status::WrFlushErr));
            Ok(())
        })
    }

    /// Gives a queue pair that has been shut new `parts`, of the same depths.
    pub fn reopen(&self, qp: QpId, parts: &QpParts) -> Result<()> {
        self.edit(qp, |record| {
            let place = record.send.layout.marks;
            let marks = self.connect(record, parts, place);
            self.marks.write((place - self.marks.address()) as usize, &marks)
        })
    }

    /// Whether a kernel has failed a queue pair since the last call, or one had failed before. It
    /// costs a copy of one word.
    pub fn may_have_failed(&self) -> Result<bool> {
        if self.alarm.read::<u64>(0, 1)? != [0] {
            self.set_troubled(true);
            self.alarm.write(0, &[0u64])?;
        }
        Ok(self.troubled.load(Relaxed))
    }

    pub fn set_troubled(&self, troubled: bool) {
        self.troubled.store(troubled, Relaxed);
    }

    /// The records of the queue pairs that have rings, between launches.
    pub fn connected(&self) -> Result<Vec<QpRecord>> {
        let mut records: Vec<QpRecord> = Vec::new();
        for run in &self.runs {
            let offset = run.start * size_of::<QpRecord>();
            records.append(&mut self.records.read(offset, run.len())?);
        }
        records.retain(|record| record.send.layout.cq != 0);
        Ok(records)
    }
}
