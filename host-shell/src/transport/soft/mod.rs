//! The soft NIC: one thread for each rank emulates its NICs, over memory that the ranks of one
//! machine share.
//!
//! It sees only what a NIC sees: rings, doorbells and registered memory. It is strict about them,
//! answers a mistake with the vendor's own error CQE, and flushes the rest.

mod engine;
mod execute;
mod jitter;
mod keys;
mod sender;
#[cfg(test)]
mod tests;

use super::{Counts, NicFault, QpId, QpResources, Transport};
use crate::error::limit_behind;
use crate::gpu::{Gpu, MappedMemory};
use crate::job::Job;
use crate::memory::{AtomicsLock, Exports, Memory};
use crate::os::{Locator, POLLS_BEFORE_SLEEP, SharedMemory, back_off, lock};
use crate::transport::MrId;
use crate::transport::rings::{Health, RingLayout, Segment};
use crate::{Access, Config, Error, Rank, Result, TransportKind};
use bytemuck::{Pod, Zeroable};
use engine::{Engine, NicState};
use keys::MemoryRegion;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use sender::SendQueue;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use wavebell_core::raw::RegionRecord;
use wavebell_core::{Address, QpNumber, Status};

/// What a rank tells a peer of its queues.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SegmentInfo {
    segment: Locator,
    /// The queue pairs in the segment.
    qps: u32,
    /// The first of those to the peer.
    first: u32,
}

/// What the host's threads share with the NIC's.
struct Shared {
    engine: Mutex<Engine>,
    /// How many threads are waiting for the engine's lock. The NIC's thread lets them go first.
    callers: AtomicU32,
    busy: AtomicBool,
    stopping: AtomicBool,
}

impl Shared {
    fn engine(&self) -> MutexGuard<'_, Engine> {
        self.callers.fetch_add(1, Relaxed);
        let engine = lock(&self.engine);
        self.callers.fetch_sub(1, Relaxed);
        engine
    }

    fn run(&self) {
        let mut turns = 0u32;
        while !self.stopping.load(Relaxed) {
            while self.callers.load(Relaxed) > 0 {
                thread::yield_now();
            }
            let mut engine = lock(&self.engine);
            let long_idle = turns >= POLLS_BEFORE_SLEEP;
            turns = if engine.pass(turns) { 0 } else { turns.saturating_add(1) };
            let asleep = long_idle && turns > 0 && !self.busy.load(Relaxed) && engine.is_drained();
            drop(engine);
            if asleep {
                thread::park_timeout(Duration::from_millis(20));
                turns = if self.busy.load(Relaxed) { 0 } else { turns };
            } else if turns > 0 {
                back_off(turns);
            }
        }
    }
}

pub(super) struct SoftNic {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    segment: Segment,
    mapping: MappedMemory,
    plan: RingLayout,
    /// The peers, in ascending order. The queue pairs to one peer are adjacent.
    peers: Vec<Rank>,
    qps: u32,
    nics: u32,
    timeout: Duration,
    has_jitter: bool,
    /// Made when memory is first registered that some rank cannot map.
    atomics_lock: Mutex<Option<Arc<AtomicsLock>>>,
}

/// Opens what `peer` has shared, or takes `own` if that is this rank.
fn open(
    job: &Job,
    peer: Rank,
    locator: Locator,
    own: &Arc<SharedMemory>,
) -> Result<Arc<SharedMemory>> {
    if peer == job.rank() {
        return Ok(Arc::clone(own));
    }
    SharedMemory::open(locator).map(Arc::new).map_err(|error| match job.check() {
        Err(gone) => gone.into(),
        Ok(()) if limit_behind(&error).is_some() => Error::os("map a peer's memory")(error),
        Ok(()) => Error::Transport(format!(
            "cannot map the memory of rank {peer}: {error}; the soft NIC needs all ranks to run \
             as one user and to see each other in /proc"
        )),
    })
}

impl SoftNic {
    /// An upper bound on the shared memory for the queues to `peers` ranks.
    pub fn footprint(config: &Config, peers: usize) -> u64 {
        RingLayout::new(config).segment_len(peers * config.qps as usize) as u64
    }

    pub fn connect(job: &Job, gpu: &Gpu, config: &Config, peers: &[Rank]) -> Result<Self> {
        let (plan, qps) = (RingLayout::new(config), config.qps as usize);
        let count = peers.len() * qps;
        let memory = Arc::new(SharedMemory::new(plan.segment_len(count))?);
        let segment = Segment { memory: Arc::clone(&memory), qps: count };
        if config.has_jitter() {
            segment.fill_with_noise();
        }
        (0..count).for_each(|slot| segment.port(plan, slot).initialise(plan.start));
        let mapping = MappedMemory::new(gpu, Arc::clone(&memory))?;

        let mine = SegmentInfo { segment: memory.locator()?, qps: count as u32, first: 0 };
        let mut segments = vec![mine; job.size() as usize];
        for (place, peer) in peers.iter().enumerate() {
            segments[peer.index()].first = (place * qps) as u32;
        }
        let segments: Vec<SegmentInfo> = job.exchange(&segments)?;

        let (mut senders, mut watched) = (Vec::new(), Vec::new());
        for &peer in peers {
            let info = segments[peer.index()];
            let theirs =
                Segment { memory: open(job, peer, info.segment, &memory)?, qps: info.qps as usize };
            for index in 0..config.qps {
                let local_end = segment.port(plan, senders.len());
                let remote_end = theirs.port(plan, (info.first + index) as usize);
                senders.push(SendQueue::new(
                    QpId { peer, index },
                    config.nic_of(index),
                    local_end,
                    remote_end,
                    plan.start,
                ));
            }
            // An old kernel may lack `pidfd_open`. A dead peer then shows as a timeout instead.
            let process = Pid::from_raw(info.segment.process as i32)
                .filter(|_| info.segment.process != mine.segment.process);
            watched.extend(
                process
                    .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
                    .map(|fd| (fd, theirs)),
            );
        }
        let neighbours =
            segments.iter().filter(|theirs| theirs.segment.process == mine.segment.process);
        let state = NicState::new(job.rank(), segment.clone(), config, neighbours.count() > 1);
        let shared = Arc::new(Shared {
            engine: Mutex::new(Engine::new(state, senders, watched)),
            callers: AtomicU32::new(0),
            busy: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        });
        let worker = Arc::clone(&shared);
        let thread = thread::Builder::new().name("wavebell-nic".into()).spawn(move || worker.run());
        let thread = Some(thread.map_err(Error::os("start the soft NIC's thread"))?);
        Ok(Self {
            shared,
            thread,
            segment,
            mapping,
            plan,
            peers: peers.into(),
            qps: config.qps,
            nics: config.nics,
            timeout: config.timeout,
            has_jitter: config.has_jitter(),
            atomics_lock: Mutex::default(),
        })
    }

    fn slot(&self, qp: QpId) -> Option<usize> {
        Some(self.peers.binary_search(&qp.peer).ok()? * self.qps as usize + qp.index as usize)
    }

    fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Transport for SoftNic {
    fn kind(&self) -> TransportKind {
        TransportKind::Soft
    }

    fn resources(&self, qp: QpId) -> Option<QpResources> {
        let port = self.segment.port(self.plan, self.slot(qp)?);
        Some(port.resources(self.mapping.address(), self.plan.start))
    }

    fn register(
        &self,
        job: &Job,
        region: MrId,
        memory: &Arc<Memory>,
        access: Access,
    ) -> Result<Vec<RegionRecord>> {
        let exports = Exports::exchange(job, memory)?;
        let mine = [fastrand::u16(..), access as u16];
        let all: Vec<[u16; 2]> = job.gather(&[mine])?;
        let mut atomics_lock = lock(&self.atomics_lock);
        if atomics_lock.is_none() && !exports.are_files() {
            *atomics_lock = Some(AtomicsLock::new(job, Rank(0), self.timeout)?);
        }
        let part = |(rank, [salt, access]): (Rank, [u16; 2])| {
            let export = exports.of(rank);
            let reach = || -> Result<_> {
                let step = format!("reach the memory of rank {rank} with the soft NIC");
                let target = export.reach(memory.gpu()).map_err(Error::unreachable(rank, step))?;
                Ok(target.with_lock(atomics_lock.clone().filter(|_| !export.is_file())))
            };
            let needed = rank == job.rank() || self.peers.binary_search(&rank).is_ok();
            Ok(MemoryRegion {
                memory: needed.then(reach).transpose()?,
                address: Address(export.address),
                len: export.len,
                access: Access::from_byte(access as u8),
                salt,
            })
        };
        let parts: Vec<MemoryRegion> =
            job.together((0..).map(Rank).zip(all).map(part).collect())?;
        let records = parts
            .iter()
            .flat_map(|part| (0..self.nics).map(|nic| part.record(region, nic)))
            .collect();
        self.shared.engine().state.keys.set(region, parts);
        Ok(records)
    }

    fn deregister(&self, region: MrId) {
        self.shared.engine().state.keys.set(region, Vec::new());
    }

    fn set_busy(&self, busy: bool) {
        self.shared.busy.store(busy, Relaxed);
        self.wake();
    }

    fn drain(&self) -> Vec<(QpId, Status)> {
        let mut turns = 0;
        loop {
            let mut engine = self.shared.engine();
            let moved = engine.pass(POLLS_BEFORE_SLEEP);
            if engine.is_drained() {
                return engine.retrying();
            }
            drop(engine);
            turns = POLLS_BEFORE_SLEEP.min(turns + 1);
            back_off(if moved { 0 } else { turns });
        }
    }

    fn finish_launch(&self) {
        if !self.has_jitter {
            self.drain();
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.segment.read(address - self.mapping.address(), bytes);
        Ok(())
    }

    /// The peer's NIC may still be using the old rings, so they are reset only by `connect_qp`.
    fn recreate_qp(&self, qp: QpId) -> Result<QpNumber> {
        let slot = self.slot(qp).ok_or_else(|| qp.unknown())?;
        Ok(self.shared.engine().stop(slot))
    }

    fn connect_qp(&self, qp: QpId, _: QpNumber) -> Result<()> {
        let slot = self.slot(qp).ok_or_else(|| qp.unknown())?;
        self.shared.engine().restart(slot, self.plan.start);
        Ok(())
    }

    fn cancel(&self) {
        self.shared.engine().cancel();
    }

    fn faults(&self) -> Vec<NicFault> {
        self.shared.engine().state.faults.clone()
    }

    fn counts(&self) -> Option<Counts> {
        let engine = self.shared.engine();
        Some(engine.state.counts.clone())
    }
}

impl Drop for SoftNic {
    fn drop(&mut self) {
        self.segment.set_health(Health::Gone);
        self.shared.stopping.store(true, Relaxed);
        self.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
