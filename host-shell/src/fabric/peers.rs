//! Peer memory: the buffers of a host's ranks, mapped for each other's kernels.

use crate::gpu::{Gpu, MappedMemory, Memory};
use crate::job::Job;
use crate::transport::{Locator, SharedMemory};
use crate::{Config, Error, GpuKind, Rank, Region, Result};
use std::collections::HashMap;
use std::sync::Arc;
use wavebell_core::raw::{Paths, RegionRecord};

pub(super) struct PeerMemory {
    paths: Paths,
    /// The ranks whose buffers are mapped here, which may include this one.
    near: Vec<Rank>,
    mappings: HashMap<u64, Vec<MappedMemory>>,
}

impl PeerMemory {
    /// All ranks call this together. `peers` are those that this one is connected to.
    pub fn new(job: &Job, gpu: &Gpu, config: &Config, peers: &[Rank]) -> Result<Self> {
        let mut memory = Self { paths: Paths::QUEUES, near: Vec::new(), mappings: HashMap::new() };
        if config.peer_memory {
            memory.near.extend(peers.iter().filter(|&&peer| job.host_of(peer) == job.host()));
            // A GPU's atomics need not be atomic with a NIC's. Nor are those of two NVIDIA GPUs on
            // the host's memory. So if any rank's atomics must take a NIC, all do.
            let needs_nic = memory.near.len() < peers.len() || gpu.kind() == GpuKind::Nvidia;
            memory.paths =
                if job.sum(needs_nic.into())? == 0 { Paths::MEMORY } else { Paths::MIXED };
        }
        Ok(memory)
    }

    pub fn paths(&self) -> Paths {
        self.paths
    }

    /// Maps the near ranks' parts of `region`, together with all ranks, and enters the addresses in
    /// `records`. A part that is not `shared` is left to the NIC, which guards it.
    pub fn map(
        &mut self,
        job: &Job,
        gpu: &Gpu,
        region: Region,
        shared: Option<&Memory>,
        records: &mut [RegionRecord],
    ) -> Result<()> {
        if self.paths == Paths::QUEUES {
            return Ok(());
        }
        let mine = shared.and_then(Memory::host).map(|memory| memory.locator()).transpose()?;
        let mine = mine.unwrap_or(bytemuck::Zeroable::zeroed());
        let all: Vec<Locator> =
            bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::bytes_of(&mine))?);
        let (nics, mut mappings) = (records.len() / all.len(), Vec::new());
        for &rank in self.near.iter().filter(|rank| all[rank.index()].process != 0) {
            let records = &mut records[rank.index() * nics..][..nics];
            let mut address = records[0].address.0;
            if rank != job.rank() {
                let theirs = SharedMemory::open(all[rank.index()]).map_err(|error| {
                    Error::Transport(format!("cannot map the memory of rank {rank}: {error}"))
                })?;
                let mapping = MappedMemory::new(gpu, Arc::new(theirs))?;
                address = mapping.address();
                mappings.push(mapping);
            }
            records.iter_mut().for_each(|record| record.mapped = address);
        }
        self.mappings.insert(region.0, mappings);
        Ok(())
    }

    /// The peers' memory that is mapped here, with its address in kernels.
    pub fn mapped(&self) -> impl Iterator<Item = (u64, Arc<SharedMemory>)> {
        self.mappings.values().flatten().map(|mapped| (mapped.address(), Arc::clone(mapped.host())))
    }

    pub fn unmap(&mut self, region: Region) {
        self.mappings.remove(&region.0);
    }
}
