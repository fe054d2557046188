//! A queue pair's state in device memory, which the host initialises and kernels update.
//!
//! Words that change lie on cache lines apart from those that do not, and the word that every
//! poster adds to has a line of its own.

use super::WorkRing;
use crate::deadline::TimeoutWords;
use crate::ids::{CqNumber, Position, Psn};
use crate::nic::Depth;
use crate::{Local, Rank, Remote};
use bytemuck::{Pod, Zeroable};

/// Where the parts of a work queue and of its CQ are. It does not change during a launch.
///
/// A GPU loads it in pieces of sixteen bytes, of which a put needs few. The first piece is for one
/// family or another.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of the doorbell record.
    pub record: u64,
    /// The ring.
    pub ring: WorkRing,
    /// The most entries that may be outstanding.
    pub capacity: u32,
    /// A power of two. A request whose end reaches a multiple of it is signalled.
    pub signal_every: u32,
    /// The address of the ready marks.
    pub marks: u64,
    /// The address of the doorbell register, which on mlx5 is in a UAR page.
    pub doorbell: u64,
    /// Where the NIC finds what a doorbell announces.
    pub placement: Placement,
    /// Zero.
    pub reserved: u32,
    /// The address of the CQ's ring, or 0 for a queue that has no rings.
    pub cq: u64,
    /// The address of the CQ's doorbell record or register.
    pub cq_doorbell: u64,
    /// How many ticks of the clock a wait may pass without progress.
    pub timeout: u64,
    /// The CQ's number.
    pub cq_number: CqNumber,
    /// The size of the CQ's ring: twice that of the work queue, as a request may cause two CQEs.
    pub cq_depth: Depth,
    /// Zero.
    pub padding: [u64; 3],
}

/// Which memory a NIC reads after a doorbell. On an NVIDIA GPU it decides the scope of a post's
/// fences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Placement(pub(super) u32);

impl Placement {
    /// Anything may be anywhere.
    pub const ANY: Self = Self(0);
    /// The ring, the doorbell record and every buffer are in the memory of this GPU.
    pub const GPU: Self = Self(1);
    /// The same, but for some buffers. A queue may change from [`Self::GPU`] to this during a
    /// launch, which does not use those buffers then.
    pub const GPU_RING: Self = Self(2);
}

impl Layout {
    /// The greatest [`Self::signal_every`] with which a full ring always has a completion coming
    /// that makes room for a request of two entries.
    pub const fn signal_interval(capacity: u32) -> u32 {
        1 << capacity.div_ceil(2).ilog2()
    }
}

/// The producer index in the low 32 bits and the next PSN in the high 24, so that one atomic add
/// reserves both entries and packets. The poster that wraps the index subtracts the carry again.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Reserved(pub(super) u64);

impl Reserved {
    /// The two counts as one word.
    #[inline(always)]
    pub const fn new(position: Position, psn: Psn) -> Self {
        Self((psn.0 as u64) << 40 | position.0 as u64)
    }

    /// The next entry to reserve.
    #[inline(always)]
    pub const fn position(self) -> Position {
        Position(self.0 as u32)
    }

    /// The next packet sequence number.
    #[inline(always)]
    pub const fn psn(self) -> Psn {
        Psn((self.0 >> 40) as u32)
    }
}

/// How far completions have been consumed, with the queue's flags, so that a poster learns all in
/// one load.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Progress(pub(super) u64);

impl Progress {
    /// A lane is reading the CQ.
    pub(super) const POLLING: u64 = 1 << 56;
    /// The queue pair has failed.
    pub(super) const FAILED: u64 = 1 << 63;
    /// The token's owner has rung its share of doorbells, and new posters wait until it has
    /// returned.
    pub(super) const THROTTLE: u64 = 1 << 62;

    /// The progress of a queue pair that refuses everything.
    pub const DEAD: Self = Self(Self::FAILED);

    /// The progress of a queue that has no rings, since its peer is reached through memory alone. Waits
    /// for that peer's signals work as ever. No lane gets to read a CQ, and a post is sent on to the
    /// wait for room, which refuses it.
    pub const WITHOUT_RINGS: Self = Self(Self::POLLING | Self::THROTTLE);

    /// The two counts as one word, with no flag set.
    #[inline(always)]
    pub const fn new(completed: Position, cq: Position) -> Self {
        Self(((cq.0 & 0xff_ffff) as u64) << 32 | completed.0 as u64)
    }

    /// The same counts, of a queue pair that has failed.
    pub const fn failed(self) -> Self {
        Self(self.0 | Self::FAILED)
    }

    /// All entries before this have completed, and may be written again.
    #[inline(always)]
    pub const fn completed(self) -> Position {
        Position(self.0 as u32)
    }

    /// The CQ's consumer index, in 24 bits.
    #[inline(always)]
    pub const fn cq(self) -> Position {
        Position((self.0 >> 32) as u32 & 0xff_ffff)
    }

    /// The first entry that may not be written yet, in a ring that may have `capacity` outstanding.
    #[inline(always)]
    pub(super) const fn limit(self, capacity: u32) -> Position {
        self.completed().plus(capacity)
    }

    /// Zero if the entries before `end` may be written: the queue pair has neither failed nor is it
    /// throttled, and they are within the [limit](Self::limit).
    #[inline(always)]
    pub(super) const fn obstacles(self, capacity: u32, end: Position) -> u32 {
        // The two flags are the top bits, and the room that is left has those only if it is
        // negative.
        ((self.0 >> 32) as u32 | self.limit(capacity).since(end)) >> 30
    }

    #[inline(always)]
    pub(super) const fn has_failed(self) -> bool {
        self.has(Self::FAILED)
    }

    #[inline(always)]
    pub(super) const fn has(self, flags: u64) -> bool {
        (self.0 >> 32) as u32 & (flags >> 32) as u32 != 0
    }
}

/// The words of a work queue that change.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// What posters have reserved.
    pub reserved: Reserved,
    padding: [u64; 15],
    /// What pollers have consumed.
    pub progress: Progress,
    /// The producer index that the last doorbell carried.
    pub rung: u64,
    /// A position at which the token was stored with no deferred entry before it.
    pub owner_hint: u64,
    /// The end of an empty write that a quiet has posted and has yet to wait for, or 0.
    pub quiet_hint: u64,
    more_padding: [u64; 12],
}

impl Counters {
    /// The counters of a queue that has completed `position` entries and as many CQEs.
    pub fn idle(position: Position, psn: Psn) -> Self {
        Self {
            reserved: Reserved::new(position, psn),
            progress: Progress::new(position, position),
            rung: position.0.into(),
            owner_hint: position.0.into(),
            ..Self::zeroed()
        }
    }
}

/// A work queue with its CQ.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct QueueRecord {
    /// Where its parts are.
    pub layout: Layout,
    /// Its state.
    pub counters: Counters,
}

/// A queue pair.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct QpRecord {
    /// The send queue.
    pub send: QueueRecord,
    /// The receive queue.
    pub receive: QueueRecord,
    /// A registered word that takes the results of atomics which nobody reads.
    pub sink: Local,
    /// The same word of the peer, which empty writes have as their target.
    pub peer_sink: Remote,
    /// The rank at the other end.
    pub peer: Rank,
    /// The index among the queue pairs to that rank.
    pub index: u32,
    /// The NIC that it is on, at both ends.
    pub nic: u32,
    /// Not 0 once any rank has a buffer that takes writes but no atomics.
    pub may_lack_atomics: u32,
    /// The address of a word that is set when any queue pair of the table fails, or 0.
    pub alarm: u64,
    /// The address of a log, with its [`TraceHeader`](super::trace::TraceHeader) first, or 0.
    pub trace: u64,
    /// The address of the [`FlushWords`](super::FlushWords), or 0 if this GPU needs no flush.
    pub flush: u64,
    /// Where the host confirms timeouts.
    pub timeout_words: TimeoutWords,
    wide_padding: [u64; 4],
    /// The bits of the first [`Error`](crate::Error), or 0.
    pub fault: u64,
    more_padding: [u64; 15],
}

static_assertions::const_assert_eq!(size_of::<Layout>(), 128);
static_assertions::const_assert_eq!(size_of::<QueueRecord>(), 384);
static_assertions::const_assert_eq!(core::mem::offset_of!(QpRecord, fault), 896);
static_assertions::const_assert_eq!(size_of::<QpRecord>(), 1024);
