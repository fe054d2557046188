//! Peer memory: the buffers of a host's ranks, mapped for each other's kernels.

use super::topology::Peers;
use super::{Context, Symmetric};
use crate::job::Job;
use crate::memory::{AtomicsLock, Exports, Memory, Target};
use crate::os::lock;
use crate::transport::{MrId, Transport};
use crate::{Access, Config, Error, Gpu, Rank, Result, TransportKind};
use bytemuck::Pod;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use wavebell_core::raw::{Paths, RegionRecord};

/// The mapped ranks' parts of a region.
struct Mapping {
    parts: Vec<(Rank, Arc<Memory>)>,
    /// Whether on every rank all of them are mapped, and take atomics if `paths` says so.
    whole: bool,
}

pub(super) struct PeerMemory {
    /// The paths that calls take for as long as every mapping is complete.
    paths: Paths,
    /// Whether new buffers are in the GPU's own memory.
    on_device: bool,
    /// The ranks whose buffers are mapped here, which may include this one.
    near: Vec<Rank>,
    /// Whether some of them have no queue pair, so that no part of a region can be left to the NIC.
    needs_whole: bool,
    mappings: HashMap<MrId, Mapping>,
    /// For the atomics of soft copy engines.
    atomics_lock: Option<Arc<AtomicsLock>>,
}

impl PeerMemory {
    /// All ranks call this together.
    pub fn new(
        job: &Job,
        gpu: &Gpu,
        config: &Config,
        peers: &Peers,
        transport: &dyn Transport,
    ) -> Result<Self> {
        let mut this = Self {
            paths: Paths::QUEUES,
            on_device: false,
            near: Vec::new(),
            needs_whole: false,
            mappings: HashMap::new(),
            atomics_lock: None,
        };
        if !config.peer_memory {
            return Ok(this);
        }
        this.needs_whole = !job.holds_everywhere(peers.by_memory_only.is_empty())?;
        let is_near = |rank: &Rank| job.host_of(*rank) == job.host();
        this.near.extend(peers.all.iter().copied().filter(is_near));
        let owner = (0..job.size()).map(Rank).find(is_near).unwrap_or(job.rank());
        this.atomics_lock = Some(AtomicsLock::new(job, owner, config.timeout)?);

        let soft = transport.kind() == TransportKind::Soft;
        let word = if soft { Memory::on_device(gpu, 8) } else { transport.alloc(gpu, 8) };
        let tried = this.test_peer_access(job, word.ok().filter(|word| word.host().is_none()))?;
        // A GPU's atomics need not be atomic with a NIC's. So if any rank's must take a NIC, all do.
        let all_near = job.holds_everywhere(this.near.len() == peers.all.len())?;
        // Only requests trigger an injected fault, so with one, signals go through the NIC.
        if all_near && !job.holds_everywhere(!config.injects_failures())? {
            return Ok(Self { paths: Paths::PARTIAL, ..this });
        }
        // The soft NIC is slow on a GPU's memory, which is therefore only for jobs that leave it idle.
        let tried = tried.filter(|&atomics| !soft || all_near && atomics);
        this.on_device = tried.is_some();
        let atomics = job.holds_everywhere(all_near && tried.unwrap_or(!gpu.kind().is_nvidia()))?;
        this.paths = if atomics { Paths::MEMORY } else { Paths::MIXED };
        Ok(this)
    }

    /// Tests peer access with a `word` on each rank's GPU. Returns `None` if some rank cannot map
    /// its near peers' words, and else whether atomics reach them all.
    fn test_peer_access(&self, job: &Job, word: Option<Memory>) -> Result<Option<bool>> {
        let all_have_one = job.holds_everywhere(word.is_some())?;
        let Some(word) = word.filter(|_| all_have_one).map(Arc::new) else { return Ok(None) };
        let (exports, gpu) = (Exports::exchange(job, &word)?, word.gpu());
        let near = || self.near.iter().map(|&rank| exports.of(rank));
        let mapped = job.holds_everywhere(near().all(|export| export.map(gpu).is_ok()))?;
        let atomics = job.holds_everywhere(near().all(|export| export.takes_atomics_of(gpu)))?;
        Ok(mapped.then_some(atomics))
    }

    pub fn near(&self) -> &[Rank] {
        &self.near
    }

    pub fn paths(&self) -> Paths {
        if self.mappings.values().all(|mapping| mapping.whole) {
            self.paths
        } else {
            Paths::PARTIAL
        }
    }

    /// The function that allocates memory which the near ranks can map, if peer memory is in use.
    pub fn allocator(&self) -> Option<fn(&Gpu, usize) -> Result<Memory>> {
        let allocate = if self.on_device { Memory::on_device } else { Memory::on_host };
        (self.paths != Paths::QUEUES).then_some(allocate)
    }

    /// Maps the near ranks' parts of `region`, together with all ranks, and stores the addresses in
    /// `records`. Two kinds of part are left to the NIC: one whose access the NIC has to enforce,
    /// and user memory that cannot be mapped. `accesses` has that of each rank's part.
    pub fn map(
        &mut self,
        job: &Job,
        region: MrId,
        memory: &Arc<Memory>,
        accesses: &[Access],
        records: &mut [RegionRecord],
    ) -> Result<()> {
        if self.paths == Paths::QUEUES {
            return Ok(());
        }
        let (exports, gpu) = (Exports::exchange(job, memory)?, memory.gpu());
        let open = self.near.iter().filter(|rank| accesses[rank.index()] == Access::Full);
        let parts = open.filter_map(|&rank| match exports.of(rank).map(gpu) {
            Ok(part) => Some(Ok((rank, part))),
            Err(_) if exports.of(rank).is_users() => None,
            Err(error) => {
                Some(Err(Error::unreachable(rank, format!("map the memory of rank {rank}"))(error)))
            }
        });
        let parts: Vec<_> = job.together(parts.collect())?;
        let atomics = self.paths != Paths::MEMORY
            || parts.iter().all(|(rank, _)| exports.of(*rank).takes_atomics_of(gpu));
        let whole = job.holds_everywhere(atomics && parts.len() == self.near.len())?;
        if self.needs_whole && !whole {
            let problem = "the ranks of a host can reach this buffer only through the NIC, so it must \
                           be `full`";
            return Err(Error::setting("connections", problem));
        }
        let nics = records.len() / accesses.len();
        for (rank, part) in &parts {
            let records = &mut records[rank.index() * nics..][..nics];
            records.iter_mut().for_each(|record| record.mapped = part.address());
        }
        self.mappings.insert(region, Mapping { parts, whole });
        Ok(())
    }

    /// What a soft copy engine can reach, with its addresses in kernels: `own`, and all that is
    /// mapped here.
    pub fn targets<'a>(&'a self, own: impl Iterator<Item = &'a Arc<Memory>>) -> Vec<(u64, Target)> {
        let mapped = self.mappings.values().flat_map(|mapping| &mapping.parts);
        let target = |memory: &Arc<Memory>| {
            let atomics_lock = self.atomics_lock.clone().filter(|_| memory.host().is_none());
            (memory.address(), Target::from(memory).with_lock(atomics_lock))
        };
        own.chain(mapped.map(|(_, part)| part)).map(target).collect()
    }

    pub fn unmap(&mut self, region: MrId) {
        self.mappings.remove(&region);
    }
}

/// What a put into peer memory is measured against: `memcpy` or the GPU's device-to-device copy of
/// `from` into `to` at `peer`, `times` times in a row. Gives the time and whether that array is
/// in a GPU's memory, or nothing if it is not mapped here.
#[allow(unsafe_code)]
pub fn platform_copy<T: Pod>(
    context: &Context,
    (peer, to): (Rank, &Symmetric<T>),
    from: &Symmetric<T>,
    times: u32,
) -> Result<Option<(Duration, bool)>> {
    let [to_bytes, from_bytes] = [to, from].map(|array| array.sym().byte_range());
    let memories = lock(&context.memories);
    let part = |rank, array: &Symmetric<T>, end| {
        let parts = &memories.peers.mappings.get(&MrId(array.buffer.region.index()))?.parts;
        parts.iter().find(|(owner, part)| *owner == rank && part.len() as u64 >= end)
    };
    let parts = part(peer, to, to_bytes.end).zip(part(context.rank(), from, from_bytes.end));
    let Some(((_, target), (_, source))) = parts else { return Ok(None) };
    let len = to.sym().byte_len().min(from.sym().byte_len()) as usize;
    let (to, from) = (target.address() + to_bytes.start, source.address() + from_bytes.start);
    // SAFETY: both lie within buffers that are mapped here, and the lock keeps them so.
    unsafe { context.gpu.copy(to, from, len, times) }
        .map(|time| Some((time, target.host().is_none())))
}
