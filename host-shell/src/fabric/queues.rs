//! The queue pairs' records and marks in device memory.

use crate::gpu::{DeviceMemory, Gpu};
use crate::transport::{QpId, QpParts, QueueParts, Transport};
use crate::{Config, Rank, Result};
use bytemuck::Zeroable;
use wavebell_core::raw::{
    Counters, Format, Layout, Progress, QpRecord, QueueRecord, RegionRecord, Side, mark_image,
    mark_words,
};
use wavebell_core::{Error, ErrorKind, Local, Refusal, Remote, WorkRing, with_nic};

/// A record for each rank and index, whether connected or not.
pub(super) struct Queues {
    records: DeviceMemory,
    _marks: DeviceMemory,
    count: usize,
}

/// Lays out one queue after another.
struct Builder<'a> {
    config: &'a Config,
    timeout: u64,
    marks_address: u64,
    marks: Vec<u64>,
}

/// The words that a ring's marks take, so that each ring's start on a line of their own.
fn padded_marks(depth: wavebell_core::raw::Depth) -> usize {
    (mark_words(depth) as usize).next_multiple_of(16)
}

impl Builder<'_> {
    fn queue(&mut self, side: Side, qp: &QpParts, parts: &QueueParts) -> QueueRecord {
        let marks = self.marks_address + 8 * self.marks.len() as u64;
        let image = |index| mark_image(parts.depth, qp.position, index);
        self.marks.extend((0..padded_marks(parts.depth) as u32).map(image));
        let capacity = with_nic!(self.config.nic, N => N::capacity(side, parts.depth));
        let layout = Layout {
            ring: WorkRing::new(parts.ring, parts.table, qp.number, parts.depth.0, qp.mtu),
            marks,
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
        QueueRecord { layout, counters: Counters::idle(qp.position, qp.psn) }
    }
}

impl Queues {
    /// `sinks` has a word's record for each rank and NIC.
    pub fn new(
        gpu: &Gpu,
        config: &Config,
        transport: &dyn Transport,
        rank: Rank,
        sinks: &[RegionRecord],
    ) -> Result<Self> {
        let ranks = sinks.len() as u32 / config.nics;
        let ids = (0..ranks)
            .flat_map(|peer| (0..config.qps).map(move |index| QpId { peer: Rank(peer), index }));
        let all: Vec<_> = ids.map(|id| (id, transport.parts(id))).collect();
        let connected = all.iter().filter_map(|(_, parts)| parts.as_ref());
        let words: usize =
            connected.map(|qp| padded_marks(qp.send.depth) + padded_marks(qp.receive.depth)).sum();
        let marks = DeviceMemory::uninitialised(gpu, 8 * words)?;
        let timeout = (config.timeout.as_secs_f64() * gpu.clock_rate() as f64) as u64;
        let mut builder =
            Builder { config, timeout, marks_address: marks.address(), marks: Vec::new() };

        let mut records = Vec::new();
        for (QpId { peer, index }, parts) in all {
            let mut record = QpRecord::zeroed();
            let nic = config.nic_of(index);
            (record.peer, record.index, record.nic) = (peer, index, nic);
            let [ours, theirs] =
                [rank, peer].map(|rank| sinks[(rank.0 * config.nics + nic) as usize]);
            record.sink = Local::new(ours.address, ours.len, ours.local_key);
            record.peer_sink = Remote::new(theirs.address, theirs.len, theirs.remote_key);
            if let Some(parts) = parts {
                record.send = builder.queue(Side::Send, &parts, &parts.send);
                record.receive = builder.queue(Side::Receive, &parts, &parts.receive);
            } else {
                record.fault =
                    Error::on_qp(ErrorKind::Refused(Refusal::NoSuchQp), peer, index).to_bits();
                record.send.counters.progress = Progress::DEAD;
                record.receive.counters.progress = Progress::DEAD;
            }
            records.push(record);
        }
        marks.write(0, &builder.marks)?;
        Ok(Self { records: DeviceMemory::new(gpu, &records)?, _marks: marks, count: records.len() })
    }

    pub fn address(&self) -> u64 {
        self.records.address()
    }

    /// The records of the connected queue pairs, between launches.
    pub fn connected(&self) -> Result<Vec<QpRecord>> {
        let mut records: Vec<QpRecord> = self.records.read(0, self.count)?;
        records.retain(|record| record.send.layout.cq != 0);
        Ok(records)
    }
}
