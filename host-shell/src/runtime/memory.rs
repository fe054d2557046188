//! Allocating, registering and freeing a context's buffers.

use super::heap::Segment;
use super::peers::PeerMemory;
use super::regions::Regions;
use super::topology::Peers;
use super::{Buffer, Context, Interface};
use crate::config::within;
use crate::job::Job;
use crate::limits::MAX_BUFFER_BYTES;
use crate::memory::{Memory, check_fits};
use crate::os::lock;
use crate::sdma::Reach;
use crate::transport::{MrId, Transport};
use crate::{Access, Config, Error, Gpu, GpuKind, Region, Result};
use std::sync::{Arc, MutexGuard};
use wavebell_core::raw::{NetRecord, RegionRecord};

/// Each thread of a launch has this much scratch memory.
const SCRATCH_BYTES: u64 = 16;

pub(super) struct Memories {
    pub regions: Regions,
    pub peers: PeerMemory,
    pub segments: Vec<Segment>,
    /// The least that the heap grows by, if kernels name its arrays by pointers.
    pub pointer_segment: Option<u64>,
    scratch: Option<Region>,
    _sink: Arc<Memory>,
}

impl Memories {
    /// All ranks call this together. It also returns the sinks' record for each rank and NIC.
    pub fn new(
        job: &Job,
        gpu: &Gpu,
        config: &Config,
        peers: &Peers,
        transport: &dyn Transport,
        interface: Interface,
    ) -> Result<(Self, Vec<RegionRecord>)> {
        let peers = PeerMemory::new(job, gpu, config, peers, transport)?;
        let sink = Arc::new(transport.alloc(gpu, 8)?);
        let sinks = transport.register(job, MrId::SINK, &sink, Access::Full)?;
        let tag_bits =
            if interface == Interface::C { Region::SHORT_TAG_BITS } else { Region::TAG_BITS };
        let regions = Regions::new(job, gpu, config, (1 << tag_bits) - 1)?;
        let (segments, pointer_segment, scratch) = (Vec::new(), None, None);
        Ok((Self { regions, peers, segments, pointer_segment, scratch, _sink: sink }, sinks))
    }
}

/// A context whose memory is locked for one collective call.
pub(super) struct Allocator<'c> {
    pub context: &'c Context,
    pub state: MutexGuard<'c, Memories>,
}

impl Context {
    pub(super) fn allocator(&self) -> Allocator<'_> {
        Allocator { context: self, state: lock(&self.memories) }
    }

    /// Allocates `len` zeroed bytes and registers them with the NICs, together with all ranks.
    /// Their sizes may differ. Kernels may be running.
    #[doc(alias = "ibv_reg_mr")]
    pub fn alloc(&self, len: u64, access: Access) -> Result<Buffer> {
        self.allocator().alloc(len, access)
    }

    /// Registers the caller's own `len` bytes at `start`, together with all ranks. Their sizes may
    /// differ, and they keep their contents. If one rank's are refused, all are.
    ///
    /// `start` is an address in kernels, with any alignment: on a GPU a device pointer, anywhere
    /// within an allocation, and on the CPU ordinary memory.
    ///
    /// # Safety
    /// The bytes stay readable and writable, and no Rust reference to them is used while a peer or
    /// a kernel may write them. That lasts until [`free`](Self::free) or [`close`](Self::close)
    /// returns `Ok`, or else until all ranks' contexts have been dropped. The [`Buffer`] is not used
    /// once the bytes are gone.
    #[allow(unsafe_code)]
    #[doc(alias = "nvshmemx_buffer_register")]
    pub unsafe fn register(&self, start: *mut u8, len: u64) -> Result<Buffer> {
        let mut allocator = self.allocator();
        let memory = within("size", len, 0, MAX_BUFFER_BYTES).and_then(|()| match len {
            // A NIC registers at least one byte.
            0 => allocator.new_memory(0),
            // SAFETY: the caller guarantees that the bytes last for as long as the buffer is used.
            _ => unsafe { Memory::of_user(&self.gpu, start, len as usize) },
        });
        allocator.register(memory, Access::Full)
    }

    /// Frees a buffer, together with all ranks. Each first waits as [`drain`](Self::drain) does, and
    /// leaves any error for a later call. Kernels refuse the buffer's handle from then on.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn free(&self, buffer: Buffer) -> Result<()> {
        self.allocator().free(buffer)
    }
}

impl Allocator<'_> {
    /// Tells later kernels, and a soft copy engine, of the memory as it is now.
    pub fn publish(&self) -> Result<()> {
        let Context { queues, config, job, .. } = self.context;
        let sdma = queues.sdma();
        sdma.iter().for_each(|sdma| sdma.allow(self.reach()));
        lock(&self.context.published).set_net(NetRecord {
            qp_table: queues.address(),
            region_table: self.state.regions.address(),
            status: self.context.status.address(),
            rank: job.rank(),
            ranks: job.size(),
            qps: config.qps,
            nics: config.nics,
            regions: self.state.regions.row_count(),
            blocks: 0,
            threads: 0,
            scratch: self.state.scratch.map_or(0, |scratch| scratch.index() as u16 + 1),
            paths: self.state.peers.paths(),
            sdma: sdma.map_or(0, |sdma| sdma.address()),
        })
    }

    fn reach(&self) -> Reach {
        self.state.peers.targets(self.state.regions.buffers().map(|(_, memory)| memory))
    }

    /// Allocates the scratch memory, together with all ranks, unless there is one.
    pub fn reserve_scratch(&mut self) -> Result<()> {
        if self.state.scratch.is_some() {
            return Ok(());
        }
        // This is more threads than can be resident.
        let threads = if self.context.gpu.kind() == GpuKind::Cpu { 1 << 16 } else { 1 << 20 };
        let memory = self.checked_memory(SCRATCH_BYTES * threads)?;
        // Kernels are told only its index, so its tag is 0. It is never freed.
        let region = Region::new(self.state.regions.next_buffer()?.index(), 0);
        self.register_as(region, memory, Access::Full)?;
        self.state.scratch = Some(region);
        self.publish()
    }

    pub fn alloc(&mut self, len: u64, access: Access) -> Result<Buffer> {
        let memory = self.checked_memory(len)?;
        self.register(memory, access)
    }

    /// The outer error is the same on every rank. The inner one is this rank's alone.
    fn checked_memory(&self, len: u64) -> Result<Result<Memory>> {
        let shared = self.state.regions.buffers().filter_map(|(_, memory)| memory.host());
        let held = shared.filter(|memory| memory.allocated).map(|memory| memory.len() as u64).sum();
        check_fits(&self.context.job, "size", "buffers", len.min(MAX_BUFFER_BYTES), held)?;
        Ok(within("size", len, 0, MAX_BUFFER_BYTES).and_then(|()| self.new_memory(len as usize)))
    }

    /// Zeroed bytes where this rank's NICs and its mapped peers can reach them.
    fn new_memory(&self, len: usize) -> Result<Memory> {
        let Context { gpu, queues, .. } = self.context;
        let allocate = self.state.peers.allocator();
        allocate.map_or_else(|| queues.transport.alloc(gpu, len), |allocate| allocate(gpu, len))
    }

    /// Registers `memory` as a buffer, together with all ranks, if all have theirs.
    pub fn register(&mut self, memory: Result<Memory>, access: Access) -> Result<Buffer> {
        let region = self.state.regions.next_buffer()?;
        let buffer = self.register_as(region, memory, access)?;
        self.publish().map(|()| buffer)
    }

    fn register_as(
        &mut self,
        region: Region,
        memory: Result<Memory>,
        access: Access,
    ) -> Result<Buffer> {
        let Context { job, queues, interface, .. } = self.context;
        let (id, state) = (MrId(region.index()), &mut *self.state);
        let register = || -> Result<_> {
            let memory = memory.and_then(|memory| match memory.host() {
                Some(_) => queues.admit_host_memory().map(|()| memory),
                None => Ok(memory),
            });
            let memory = Arc::new(job.together(memory)?);
            let accesses = job.all_gather(&[access as u8])?;
            let accesses: Vec<_> = accesses.into_iter().map(Access::from_byte).collect();
            if accesses.contains(&Access::NoAtomics) {
                job.together(queues.admit_buffer_without_atomics())?;
            }
            let mut records = queues.transport.register(job, id, &memory, access)?;
            let mapped = state.peers.map(job, id, &memory, &accesses, &mut records);
            mapped.inspect_err(|_| queues.transport.deregister(id))?;
            // Every rank that needs it has opened it by now.
            memory.close_file();
            state.regions.add_buffer(region, Arc::clone(&memory), records)?;
            Ok(Buffer { region, memory })
        };
        register().map_err(|error| interface.adapt(error))
    }

    pub fn free(&mut self, buffer: Buffer) -> Result<()> {
        if !self.state.regions.holds(buffer.region, &buffer.memory) {
            return Err(Error::setting("buffer", "it belongs to another fabric or context"));
        }
        let _launches = self.context.quiesce()?;
        self.context.job.agree(&[("buffer", buffer.region.0)])?;
        self.release(&[buffer.region.index()])
    }

    pub fn release_all(&mut self) -> Result<()> {
        self.release(&self.state.regions.buffers().map(|(index, _)| index).collect::<Vec<_>>())
    }

    /// Lets go of all ranks' parts of the buffers in these rows, which no rank uses any more.
    pub fn release(&mut self, rows: &[u32]) -> Result<()> {
        let Context { job, queues, .. } = self.context;
        for id in rows.iter().copied().map(MrId) {
            queues.transport.deregister(id);
            self.state.peers.unmap(id);
        }
        // A GPU's memory may not be freed while another process has it open.
        let closed = self.publish().and_then(|()| Ok(job.barrier()?));
        rows.iter().try_for_each(|&index| self.state.regions.remove(index))?;
        closed.and(self.publish())
    }
}
