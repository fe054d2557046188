//! The ring of an SDMA queue: reserve, wait for room, store, and publish in turn.
//!
//! Positions count entries in 64 bits and never wrap. The engine's pointers count bytes.
#![allow(unsafe_code)]

use super::packet::Entry;
use crate::arch::{self, DeviceWord, Group, Thread};
use crate::deadline::{Deadline, PollResult, TimeoutWords};
use crate::ids::Position;
use crate::{Error, ErrorKind, Rank, Result, Status, Wait};
use bytemuck::{Pod, Zeroable};
use core::mem::offset_of;

/// Where the parts of an SDMA queue are. It does not change during a launch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SdmaLayout {
    /// The address of the ring.
    pub ring: u64,
    /// The entries in the ring: a power of two, of which one stays free.
    pub depth: u64,
    /// The address of the count of bytes that the engine has read.
    pub read_pointer: u64,
    /// The address of the count of bytes that have been published.
    pub write_pointer: u64,
    /// The address of the doorbell, which takes the same count.
    pub doorbell: u64,
    /// The address of the word to which a quiet's fence writes the low half of its own end.
    pub done: u64,
    /// The address of a word that the host sets to end all waits.
    pub stopped: u64,
    /// How many ticks of the clock a wait may pass without progress.
    pub timeout: u64,
    /// Where the host confirms timeouts.
    pub timeout_words: TimeoutWords,
    /// The address of a word for each rank, or 0. It is that of the record for copies to that rank.
    pub links: u64,
}

/// An SDMA queue in device memory. Each word that changes has a cache line of its own.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SdmaRecord {
    /// Where its parts are.
    pub layout: SdmaLayout,
    padding: [u64; 6],
    /// The next entry to reserve.
    pub reserved: u64,
    after_reserved: [u64; 15],
    /// The doorbell has been rung for all entries before this.
    pub published: u64,
    after_published: [u64; 15],
    /// The bits of the first [`Error`], or 0.
    pub fault: u64,
}

impl SdmaRecord {
    /// A queue whose engine has done all entries before `position`.
    pub fn idle(layout: SdmaLayout, position: u64) -> Self {
        Self { layout, reserved: position, published: position, ..Self::zeroed() }
    }
}

/// Stands for a position once the queue has failed.
const FAILED: u64 = u64::MAX;

/// An error that names no queue pair.
#[inline(always)]
fn unnamed(kind: ErrorKind) -> Error {
    Error::on_qp(kind, Rank(u32::MAX), u32::MAX)
}

#[derive(Clone, Copy)]
pub(super) struct Ring<'k> {
    record: u64,
    pub thread: Thread<'k>,
}

impl<'k> Ring<'k> {
    /// # Safety
    /// The host made an [`SdmaRecord`] at `record`, and keeps it and all that it names for `'k`.
    #[inline(always)]
    pub unsafe fn at(record: u64, thread: Thread<'k>) -> Self {
        Self { record, thread }
    }

    #[inline(always)]
    pub fn layout(self) -> SdmaLayout {
        // SAFETY: the record starts with the layout, which nothing writes during a launch.
        unsafe { arch::constant(self.record) }
    }

    #[inline(always)]
    fn word(self, offset: usize) -> DeviceWord {
        // SAFETY: callers give the offset of a word in the record.
        unsafe { DeviceWord::at(self.record + offset as u64) }
    }

    #[inline(always)]
    fn fault(self) -> DeviceWord {
        self.word(offset_of!(SdmaRecord, fault))
    }

    #[inline(always)]
    fn published(self) -> DeviceWord {
        self.word(offset_of!(SdmaRecord, published))
    }

    /// A word that the engine or the host writes, for one lane.
    #[inline(always)]
    fn shared(self, pick: impl FnOnce(SdmaLayout) -> u64) -> u64 {
        // SAFETY: callers pick the address of a word from the layout.
        arch::uniform64(unsafe { arch::load_system(pick(self.layout())) })
    }

    /// Waits in one lane until `ready`, and says whether that came before a failure.
    #[inline(always)]
    fn wait(self, mut ready: impl FnMut() -> bool) -> bool {
        let (failed, timed_out) = Deadline::start(self.thread, 0).wait(
            self.layout().timeout,
            #[inline(always)]
            || self.layout().timeout_words,
            #[inline(always)]
            || {
                let failed = self.fault().load() != 0 || self.shared(|layout| layout.stopped) != 0;
                if failed || ready() {
                    return PollResult { value: failed, done: true, progress: 0 };
                }
                let read = self.shared(|layout| layout.read_pointer);
                let progress = read.wrapping_add(self.published().load()) as u32;
                PollResult { value: false, done: false, progress }
            },
        );
        let cause = match (failed, timed_out) {
            (false, false) => return true,
            (true, _) => ErrorKind::Completion(Status::WrFlushErr),
            (false, true) => ErrorKind::Timeout(Wait::Sdma),
        };
        self.fault().compare_swap(0, unnamed(cause).to_bits());
        // The error comes before the loads by which this wave's lanes fetch it.
        arch::order_device();
        false
    }

    /// Takes `count` entries, and returns the first once all may be written. For one lane.
    #[inline(always)]
    fn reserve(self, count: u64) -> u64 {
        let start = self.word(offset_of!(SdmaRecord, reserved)).fetch_add(count).get();
        let has_room = self.wait(
            #[inline(always)]
            || {
                start + count
                    < self.shared(|layout| layout.read_pointer) / Entry::BYTES + self.layout().depth
            },
        );
        // The engine's reading of the old entries comes before this wave's stores over them.
        arch::order_system();
        if has_room { start } else { FAILED }
    }

    /// Rings for `start..end` once all before them have been rung, and returns `end`. For one lane.
    #[inline(always)]
    fn publish(self, start: u64, end: u64) -> u64 {
        // The wave's packets, and what it stored for them to copy, come before the doorbell for
        // the engine.
        arch::release_to_nic();
        if !self.wait(
            #[inline(always)]
            || self.published().load() == start,
        ) {
            return FAILED;
        }
        let layout = self.layout();
        // The last publisher's pointer and doorbell come before these: neither goes backwards.
        arch::order_system();
        // SAFETY: the host keeps the layout's write pointer and doorbell mapped through the launch.
        unsafe {
            arch::store_register(layout.write_pointer, end * Entry::BYTES);
            // The engine may read the pointer in answer to the doorbell, and must find it new.
            arch::order_system();
            arch::store_register(layout.doorbell, end * Entry::BYTES);
        }
        // This doorbell comes before the next publisher's turn.
        arch::order_device();
        self.published().store(end);
        end
    }

    /// Posts `K` entries for each member, in lane order, and returns the end of the last.
    /// `entry` gets an entry's index among the lane's, and its position.
    #[inline(always)]
    pub fn post<const K: usize>(
        self,
        mut pending: Group<'k>,
        entry: impl Fn(usize, u64) -> Entry,
    ) -> Result<u64> {
        let (SdmaLayout { ring, depth, .. }, each) = (self.layout(), K as u64);
        let mut end = 0;
        // More lanes than the ring has room for go in several batches.
        while !pending.is_empty() && end != FAILED {
            let below = u64::from(pending.sum(1, 1, false).0);
            let batch = pending.filter((below + 1) * each < depth);
            pending = pending.without(batch);
            let count = u64::from(batch.sum(1, 1, false).1) * each;
            let start = batch.elect(
                #[inline(always)]
                || self.reserve(count),
            );
            // The leader's look at the room comes before every lane's stores.
            batch.sync();
            end = FAILED;
            if start != FAILED {
                if batch.is_member() {
                    arch::unrolled::<K>(
                        #[inline(always)]
                        |index| {
                            let position = start + below * each + index as u64;
                            let (Entry([head, tail]), at) = (
                                entry(index, position),
                                ring + (position & (depth - 1)) * Entry::BYTES,
                            );
                            // SAFETY: the address is masked to the ring.
                            unsafe {
                                arch::store_slot(at, head);
                                arch::store_slot(at + 16, tail);
                            }
                        },
                    );
                }
                // The leader releases the stores of all.
                batch.sync();
                end = batch.elect(
                    #[inline(always)]
                    || self.publish(start, start + count),
                );
                // Another lane may lead the next batch, or fetch the error.
                batch.sync();
            }
        }
        self.unless_failed(end)
    }

    /// Waits until the fence that ends at `end`, or a later one, has been done.
    #[inline(always)]
    pub fn wait_for_fence(self, group: Group<'k>, end: u64) -> Result<u64> {
        let reached = group.elect(
            #[inline(always)]
            || {
                let passed = || {
                    Position(self.shared(|layout| layout.done) as u32).reaches(Position(end as u32))
                };
                if self.wait(passed) { end } else { FAILED }
            },
        );
        // What the leader has seen comes before what the other lanes do next.
        group.sync();
        self.unless_failed(reached)
    }

    #[inline(always)]
    fn unless_failed(self, position: u64) -> Result<u64> {
        if position != FAILED {
            return Ok(position);
        }
        Err(Error::from_bits(self.fault().load_each())
            .unwrap_or(unnamed(ErrorKind::Timeout(Wait::Sdma))))
    }
}
