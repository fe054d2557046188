//! A kernel's view of its job: its rank, its place in the launch, and its queues and buffers.
#![allow(unsafe_code)]

use crate::arch::{self, Thread};
use crate::launch::LaunchRecord;
use crate::memory::RegionRecord;
use crate::{Error, ErrorKind, Memory, Nic, Qp, Rank, Refusal, Region, Result, Sym};
use bytemuck::{Pod, Zeroable};
use core::marker::PhantomData;

/// What a launch tells every kernel, ahead of its own arguments.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct NetRecord {
    /// The address of `ranks * qps` [`QpRecord`](crate::raw::QpRecord)s, by peer and then by index.
    pub qp_table: u64,
    /// The address of `regions * ranks * nics` [`RegionRecord`]s, in that order, and then of those
    /// of one more region, which are zero.
    pub region_table: u64,
    /// The address of the word that takes the first error that a thread returns. If the launch has
    /// a kernel's number, that is the first word of a [`Diagnostics`](crate::raw::Diagnostics).
    pub status: u64,
    /// This rank.
    pub rank: Rank,
    /// The ranks in the job.
    pub ranks: u32,
    /// The queue pairs to each peer.
    pub qps: u32,
    /// The NICs of each rank.
    pub nics: u32,
    /// The regions in the table.
    pub regions: u32,
    /// The blocks of the launch.
    pub blocks: u32,
    /// The threads in each block.
    pub threads: u32,
    /// The heap's scratch region plus 1, or 0 if there is none.
    pub scratch: u16,
    /// How one-sided calls travel.
    pub paths: Paths,
    /// The address of the SDMA queue's record, or 0 if there is none.
    pub sdma: u64,
}

/// How one-sided calls travel. It is the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Paths(u16);

impl Paths {
    /// All go through the queues.
    pub const QUEUES: Self = Self(0);
    /// Atomics go through the queues, and the rest through peer memory where there is any.
    pub const MIXED: Self = Self(1);
    /// All go through peer memory.
    pub const MEMORY: Self = Self(2);
    /// Signals and atomics go through the queues, where they cannot overtake a put to a buffer that
    /// is not mapped, and the rest through peer memory where there is any.
    pub const PARTIAL: Self = Self(3);
}

/// What each thread of a kernel is given: its place in the job and in the launch, and access to its
/// queue pairs and buffers.
///
/// ```
/// use wavebell_core::{Net, Nic, Rank, Result, Sym};
///
/// /// The first thread of the launch tells the next rank who this one is.
/// fn introduce<N: Nic>(net: Net<N>, word: Sym<u32>) -> Result<()> {
///     if net.block() == 0 && net.thread() == 0 {
///         let next = Rank((net.rank().0 + 1) % net.ranks());
///         net.peer(next)?.put_value(word, net.rank().0)?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Net<'k, N> {
    pub(crate) record: NetRecord,
    pub(crate) thread: Thread<'k>,
    pub(crate) launch: LaunchRecord,
    /// The numbers of the block and of the thread in it, over all dimensions.
    pub(crate) numbers: [u32; 2],
    /// Which slot of the scratch memory is the thread's, plus 1, or 0 for the one with its number.
    pub(crate) landing: u32,
    nic: PhantomData<N>,
}

impl<'k, N: Nic> Net<'k, N> {
    /// # Safety
    /// The record's tables are as its fields say, for family `N`, and outlive `'k`.
    #[inline(always)]
    pub(crate) unsafe fn new(record: NetRecord, launch: LaunchRecord, thread: Thread<'k>) -> Self {
        let numbers = [thread.block(), thread.index()];
        Self { record, thread, launch, numbers, landing: 0, nic: PhantomData }
    }

    /// The same, for a long call. What that works out from the thread's number then stays within it,
    /// and takes no registers throughout the caller's loops.
    #[inline(always)]
    pub(crate) fn here(mut self) -> Self {
        self.numbers[1] = arch::opaque(self.numbers[1]);
        self
    }

    /// This rank.
    #[doc(alias = "shmem_my_pe")]
    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.record.rank
    }

    /// The number of ranks in the job.
    #[doc(alias = "shmem_n_pes")]
    #[inline(always)]
    pub fn ranks(&self) -> u32 {
        self.record.ranks
    }

    /// The number of queue pairs to each peer.
    #[inline(always)]
    pub fn qps(&self) -> u32 {
        self.record.qps
    }

    /// This thread's block. In a launch of several dimensions, x counts fastest.
    #[inline(always)]
    pub fn block(&self) -> u32 {
        self.numbers[0]
    }

    /// The number of blocks in the launch.
    #[inline(always)]
    pub fn blocks(&self) -> u32 {
        self.record.blocks
    }

    /// This thread's index in its block. In a block of several dimensions, x counts fastest.
    #[inline(always)]
    pub fn thread(&self) -> u32 {
        self.numbers[1]
    }

    /// The number of threads in a block.
    #[inline(always)]
    pub fn threads(&self) -> u32 {
        self.record.threads
    }

    /// This thread's index in its wave.
    #[inline(always)]
    pub fn lane(&self) -> u32 {
        self.thread.lane()
    }

    /// The number of lanes in a full wave.
    #[inline(always)]
    pub fn wave_width(&self) -> u32 {
        self.thread.wave_width()
    }

    /// Waits for all threads of the block, and orders their earlier stores before what any of them
    /// does next, a post included. Every thread that has not returned must reach the same call.
    #[doc(alias = "__syncthreads")]
    #[inline(always)]
    pub fn sync_block(&self) {
        self.thread.sync_block();
    }

    /// A steady clock. The host's `Gpu::clock_rate` gives its ticks in a second.
    #[inline(always)]
    pub fn clock(&self) -> u64 {
        self.thread.now()
    }

    /// Queue pair number `index` to `peer`, which may be this rank.
    #[inline(always)]
    pub fn qp(&self, peer: Rank, index: u32) -> Result<Qp<'k, N>> {
        if (peer.0 >= self.record.ranks) | (index >= self.record.qps) {
            return Err(Error::on_qp(ErrorKind::Refused(Refusal::NoSuchQp), peer, index));
        }
        // SAFETY: `peer` and `index` have just been checked against the job's size and the number
        // of QPs.
        Ok(unsafe { Qp::new(*self, peer, index) })
    }

    /// This rank's bytes of `region`.
    #[inline(always)]
    pub fn memory(&self, region: Region) -> Result<Memory<'k>> {
        // SAFETY: the rank and the NIC exist, and the host keeps its buffers through a launch.
        unsafe { Ok(Memory::new(self.region(region, self.record.rank, 0)?)) }
    }

    /// The handle of the `len` items at `pointer`, which points into this rank's symmetric memory. It
    /// searches all regions, so keep the result rather than call it in a loop.
    #[inline(always)]
    pub fn sym_at<T: Pod>(&self, pointer: *const T, len: u64) -> Result<Sym<T>> {
        for index in 1..self.record.regions {
            let untagged = Region::new(index, 0);
            // SAFETY: the row, the rank and NIC 0 exist.
            let record = unsafe {
                self.record(untagged, self.part(untagged, self.rank()) * self.record.nics)
            };
            let region = Region::new(index, record.tag());
            let offset = (pointer as u64).wrapping_sub(record.address.0);
            if offset < record.tagged(region).len {
                return Ok(Sym::new(region, offset, len));
            }
        }
        Err(Refusal::NotSymmetric.into())
    }

    /// # Safety
    /// `rank` and `nic` exist.
    #[inline(always)]
    pub(crate) unsafe fn region(
        &self,
        region: Region,
        rank: Rank,
        nic: u32,
    ) -> Result<RegionRecord> {
        // SAFETY: the caller guarantees that the rank and the NIC exist, and `part` gives a row of
        // the table.
        let record =
            unsafe { self.record(region, self.part(region, rank) * self.record.nics + nic) };
        if !(self.has(region) & record.is_current()) {
            return Err(Refusal::NoSuchRegion.into());
        }
        Ok(record)
    }

    /// The index in the table of `rank`'s part of `region`. A region whose index is out of range
    /// gets the last row, which is empty.
    #[inline(always)]
    pub(crate) fn part(&self, region: Region, rank: Rank) -> u32 {
        self.record.regions.min(region.index()) * self.record.ranks + rank.0
    }

    /// A record with the tag of `region` taken out. It must not be used unless it then
    /// [is current](RegionRecord::is_current).
    ///
    /// # Safety
    /// The table has a record number `index`: one for each NIC of each part.
    #[inline(always)]
    pub(crate) unsafe fn record(&self, region: Region, index: u32) -> RegionRecord {
        let address =
            self.record.region_table + u64::from(index * size_of::<RegionRecord>() as u32);
        // SAFETY: the table is smaller than 4 GiB, and the host changes no row that a running
        // kernel may use. Loading two halves takes a GPU two loads, instead of one for each field.
        let halves = unsafe { [arch::constant(address), arch::constant(address + 16)] };
        bytemuck::cast::<[u128; 2], RegionRecord>(halves).tagged(region)
    }

    #[inline(always)]
    pub(crate) fn has(&self, region: Region) -> bool {
        region.index() < self.record.regions
    }
}
