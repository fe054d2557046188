//! Safe access to a queue pair's memory, so that the protocol around it needs no `unsafe`.
//!
//! Every address comes from a [`QpRecord`] that the host made, and every index is masked. The
//! addresses of a queue pair that is not connected are null; it is born failed, and the protocol
//! looks at that flag before it follows any of them.
#![allow(unsafe_code)]

use super::record::{Layout, QpRecord, QueueRecord};
use crate::arch::{self, DeviceWord, Thread};
use crate::error::Subject;
use crate::ids::Position;
use crate::nic::{Bell, CqeBytes, Side, Wqe};
use crate::{Local, Nic, Rank, Remote};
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
    /// Loaded in one go, beside the first access to the queue. Unused fields are left out.
    layout: Layout,
}

impl<'k, N: Nic> QpState<'k, N> {
    /// # Safety
    /// The host made the record at `address` for family `N`, and keeps it and all that it names
    /// for `'k`.
    #[inline(always)]
    pub unsafe fn at(address: u64, thread: Thread<'k>) -> Self {
        Self { address, thread, nic: PhantomData }
    }

    #[inline(always)]
    fn constant<T: Pod>(self, offset: usize) -> T {
        // SAFETY: callers give the offset of a `T` in the record that nothing writes.
        unsafe { arch::constant(self.address + offset as u64) }
    }

    #[inline(always)]
    fn word(self, offset: usize) -> DeviceWord {
        // SAFETY: callers give the offset of a word in the record.
        unsafe { DeviceWord::at(self.address + offset as u64) }
    }

    #[inline(always)]
    pub fn queue(self, side: Side) -> Queue<'k, N> {
        Queue {
            qp: self,
            side,
            layout: self.constant(offset(side) + offset_of!(QueueRecord, layout)),
        }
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
    pub fn subject(self) -> Subject {
        Subject::new(self.peer(), self.index())
    }

    #[inline(always)]
    pub fn trace(self) -> u64 {
        self.constant(offset_of!(QpRecord, trace))
    }

    /// Tells the host that the table is worth reading after the launch.
    #[inline(always)]
    pub fn raise_alarm(self) {
        let address: u64 = self.constant(offset_of!(QpRecord, alarm));
        if address != 0 {
            // SAFETY: the address is the record's.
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
    counters!(reserved, progress, rung, resting);

    #[inline(always)]
    pub fn layout(self) -> Layout {
        self.layout
    }

    /// The word of marks that covers `position`.
    #[inline(always)]
    pub fn mark(self, position: Position) -> DeviceWord {
        let layout = self.layout();
        let index = super::marks::span(layout.ring.depth).index(position) / 32;
        // SAFETY: the index is masked to the marks.
        unsafe { DeviceWord::at(layout.marks + u64::from(index * 8)) }
    }

    #[inline(always)]
    pub fn store_body(self, position: Position, wqe: &Wqe) {
        // SAFETY: the ring is the record's.
        unsafe { self.layout().ring.store_body::<N>(self.side, position, wqe) }
    }

    #[inline(always)]
    pub fn store_head(self, position: Position, wqe: &Wqe) {
        // SAFETY: the ring is the record's.
        unsafe { self.layout().ring.store_head::<N>(position, wqe) }
    }

    /// The first word of the entry at `position`, for one lane.
    #[inline(always)]
    pub fn load_head(self, position: Position) -> u64 {
        let address = self.layout().ring.address::<N>(self.side, position);
        // SAFETY: the address is masked to the record's ring.
        arch::uniform64(unsafe { arch::load_system(address) })
    }

    #[inline(always)]
    fn cqe_word(self, position: Position, word: u32) -> u64 {
        let layout = self.layout();
        let end = (layout.cq_depth.index(position) + 1) * N::CQE_SIZE;
        // SAFETY: the address is masked to the record's CQ, and `word` is less than 4.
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

    /// Tells the NIC of the entries before `end`. Only one lane of a wave may be here: stores of
    /// several lanes to one page of doorbells would merge.
    #[inline(always)]
    pub fn ring_doorbell(self, end: Position, head: u64) {
        let layout = self.layout();
        let bell = N::ring(self.side, layout.ring.qp, layout.ring.depth, end, head);
        // SAFETY: the addresses are the record's.
        unsafe { strike(bell, layout.record, layout.doorbell) }
    }

    /// Gives the CQEs before `end` back. Only one lane of a wave may be here.
    #[inline(always)]
    pub fn release_cqes(self, end: Position) {
        let layout = self.layout();
        let bell = N::release(layout.cq_number, layout.cq_depth, end);
        // SAFETY: the address is the record's, and a CQ has only one of the two words.
        unsafe { strike(bell, layout.cq_bell, layout.cq_bell) }
    }
}

/// # Safety
/// `record` and `register` are writable, where `bell` has a word for them.
#[inline(always)]
unsafe fn strike(bell: Bell, record: u64, register: u64) {
    if let Some(word) = bell.record {
        // SAFETY: the caller's promise.
        unsafe { arch::store_record(record, word) };
    }
    if let Some(word) = bell.register {
        if bell.record.is_some() {
            // The NIC reads the record in answer to the register, and must find it new.
            arch::order_system();
        }
        // SAFETY: the caller's promise.
        unsafe { arch::store_register(register, word) };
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
        // SAFETY: `Memory` checked the address, and outlives the wait that holds this.
        unsafe { arch::load_system(self.0) }
    }
}
