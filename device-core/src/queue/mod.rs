//! Queue pairs: reserve, flow control, publish and poll, once for every NIC.
//!
//! Any lanes of a wave may make a call at once. The call takes their queue pairs one after the
//! other, and the lanes that share one reserve together and ring once.

pub(crate) mod access;
mod baton;
mod complete;
mod marks;
mod poll;
mod post;
mod receive;
pub(crate) mod record;
mod ring;
mod send;
mod sharing;
pub(crate) mod trace;
mod wait;

pub use marks::{mark_image, mark_words};
pub use receive::Received;
pub use ring::WorkRing;
pub use send::Signal;
pub use sharing::{Owned, Shared, Sharing};

use crate::arch::{self, Group, Lanes};
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::Side;
use crate::{Error, ErrorKind, Local, Net, Nic, Rank, Refusal, Region, Remote, Result};
use access::QpState;
use core::marker::PhantomData;
use record::{Progress, Reserved};

/// A reliable connection to one peer, from [`Net::qp`].
///
/// Requests start in the order posted. Any subset of a wave's lanes may call a method at once,
/// each with its own queue pair and arguments, and so may any number of waves.
///
/// No wait is endless. A failed request or a timeout fails the queue pair: its first error sticks,
/// every later call returns that at once, and the host sees it after the launch.
#[derive(Clone, Copy)]
// The address comes first, where a `Result` has its error. That keeps the rest, which is the same
// in every lane, out of vector registers.
#[repr(C)]
pub struct Qp<'k, N, S = Shared> {
    address: u64,
    net: Net<'k, N>,
    sharing: PhantomData<S>,
}

/// Names a posted request or receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    qp: u64,
    side: Side,
    end: Position,
}

#[allow(unsafe_code)]
impl<'k, N: Nic> Qp<'k, N> {
    /// # Safety
    /// `address` is that of a record in the table of `net`.
    #[inline(always)]
    pub(crate) unsafe fn new(net: Net<'k, N>, address: u64) -> Self {
        Self { net, address, sharing: PhantomData }
    }

    /// Runs `work` with the send queue declared this wave's own, which spares its posts every
    /// atomic. Deferred requests are flushed before and after.
    ///
    /// # Safety
    /// From this call to its end, no other wave posts on, flushes or quiets this queue pair, and
    /// this wave does so only through the handle that `work` gets. Where its lanes have diverged,
    /// only one side does at a time. Otherwise the NIC may run requests that nobody posted.
    #[inline(always)]
    pub unsafe fn owned<T>(self, work: impl FnOnce(Qp<'k, N, Owned>) -> Result<T>) -> Result<T> {
        self.flush()?;
        let lanes = Lanes::active::<(T, Owned)>(self.net.thread);
        let owned = Qp { net: self.net, address: self.address, sharing: PhantomData };
        let result = work(owned);
        // Lanes that finish early wait here, so that the marks are written after the last post.
        lanes.group(true).sync();
        let flushed = owned.flush();
        let _ = self.each_qp(Ok(()), |group, qp| {
            if group.leads() {
                catch_up(qp);
            }
            Outcome { value: (), failed: false }
        });
        result.and_then(|value| flushed.map(|()| value))
    }
}

/// Brings the marks and the baton to where an owner has left the send queue.
#[inline(always)]
fn catch_up<N: Nic>(qp: QpState<'_, N>) {
    let queue = qp.queue(Side::Send);
    let (end, depth) = (Reserved(queue.reserved().load()).position(), queue.layout().ring.depth);
    for index in 0..mark_words(depth) {
        queue.mark(Position(32 * index)).store(mark_image(depth, end, index));
    }
    // The marks and the last doorbell come before the next poster learns that it may ring.
    arch::order_device();
    queue.resting().store(end.0.into());
}

#[allow(unsafe_code)]
impl<'k, N: Nic, S: Sharing> Qp<'k, N, S> {
    /// The rank at the other end.
    #[inline(always)]
    pub fn peer(&self) -> Rank {
        self.state().peer()
    }

    /// This rank's bytes of `region`, for requests on this queue pair.
    #[inline(always)]
    pub fn local(&self, region: Region) -> Result<Local> {
        // SAFETY: this rank exists, and so does a queue pair's NIC.
        let record = unsafe { self.net.region(region, self.net.rank(), self.state().nic()) }?;
        Ok(Local::new(record.address, record.len, record.local_key))
    }

    /// The peer's bytes of `region`, for requests on this queue pair.
    #[inline(always)]
    pub fn remote(&self, region: Region) -> Result<Remote> {
        // SAFETY: a queue pair's peer and NIC exist.
        let record = unsafe { self.net.region(region, self.peer(), self.state().nic()) }?;
        Ok(Remote::new(record.address, record.len, record.remote_key))
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> QpState<'k, N> {
        // SAFETY: the promise made to `new`.
        unsafe { QpState::at(self.address, self.net.thread) }
    }

    /// The state of the queue pair of `group`'s leader, in scalar registers.
    #[inline(always)]
    fn state_of(&self, group: Group<'_>) -> (u64, QpState<'k, N>) {
        let address = group.broadcast64(self.address);
        // SAFETY: the address is another lane's, of the same launch.
        (address, unsafe { QpState::at(address, self.net.thread) })
    }
}

impl<'k, N: Nic, S: Sharing> Qp<'k, N, S> {
    #[inline(always)]
    fn refuse(&self, refusal: Refusal) -> Error {
        self.state().subject().error(Cause::new(ErrorKind::Refused(refusal)))
    }

    /// Runs `work` in all active lanes, once for each queue pair of those whose call is `valid`.
    ///
    /// A GPU has no cheap call. The CPU has, and compiles each kind of call once.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn each_qp<T: Default, F>(
        &self,
        valid: core::result::Result<(), Refusal>,
        mut work: F,
    ) -> Result<T>
    where
        F: FnMut(Group<'k>, QpState<'k, N>) -> Outcome<T>,
    {
        let mut pending = Lanes::active::<F>(self.net.thread).group(valid.is_ok());
        let (mut value, mut failed) = (T::default(), false);
        while !pending.is_empty() {
            let (address, qp) = self.state_of(pending);
            // The table is smaller than 4 GiB. Had all bits been compared, the compiler might use
            // each lane's own address in `work`, and load by vector what is the same for all.
            let group = pending.filter(self.address as u32 == address as u32);
            pending = pending.without(group);
            let outcome = work(group, qp);
            if group.is_member() {
                (value, failed) = (outcome.value, outcome.failed);
            }
        }
        valid.map_err(|refusal| self.refuse(refusal))?;
        self.conclude(failed).map(|()| value)
    }

    /// Runs `work` in one active lane at a time, in each for which `wanted` still holds by then.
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
                return self.conclude(failed);
            }
            let (_, qp) = self.state_of(pending);
            if pending.leads() {
                failed = work(qp).has_failed();
            }
            pending = pending.filter(!pending.leads());
        }
    }

    /// The queue pair's first error, if this lane has seen it fail.
    #[inline(always)]
    fn conclude(&self, failed: bool) -> Result<()> {
        let bits = if failed { poll::first_error(self.state()) } else { 0 };
        Error::from_bits(bits).map_or(Ok(()), Err)
    }
}

/// What a group's work on a queue pair came to.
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
