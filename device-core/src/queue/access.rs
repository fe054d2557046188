//! Safe access to a queue pair's memory, so that the protocol around it needs no `unsafe`.
//!
//! Every address comes from a [`QpRecord`] that the host wrote, and every index is masked to its
//! ring. A queue pair that is not connected has null addresses. It starts out failed, and the
//! protocol checks that flag before it uses any address.
#![allow(unsafe_code)]

use super::record::{Layout, Placement, QpRecord, QueueRecord};
use crate::arch::{self, DeviceWord, Thread};
use crate::deadline::TimeoutWords;
use crate::error::Subject;
use crate::ids::Position;
use crate::nic::{CqeBytes, Doorbell, Side, Wqe};
use crate::{Local, Net, Nic, Rank, Remote};
use bytemuck::Pod;
use core::marker::PhantomData;
use core::mem::offset_of;

/// A [`QpRecord`] in device memory.
#[derive(Clone, Copy)]
pub struct QpState<'k, N> {
    address: u64,
    pub thread: Thread<'k>,
    nic: PhantomData<N>,
}

/// One of its two [`QueueRecord`]s.
#[derive(Clone, Copy)]
pub struct Queue<'k, N> {
    pub qp: QpState<'k, N>,
    pub side: Side,
    /// It is loaded at once, alongside the first access to the queue. The compiler drops the fields
    /// that a call does not use.
    layout: Layout,
}

impl<'k, N: Nic> QpState<'k, N> {
    /// # Safety
    /// `offset` is that of a record in the queue pair table of `net`. The record, and the rings and
    /// doorbells that it points to, stay mapped for `'k`.
    #[inline(always)]
    pub unsafe fn at(net: &Net<'k, N>, offset: u32) -> Self {
        let address = net.record.qp_table + u64::from(offset);
        Self { address, thread: net.thread, nic: PhantomData }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.address
    }

    /// The same state, for a function that is not inlined. An AMD GPU passes arguments in vector
    /// registers, and this moves the address back to scalar ones. One lane calls it.
    #[inline(always)]
    pub fn uniform(self) -> Self {
        Self { address: arch::uniform64(self.address), ..self }
    }

    #[inline(always)]
    fn constant<T: Pod>(self, offset: usize) -> T {
        // SAFETY: the record is mapped, and each caller passes the offset of a field of type `T`
        // that does not change while a kernel runs.
        unsafe { arch::constant(self.address + offset as u64) }
    }

    #[inline(always)]
    fn word(self, offset: usize) -> DeviceWord {
        // SAFETY: the record is mapped, and each caller passes the offset of one of its 64-bit
        // fields.
        unsafe { DeviceWord::at(self.address + offset as u64) }
    }

    #[inline(always)]
    pub fn queue(self, side: Side) -> Queue<'k, N> {
        let start = self.address + (offset(side) + offset_of!(QueueRecord, layout)) as u64;
        let mut pieces = [0u128; 8];
        // SAFETY: the record is mapped, and a layout is that long and aligned to its size.
        unsafe {
            // An AMD GPU would reuse the registers of the half that it does not need, and so wait
            // for the load too soon.
            let halves: [u64; 2] = [arch::constant_here(start), arch::constant_here(start + 8)];
            pieces[0] = bytemuck::cast(halves);
            arch::unrolled::<7>(
                #[inline(always)]
                |i| pieces[i + 1] = arch::constant_here(start + 16 * (i as u64 + 1)),
            );
        }
        Queue { qp: self, side, layout: bytemuck::cast(pieces) }
    }

    #[inline(always)]
    pub fn peer(self) -> Rank {
        self.constant(offset_of!(QpRecord, peer))
    }

    #[inline(always)]
    pub fn nic(self) -> u32 {
        self.constant(offset_of!(QpRecord, nic))
    }

    #[inline(always)]
    pub fn index(self) -> u32 {
        self.constant(offset_of!(QpRecord, index))
    }

    #[inline(always)]
    pub fn may_lack_atomics(self) -> bool {
        self.constant::<u32>(offset_of!(QpRecord, may_lack_atomics)) != 0
    }

    #[inline(always)]
    pub fn subject(self) -> Subject {
        Subject::new(self.peer(), self.index())
    }

    #[inline(always)]
    pub fn trace(self) -> u64 {
        self.constant(offset_of!(QpRecord, trace))
    }

    #[inline(always)]
    pub fn flush(self) -> u64 {
        self.constant(offset_of!(QpRecord, flush))
    }

    #[inline(always)]
    pub fn timeout_words(self) -> TimeoutWords {
        self.constant(offset_of!(QpRecord, timeout_words))
    }

    /// Tells the host that a queue pair has failed, so that it reads the records after the launch.
    #[inline(always)]
    pub fn notify_host(self) {
        let address: u64 = self.constant(offset_of!(QpRecord, alarm));
        if address != 0 {
            // SAFETY: the host keeps the word that a record's `alarm` points to for as long as the
            // record.
            unsafe { DeviceWord::at(address) }.store(1);
        }
    }

    #[inline(always)]
    pub fn sink(self) -> Local {
        self.constant(offset_of!(QpRecord, sink))
    }

    #[inline(always)]
    pub fn peer_sink(self) -> Remote {
        self.constant(offset_of!(QpRecord, peer_sink))
    }

    #[inline(always)]
    pub fn fault(self) -> DeviceWord {
        self.word(offset_of!(QpRecord, fault))
    }
}

#[inline(always)]
fn offset(side: Side) -> usize {
    match side {
        Side::Send => offset_of!(QpRecord, send),
        Side::Receive => offset_of!(QpRecord, receive),
    }
}

macro_rules! counters {
    ($($name:ident),*) => {$(
        #[inline(always)]
        pub fn $name(self) -> DeviceWord {
            self.qp.word(offset(self.side) + offset_of!(QueueRecord, counters.$name))
        }
    )*};
}

impl<N: Nic> Queue<'_, N> {
    counters!(reserved, progress, rung, owner_hint, quiet_hint);

    /// [`Self::reserved`], for the lane that reserves.
    #[inline(always)]
    pub fn reserving(self) -> DeviceWord {
        let offset = offset(self.side) + offset_of!(QueueRecord, counters.reserved);
        // SAFETY: the record is mapped, and that is the offset of one of its 64-bit fields.
        unsafe { DeviceWord::for_one_lane(self.qp.address, offset as u32) }
    }

    #[inline(always)]
    pub fn layout(self) -> Layout {
        self.layout
    }

    /// Whether a fence of the GPU's scope orders the ring and the doorbell record for the NIC.
    #[inline(always)]
    pub fn is_in_gpu(self) -> bool {
        arch::NIC_SEES_DEVICE_SCOPE && self.layout.placement != Placement::ANY
    }

    /// Whether it does that, and yet may not cover a payload.
    #[inline(always)]
    pub fn has_buffers_elsewhere(self) -> bool {
        arch::NIC_SEES_DEVICE_SCOPE && self.layout.placement == Placement::GPU_RING
    }

    /// Zero if a post needs no wider fences than those for [`Placement::GPU`].
    #[inline(always)]
    pub fn needs_wider_fences(self) -> u32 {
        if arch::NIC_SEES_DEVICE_SCOPE { self.layout.placement.0 ^ Placement::GPU.0 } else { 0 }
    }

    /// The same queue, for code that runs only if it [needs no wider
    /// fences](Self::needs_wider_fences) and so has no branch for them.
    #[inline(always)]
    pub fn with_narrow_fences(self) -> Self {
        Self { layout: Layout { placement: Placement::GPU, ..self.layout }, ..self }
    }

    /// Gives the same queue whenever it is called. On an NVIDIA GPU it loads the layout anew each
    /// time, so that this takes no registers in between. An AMD GPU has scalar registers for it.
    #[inline(always)]
    pub fn loader(self) -> impl Fn() -> Self {
        cfg_select! {
            target_arch = "nvptx64" => {
                let Self { qp, side, .. } = self;
                #[inline(always)]
                move || qp.queue(side)
            }
            _ => {
                #[inline(always)]
                move || self
            }
        }
    }

    /// What a [`Self::loader`] gives.
    #[inline(always)]
    pub fn reloaded(self) -> Self {
        self.loader()()
    }

    /// The word of marks that covers `position`.
    #[inline(always)]
    pub fn mark(self, position: Position) -> DeviceWord {
        let layout = self.layout();
        let offset = super::marks::offset(position, layout.ring.mark_offsets);
        // SAFETY: the offset is masked to the words of marks that a ring of this depth has.
        unsafe { DeviceWord::for_one_lane(layout.marks, offset) }
    }

    #[inline(always)]
    pub fn store_body(self, position: Position, wqe: &Wqe) {
        // SAFETY: the host keeps the record's ring and MSN table mapped, at the depth that it
        // states.
        unsafe { self.layout().ring.store_body::<N>(self.side, position, wqe) }
    }

    #[inline(always)]
    pub fn store_head(self, position: Position, wqe: &Wqe) {
        // SAFETY: the host keeps the record's ring mapped, at the depth that it states.
        unsafe { self.layout().ring.store_head::<N>(position, wqe) }
    }

    /// The first word of the entry at `position`, for one lane.
    #[inline(always)]
    pub fn load_head(self, position: Position) -> u64 {
        let address = self.layout().ring.address::<N>(self.side, position);
        // SAFETY: the ring is mapped, and `address` masks the position to it.
        arch::uniform64(unsafe { arch::load_system(address) })
    }

    #[inline(always)]
    fn cqe_word(self, position: Position, word: u32) -> u64 {
        let layout = self.layout();
        let end = (layout.cq_depth.index(position) + 1) * N::CQE_SIZE;
        // SAFETY: the CQ is mapped, the index is masked to it, and `word` is below 4, so it lies in
        // the last 32 bytes of that CQE.
        unsafe { arch::load_system(layout.cq + u64::from(end - 32) + u64::from(8 * word)) }
    }

    /// Whether the NIC has written the CQE for `position`, for one lane.
    #[inline(always)]
    pub fn cqe_is_ready(self, position: Position) -> bool {
        let owner = arch::uniform64(self.cqe_word(position, 3));
        N::is_ready(owner, self.layout().cq_depth, position)
    }

    /// The CQE at `position`, for one lane.
    #[inline(always)]
    pub fn load_cqe(self, position: Position) -> CqeBytes {
        let word = |i| self.cqe_word(position, i);
        let (a, b, c, d) = (word(0), word(1), word(2), word(3));
        let uniform = arch::uniform64;
        bytemuck::cast([uniform(a), uniform(b), uniform(c), uniform(d)])
    }

    /// Rings the doorbell for the entries before `end`. Only one lane of a wave may call it, since
    /// the stores of several lanes to one doorbell page could be merged.
    #[inline(always)]
    pub fn ring_doorbell(self, end: Position, head: u64) {
        let layout = self.layout();
        let doorbell = N::ring(self.side, layout.ring.qp, layout.ring.depth(), end, head);
        // SAFETY: the host has mapped the doorbell record and the register that this family uses.
        unsafe { write_doorbell(doorbell, layout.record, layout.doorbell, self.is_in_gpu()) }
    }

    /// Advances the CQ's consumer index to `end`. Only one lane of a wave may call it.
    #[inline(always)]
    pub fn release_cqes(self, end: Position) {
        let layout = self.layout();
        let doorbell = N::release(layout.cq_number, layout.cq_depth, end);
        // SAFETY: a CQ has either a doorbell record or a register, and the host has mapped that one
        // at this address.
        unsafe { write_doorbell(doorbell, layout.cq_doorbell, layout.cq_doorbell, false) }
    }
}

/// # Safety
/// The doorbell record `dbrec` and the register `uar` are mapped, if `doorbell` has a word for
/// them.
#[inline(always)]
unsafe fn write_doorbell(doorbell: Doorbell, dbrec: u64, uar: u64, is_in_gpu: bool) {
    if let Some(word) = doorbell.record {
        // SAFETY: the caller guarantees that `dbrec` is mapped when there is a word for it.
        unsafe { arch::store_record(dbrec, word) };
    }
    if let Some(word) = doorbell.register {
        if doorbell.record.is_some() {
            // The NIC may read the doorbell record as soon as the register is written, so the
            // record goes first, as in `post_send_db` of rdma-core's `providers/mlx5/qp.c`.
            arch::order_doorbell(is_in_gpu);
        }
        // SAFETY: the caller guarantees that `uar` is mapped when there is a word for it.
        unsafe { arch::store_register(uar, word) };
    }
}

/// A word of this rank's registered memory that a peer writes.
#[derive(Clone, Copy)]
pub struct SignalWord(u64);

impl SignalWord {
    #[inline(always)]
    pub fn new(memory: &crate::Memory<'_>, offset: u64) -> crate::Result<Self> {
        memory.word::<u64>(offset).map(Self)
    }

    #[inline(always)]
    pub fn load(self) -> u64 {
        // SAFETY: `new` checked that the word is aligned and within a buffer, which stays mapped
        // for the launch.
        unsafe { arch::load_system(self.0) }
    }
}
