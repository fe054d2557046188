//! The soft NIC: a thread for each rank that plays its NICs, over memory shared between the ranks
//! of one machine.
//!
//! It sees only what a NIC sees: rings, doorbells and registered memory. It is strict about them,
//! answers a mistake with the vendor's own error CQE, and flushes the rest.

mod engine;
mod execute;
mod fault;
mod jitter;
mod keys;
pub(super) mod port;
mod sender;
#[cfg(test)]
mod tests;

pub use fault::Fault;

use super::shared::Locator;
use super::{Counts, NicFault, QpId, QpParts, SharedMemory, Transport, TransportKind};
use super::{Turns, together};
use crate::gpu::{Gpu, MappedMemory, Memory, Offers};
use crate::job::Job;
use crate::limits::machine::limit_behind;
use crate::sync::{AWAKE_TURNS, back_off, lock};
use crate::{Access, Config, Error, Rank, Region, Result};
use bytemuck::{Pod, Zeroable};
use engine::{Card, Engine};
use keys::Part;
use port::{Health, Plan, Segment};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use sender::Sender;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use wavebell_core::Address;
use wavebell_core::QpNumber;
use wavebell_core::raw::RegionRecord;

/// What a rank tells a peer of its queues.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Invitation {
    segment: Locator,
    /// The queue pairs in the segment.
    qps: u32,
    /// The first of those to the peer.
    first: u32,
}

/// What the host's threads share with the NIC's.
struct Shared {
    engine: Mutex<Engine>,
    /// How many want the engine. The NIC's thread would otherwise take it again at once.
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
            let drowsy = turns >= AWAKE_TURNS;
            turns = if engine.pass(turns) { 0 } else { turns.saturating_add(1) };
            let asleep = drowsy && turns > 0 && !self.busy.load(Relaxed) && engine.is_settled();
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
    plan: Plan,
    /// In order. The queue pairs to one peer lie side by side.
    peers: Vec<Rank>,
    qps: u32,
    nics: u32,
    timeout: Duration,
    has_jitter: bool,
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
        Plan::new(config).segment_len(peers * config.qps as usize) as u64
    }

    pub fn connect(job: &Job, gpu: &Gpu, config: &Config, peers: &[Rank]) -> Result<Self> {
        let (plan, qps) = (Plan::new(config), config.qps as usize);
        let count = peers.len() * qps;
        let memory = Arc::new(SharedMemory::new(plan.segment_len(count))?);
        let segment = Segment { memory: Arc::clone(&memory), qps: count };
        if config.has_jitter() {
            segment.fill_with_noise();
        }
        (0..count).for_each(|slot| segment.port(plan, slot).initialise(plan.start));
        let mapping = MappedMemory::new(gpu, Arc::clone(&memory))?;

        let mine = Invitation { segment: memory.locator()?, qps: count as u32, first: 0 };
        let mut invitations = vec![mine; job.size() as usize];
        for (place, peer) in peers.iter().enumerate() {
            invitations[peer.index()].first = (place * qps) as u32;
        }
        let invitations: Vec<Invitation> =
            bytemuck::pod_collect_to_vec(&job.all_to_all(bytemuck::cast_slice(&invitations))?);

        let (mut senders, mut watched) = (Vec::new(), Vec::new());
        for &peer in peers {
            let invitation = invitations[peer.index()];
            let theirs = Segment {
                memory: open(job, peer, invitation.segment, &memory)?,
                qps: invitation.qps as usize,
            };
            for index in 0..config.qps {
                let near = segment.port(plan, senders.len());
                let far = theirs.port(plan, (invitation.first + index) as usize);
                senders.push(Sender::new(
                    QpId { peer, index },
                    config.nic_of(index),
                    near,
                    far,
                    plan.start,
                ));
            }
            // Without this, which an old kernel may lack, a dead peer shows as a timeout instead.
            let process = Pid::from_raw(invitation.segment.process as i32)
                .filter(|_| invitation.segment.process != mine.segment.process);
            watched.extend(
                process
                    .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
                    .map(|fd| (fd, theirs)),
            );
        }
        let neighbours =
            invitations.iter().filter(|theirs| theirs.segment.process == mine.segment.process);
        let card = Card::new(job.rank(), segment.clone(), config, neighbours.count() > 1);
        let shared = Arc::new(Shared {
            engine: Mutex::new(Engine::new(card, senders, watched)),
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

    fn parts(&self, qp: QpId) -> Option<QpParts> {
        let port = self.segment.port(self.plan, self.slot(qp)?);
        Some(port.parts(self.mapping.address(), self.plan.start))
    }

    fn register(
        &self,
        job: &Job,
        region: Region,
        memory: &Arc<Memory>,
        access: Access,
    ) -> Result<Vec<RegionRecord>> {
        let offers = Offers::exchange(job, memory)?;
        let mine = [fastrand::u16(..), access as u16];
        let all: Vec<[u16; 2]> =
            bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::bytes_of(&mine))?);
        let turns = (!offers.are_files()).then(|| Turns::new(job, Rank(0), self.timeout));
        let turns = turns.transpose()?;
        let part = |(rank, [salt, access]): (Rank, [u16; 2])| {
            let offer = offers.of(rank);
            let reach = || match offer.reach(memory.gpu()) {
                Ok(target) => Ok(target.taking(turns.clone().filter(|_| !offer.is_file()))),
                Err(error) if error.is_usage() => Err(error),
                Err(error) => Err(Error::Transport(format!(
                    "the soft NIC cannot reach the memory of rank {rank}: {error}"
                ))),
            };
            let needed = rank == job.rank() || self.peers.binary_search(&rank).is_ok();
            Ok(Part {
                memory: needed.then(reach).transpose()?,
                address: Address(offer.address),
                len: offer.len,
                access: Access::ALL.get(usize::from(access)).copied().unwrap_or(Access::Private),
                salt,
            })
        };
        let parts: Vec<Part> = together(job, (0..).map(Rank).zip(all).map(part).collect())?;
        let records = parts
            .iter()
            .flat_map(|part| (0..self.nics).map(|nic| part.record(region, nic)))
            .collect();
        self.shared.engine().card.keys.set(region, parts);
        Ok(records)
    }

    fn deregister(&self, region: Region) {
        self.shared.engine().card.keys.set(region, Vec::new());
    }

    fn set_busy(&self, busy: bool) {
        self.shared.busy.store(busy, Relaxed);
        self.wake();
    }

    fn settle(&self) {
        for turns in 0.. {
            let mut engine = self.shared.engine();
            let moved = engine.pass(AWAKE_TURNS);
            if engine.is_settled() {
                return;
            }
            drop(engine);
            back_off(if moved { 0 } else { turns.min(AWAKE_TURNS) });
        }
    }

    fn finish_launch(&self) {
        if !self.has_jitter {
            self.settle();
        }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.segment.read(address - self.mapping.address(), bytes);
        Ok(())
    }

    /// The peer's NIC may still be at the old end's rings, so those stay as they are for now.
    fn renew(&self, qp: QpId) -> Result<QpNumber> {
        let slot = self.slot(qp).ok_or_else(|| qp.unknown())?;
        Ok(self.shared.engine().stop(slot))
    }

    fn rejoin(&self, qp: QpId, _: QpNumber) -> Result<()> {
        let slot = self.slot(qp).ok_or_else(|| qp.unknown())?;
        self.shared.engine().restart(slot, self.plan.start);
        Ok(())
    }

    fn cancel(&self) {
        self.shared.engine().cancel();
    }

    fn faults(&self) -> Vec<NicFault> {
        self.shared.engine().card.faults.clone()
    }

    fn counts(&self) -> Option<Counts> {
        let engine = self.shared.engine();
        Some(engine.card.counts.clone())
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
