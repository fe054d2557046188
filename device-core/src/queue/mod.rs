//! Queue pairs: reserving WQEs, flow control, ringing the doorbell and polling the CQ. This code is
//! written once, for every NIC family.
//!
//! Any lanes of a wave may make a call at once. Those that share a queue pair reserve together and
//! ring one doorbell.
//!
//! A put starts in `send.rs`, which validates it. `post.rs` reserves its entry, `batch.rs` encodes
//! and stores the WQE, and `publish.rs` rings the doorbell. If there is no room, `pieces.rs` waits
//! for it (`wait.rs`, `poll.rs`).
//!
//! Waiting, polling and passing the doorbell between waves are functions of their own, so that a
//! call site is short. They are `#[cold]` because rustc ignores `#[inline(never)]` for AMD GPUs.
//! For the reasons in [`arch::CHEAP_CALLS`] they take no structs and call nothing.

pub(crate) mod access;
mod batch;
mod complete;
mod flush;
mod marks;
mod pieces;
mod poll;
mod post;
mod publish;
mod receive;
pub(crate) mod record;
mod ring;
mod send;
mod sharing;
pub(crate) mod trace;
mod wait;

pub(crate) use complete::Phase;
pub use flush::FlushWords;
pub use marks::{mark_image, mark_words};
pub use receive::Received;
pub use ring::WorkRing;
pub use send::Signal;
pub(crate) use send::SignalFlags;
pub use sharing::{Owned, Shared, Sharing};

use crate::arch::{self, Group, Lanes};
use crate::ids::Position;
use crate::nic::Side;
use crate::{Error, ErrorKind, Local, Net, Nic, Rank, Refusal, Region, Remote, Result};
use access::QpState;
use core::marker::PhantomData;
use record::{Progress, Reserved};

/// A reliable-connection (RC) queue pair to one peer, from [`Net::qp`].
///
/// Requests start in the order posted. Any subset of a wave's lanes may call a method at once,
/// each with its own queue pair and arguments, and so may any number of waves.
///
/// No wait is endless. A failed request or a timeout fails the queue pair: its first error sticks,
/// every later call returns that at once, and the host sees it after the launch.
///
/// ```
/// use wavebell_core::{Net, Nic, Rank, Region, Result, Signal};
///
/// /// Sends 64 bytes to rank 1, and tells it so in the word that follows them.
/// fn send<N: Nic>(net: Net<N>, buffer: Region) -> Result<()> {
///     let qp = net.qp(Rank(1), 0)?;
///     let (ours, theirs) = (qp.local(buffer)?, qp.remote(buffer)?);
///     qp.put_signal(theirs, ours.slice(0..64)?, theirs.slice(64..72)?, Signal::Add(1))?;
///     // The source may be reused after this.
///     qp.quiet()
/// }
///
/// /// Waits for them on rank 1.
/// fn receive<N: Nic>(net: Net<N>, buffer: Region) -> Result<u64> {
///     let memory = net.memory(buffer)?;
///     net.qp(Rank(0), 0)?.wait_signal(&memory, 64, 1)?;
///     memory.load(0)
/// }
/// ```
#[doc(alias = "ibv_qp", alias = "queue pair")]
#[derive(Clone, Copy)]
// A `Result` has its error where the first two fields are, and the error has the rank in the same
// place. That keeps the rest, which is the same in every lane, out of vector registers.
#[repr(C)]
pub struct Qp<'k, N, S = Shared> {
    index: u32,
    peer: Rank,
    net: Net<'k, N>,
    sharing: PhantomData<S>,
}

/// Identifies a posted request or receive, as `wr_id` does in verbs.
#[doc(alias = "wr_id")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    qp: u64,
    side: Side,
    end: Position,
}

#[allow(unsafe_code)]
impl<'k, N: Nic> Qp<'k, N> {
    /// # Safety
    /// `peer` and `index` exist.
    #[inline(always)]
    pub(crate) unsafe fn new(net: Net<'k, N>, peer: Rank, index: u32) -> Self {
        Self { index, peer, net, sharing: PhantomData }
    }

    /// Runs `work` with exclusive use of the send queue, so that its posts need no atomics.
    /// Deferred requests are flushed before and after.
    ///
    /// # Safety
    /// From this call to its end, no other wave posts on, flushes or quiets this queue pair, and
    /// this wave does so only through the handle that `work` gets. Where its lanes have diverged,
    /// only one side does at a time. Otherwise the NIC may run requests that nobody posted.
    #[inline(always)]
    pub unsafe fn owned<T>(self, work: impl FnOnce(Qp<'k, N, Owned>) -> Result<T>) -> Result<T> {
        self.flush()?;
        let lanes = Lanes::active::<(T, Owned)>(self.net.thread);
        let owned = Qp { index: self.index, peer: self.peer, net: self.net, sharing: PhantomData };
        let result = work(owned);
        // Lanes that finish early wait here, so that the marks are written after the last post.
        lanes.group(true).sync();
        let flushed = owned.flush();
        let _ = self.each_qp(Ok(()), |group, qp| {
            if group.leads() {
                restore_shared_state(qp);
            }
            Outcome { value: (), failed: false }
        });
        result.and_then(|value| flushed.map(|()| value))
    }
}

/// Updates the marks and the token, which an exclusive owner does not maintain, to its producer
/// index.
#[inline(always)]
fn restore_shared_state<N: Nic>(qp: QpState<'_, N>) {
    let queue = qp.queue(Side::Send);
    let (end, depth) = (Reserved(queue.reserved().load()).position(), queue.layout().ring.depth());
    for index in 0..mark_words(depth) {
        queue.mark(Position(32 * index)).store(mark_image(depth, end, index));
    }
    // The marks and the last doorbell come before the hint that lets the next poster ring.
    arch::order_device();
    queue.owner_hint().store_low(end.0);
}

#[allow(unsafe_code)]
impl<'k, N: Nic, S: Sharing> Qp<'k, N, S> {
    /// The rank at the other end.
    #[inline(always)]
    pub fn peer(&self) -> Rank {
        self.peer
    }

    /// This rank's bytes of `region`, for requests on this queue pair.
    #[inline(always)]
    pub fn local(&self, region: Region) -> Result<Local> {
        // SAFETY: this rank is of the job, and the host gave the queue pair one of the rank's NICs.
        let record = unsafe { self.net.region(region, self.net.rank(), self.state().nic()) }?;
        Ok(Local::new(record.address, record.len, record.local_key))
    }

    /// The peer's bytes of `region`, for requests on this queue pair.
    #[inline(always)]
    pub fn remote(&self, region: Region) -> Result<Remote> {
        // SAFETY: the host gave the queue pair a peer of the job and one of the rank's NICs.
        let record = unsafe { self.net.region(region, self.peer(), self.state().nic()) }?;
        Ok(Remote::new(record.address, record.len, record.remote_key))
    }

    /// Where its record is in the queue pair table, which is smaller than 4 GiB.
    #[inline(always)]
    fn offset(&self) -> u32 {
        (self.peer.0 * self.net.qps() + self.index) * size_of::<record::QpRecord>() as u32
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> QpState<'k, N> {
        // SAFETY: the caller of `new` guaranteed that the table has this record.
        unsafe { QpState::at(&self.net, self.offset()) }
    }

    /// The state of the queue pair of any lane of this launch, which has given its `offset`.
    #[inline(always)]
    fn state_at(&self, offset: u32) -> QpState<'k, N> {
        // SAFETY: that lane's record is in the same table as this lane's.
        unsafe { QpState::at(&self.net, offset) }
    }

    #[inline(always)]
    fn ticket(&self, side: Side, end: Position) -> Ticket {
        Ticket { qp: self.state().address(), side, end }
    }
}

impl<'k, N: Nic, S: Sharing> Qp<'k, N, S> {
    #[inline(always)]
    fn refuse(&self, refusal: Refusal) -> Error {
        // An index that exists has 16 bits, and saying so saves an instruction.
        Error::on_qp(ErrorKind::Refused(refusal), self.peer, self.index & 0xffff)
    }

    /// Runs `work` once for each queue pair, in those of its lanes whose call is `valid`.
    #[inline(always)]
    fn each_qp<T: Default>(
        &self,
        valid: core::result::Result<(), Refusal>,
        work: impl FnMut(Group<'k>, QpState<'k, N>) -> Outcome<T>,
    ) -> Result<T> {
        self.each_qp_or(
            valid.is_ok(),
            #[inline(always)]
            || valid.map_err(|refusal| self.refuse(refusal)),
            work,
        )
    }

    /// Runs `work` once for each queue pair, in those of its lanes that `take_part`. The other
    /// lanes run `otherwise`.
    ///
    /// It is inlined on a GPU, where a call is expensive. On the CPU each kind of call is compiled
    /// once.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn each_qp_or<T: Default, F>(
        &self,
        take_part: bool,
        otherwise: impl FnOnce() -> Result<()>,
        mut work: F,
    ) -> Result<T>
    where
        F: FnMut(Group<'k>, QpState<'k, N>) -> Outcome<T>,
    {
        let lanes = Lanes::active::<F>(self.net.thread);
        let (mut value, mut error) = (T::default(), None);
        if !take_part {
            core::hint::cold_path();
            error = otherwise().err();
        }
        lanes.by_key(
            take_part,
            self.offset(),
            #[inline(always)]
            |group, offset| {
                let qp = self.state_at(offset);
                let outcome = work(group, qp);
                value = outcome.value;
                error = Error::from_bits(if outcome.failed { poll::first_error(qp) } else { 0 });
            },
        );
        error.map_or(Ok(value), Err)
    }

    /// Runs `work` in one active lane at a time, skipping those for which `wanted` has become
    /// false.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn each_lane<F>(&self, mut wanted: impl FnMut() -> bool, mut work: F) -> Result<()>
    where
        F: FnMut(QpState<'k, N>) -> Progress,
    {
        let mut pending = Lanes::active::<F>(self.net.thread).group(true);
        let mut failed = false;
        loop {
            pending = pending.filter(pending.is_member() && wanted());
            if pending.is_empty() {
                return self.result_of(failed);
            }
            let qp = self.state_at(pending.broadcast(self.offset()));
            if pending.leads() {
                failed = work(qp).has_failed();
            }
            pending = pending.without(pending.first());
        }
    }

    /// The queue pair's first error, if this lane has seen it fail.
    #[inline(always)]
    fn result_of(&self, failed: bool) -> Result<()> {
        let bits = if failed { poll::first_error(self.state()) } else { 0 };
        Error::from_bits(bits).map_or(Ok(()), Err)
    }
}

/// The result of a group's work on a queue pair.
struct Outcome<T> {
    /// It means nothing after a failure.
    value: T,
    failed: bool,
}

impl<T> Outcome<T> {
    #[inline(always)]
    fn of(progress: Progress, value: T) -> Self {
        Self { value, failed: progress.has_failed() }
    }
}
