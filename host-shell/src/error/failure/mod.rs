//! The report of a failed launch, and the order of several errors from cause to consequence.

mod causes;
mod place;
mod request;

pub use causes::likely_cause;
pub(crate) use place::KernelPlace;
pub use request::{FailedRequest, Operation};

use super::Result;
use std::fmt;
use wavebell_core::{Error, ErrorKind, QpNumber, Rank, Status, Wait};

/// An error of a kernel or of a queue pair, with what the host knows of it. It displays all that
/// its methods give, on one line.
#[derive(Clone)]
pub struct Failure {
    pub(crate) error: Error,
    pub(crate) rank: Option<Rank>,
    pub(crate) qp: Option<(Rank, u32)>,
    pub(crate) qp_number: Option<QpNumber>,
    pub(crate) request: Option<FailedRequest>,
    pub(crate) syndrome: Option<u32>,
    pub(crate) counters: Option<QueueCounters>,
    pub(crate) cause: Option<String>,
    pub(crate) origin: Origin,
    pub(crate) place: Option<KernelPlace>,
}

/// A work queue's indices, in entries of its ring. They wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueCounters {
    /// The producer index: waves have reserved this many entries.
    pub reserved: u32,
    /// The doorbell has been rung for this many.
    pub published: u32,
    /// The consumer index: kernels have seen this many complete.
    pub completed: u32,
}

/// How likely an error is to be the cause of the others, most likely first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The NIC saw it begin here.
    Nic,
    Kernel,
    /// The peer did not answer a request.
    Unanswered,
    /// The peer sent nothing.
    PeerSilent,
    /// The peer or the host broke the connection.
    Flushed,
}

impl Failure {
    /// The error as a kernel sees it, with its status or what it waited for.
    pub fn error(&self) -> Error {
        self.error
    }

    /// The rank that has it, unless it was made from a bare [`wavebell_core::Error`].
    pub fn rank(&self) -> Option<Rank> {
        self.rank
    }

    /// The peer and the index of the queue pair that has failed, if one has, as
    /// [`Fabric::reconnect`](crate::Fabric::reconnect) takes them.
    pub fn qp(&self) -> Option<(Rank, u32)> {
        self.qp
    }

    /// The queue pair's number (QPN), which its WQEs carry.
    pub fn qp_number(&self) -> Option<QpNumber> {
        self.qp_number
    }

    /// The request that failed, or after a timeout the oldest outstanding one. It is read from the
    /// ring, so there is none for a malformed WQE. There is none for a flush either.
    pub fn request(&self) -> Option<&FailedRequest> {
        self.request.as_ref()
    }

    /// The vendor's own code in the error completion, as `ibv_wc::vendor_err`.
    pub fn vendor_syndrome(&self) -> Option<u32> {
        self.syndrome
    }

    /// The counters of the receive queue if the error concerns that, else of the send queue.
    pub fn counters(&self) -> Option<QueueCounters> {
        self.counters
    }

    /// What the soft NIC or the proxy found wrong, or else the usual cause of such an error. It is
    /// text for people, and may change.
    pub fn likely_cause(&self) -> Option<&str> {
        self.cause.as_deref().or_else(|| causes::of(self.error.kind(), self.counters))
    }

    /// If this failure only follows from a peer's, that peer.
    pub fn echo_of(&self) -> Option<Rank> {
        self.error.peer().filter(|_| self.origin >= Origin::Unanswered)
    }

    pub(crate) fn of_kernel(error: Error, rank: Option<Rank>) -> Self {
        let origin = match error.kind() {
            ErrorKind::Completion(Status::RetryExcErr) => Origin::Unanswered,
            ErrorKind::Timeout(Wait::Signal | Wait::Receive) => Origin::PeerSilent,
            ErrorKind::Completion(Status::WrFlushErr) => Origin::Flushed,
            _ => Origin::Kernel,
        };
        Self {
            error,
            rank,
            qp: None,
            qp_number: None,
            request: None,
            syndrome: None,
            counters: None,
            cause: None,
            origin,
            place: None,
        }
    }

    /// A queue pair that has been stopped at one end, for `why`.
    pub(crate) fn of_stop(rank: Rank, (peer, index): (Rank, u32), why: &str) -> Self {
        let error = Error::on_qp(ErrorKind::Completion(Status::WrFlushErr), peer, index);
        let flush = Self::of_kernel(error, Some(rank));
        Self { qp: Some((peer, index)), cause: Some(why.into()), ..flush }
    }

    /// Puts causes before the errors that follow from them, and otherwise keeps the order.
    pub(crate) fn sort(failures: &mut [Self]) {
        failures.sort_by_key(|failure| failure.origin);
    }

    /// An error for the first of `failures`, if there is one.
    pub(crate) fn check(failures: Vec<Self>) -> Result<()> {
        failures.into_iter().next().map_or(Ok(()), |failure| Err(Box::new(failure).into()))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.rank {
            write!(f, "rank {rank} failed: ")?;
        }
        self.error.fmt(f)?;
        self.place.iter().try_for_each(|place| place.fmt(f))?;
        let timed_out = matches!(self.error.kind(), ErrorKind::Timeout(_));
        if let Some(QueueCounters { reserved, published, completed }) =
            self.counters.filter(|_| timed_out)
        {
            write!(f, "; reserved {reserved}, published {published}, completed {completed}")?;
        }
        if let Some(request) = &self.request {
            write!(f, "; {}{request}", if timed_out { "the oldest outstanding is " } else { "" })?;
        }
        let flushed = self.error.kind() == ErrorKind::Completion(Status::WrFlushErr);
        if let Some((syndrome, number)) = self.syndrome.zip(self.qp_number).filter(|_| !flushed) {
            write!(f, "; vendor syndrome {syndrome:#x} on QP number {:#x}", number.0)?;
        }
        self.likely_cause().map_or(Ok(()), |cause| write!(f, "; likely cause: {cause}"))
    }
}

/// `main` and `unwrap` show an error in this form, so it is the same sentence.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
