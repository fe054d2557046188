//! A kernel's errors, each encoded in one word that the host can read too.

use crate::{Rank, Status};
use core::fmt;
use core::num::{NonZeroU32, NonZeroU64};

/// The result of a call in a kernel.
pub type Result<T> = core::result::Result<T, Error>;

/// A failure, with the peer and the queue pair that it concerns.
#[derive(Clone, Copy, Eq)]
#[repr(transparent)]
pub struct Error(NonZeroU64);

/// The variant of a [`Refusal::OutOfBounds`] that has an index in place of its [`Subject`].
const AT_INDEX: u8 = 5;

/// The index of an error does not count.
impl PartialEq for Error {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let plain = |error: Self| error.index().map_or(error, |_| Refusal::OutOfBounds.into()).0;
        plain(*self) == plain(*other)
    }
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The NIC completed a request with this status. The queue pair has failed.
    Completion(Status),
    /// A wait saw no progress for the whole timeout. The queue pair has failed.
    Timeout(Wait),
    /// The call was not valid and did nothing. The queue pair stays usable.
    Refused(Refusal),
    /// The kernel's own code, from [`Error::custom`].
    Custom(u8),
}

/// Defines an enum whose variants have a text and are numbered from 0 in order.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum $name {
            $(#[doc = $text] $variant,)*
        }

        impl $name {
            pub(crate) const fn from_number(number: u8) -> Option<Self> {
                $(if number == Self::$variant as u8 {
                    return Some(Self::$variant);
                })*
                None
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}
pub(crate) use numbered;

numbered! {
    /// What a call was waiting for when it timed out.
    Wait {
        SendRoom = "room in the send queue",
        ReceiveRoom = "room in the receive queue",
        Completion = "a completion",
        Signal = "a signal",
        Receive = "a message",
        Sdma = "the SDMA engine",
        Blocks = "the other blocks of the launch",
    }
}

numbered! {
    /// Why a call was refused.
    Refusal {
        TooLong = "the request is longer than the NIC allows",
        OutOfBounds = "the range does not lie within its buffer",
        Misaligned = "the word is not aligned to its size",
        Unsupported = "this NIC family has no such operation",
        NoSuchQp = "there is no such queue pair",
        NoSuchRegion = "there is no such buffer",
        ForeignTicket = "the ticket is from another queue pair",
        NoScratch = "the call needs a heap, with scratch memory for every thread of the launch",
        NotAMember = "the rank is not a member of the team",
        OverCapacity = "there are more items than there is capacity for",
        NoSuchExpert = "there is no such expert",
        OutOfOrder = "the phases of dispatch and combine were not called in order",
        NoSdma = "the host has opened no SDMA queue",
        NotMapped = "that rank's memory is not mapped here",
        Overlap = "the source and the destination overlap",
        BadLayout = "the layout or its table is malformed",
        BlocksOverlap = "the target's blocks overlap",
        SizesDiffer = "the source and the target differ in size",
        TypesDiffer = "the source and the target are not of one type",
        NoSuchOp = "the operation does not work on this type",
        BadHandle = "the handle is null, stale, or of another release of wavebell",
        WrongFamily = "the kernel was built for another NIC family than the fabric has",
        BadShape = "the launch must be on a GPU, with under 2^31 threads",
        BadArgument = "an argument is none of the values that the call takes",
        ShapesDiffer = "that rank made another call, or gave it another shape",
        NotSymmetric = "the pointer is not into symmetric memory",
    }
}

/// An [`ErrorKind`] in 16 bits: the variant in the low byte, its value in the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cause(NonZeroU32);

impl Cause {
    #[inline(always)]
    pub const fn new(kind: ErrorKind) -> Self {
        let (variant, value) = match kind {
            ErrorKind::Completion(status) => (1, status as u8),
            ErrorKind::Timeout(wait) => (2, wait as u8),
            ErrorKind::Refused(refusal) => (3, refusal as u8),
            ErrorKind::Custom(code) => (4, code),
        };
        match NonZeroU32::new(variant | (value as u32) << 8) {
            Some(bits) => Self(bits),
            None => Self(NonZeroU32::MIN),
        }
    }
}

/// The upper 48 bits of an [`Error`]: the peer, then the queue pair's index for that peer.
#[derive(Clone, Copy)]
pub struct Subject(pub u64);

impl Subject {
    const NONE: Self = Self::new(Rank(u32::MAX), u32::MAX);

    #[inline(always)]
    pub const fn new(peer: Rank, qp: u32) -> Self {
        let qp = if qp > 0xffff { 0xffff } else { qp };
        Self((peer.0 as u64) << 32 | (qp as u64) << 16)
    }

    #[inline(always)]
    pub fn error(self, cause: Cause) -> Error {
        Error(NonZeroU64::from(cause.0) | self.0)
    }
}

impl Error {
    /// An error of the kernel's own. If the kernel returns it, the launch reports the code.
    #[inline(always)]
    pub fn custom(code: u8) -> Self {
        Subject::NONE.error(Cause::new(ErrorKind::Custom(code)))
    }

    /// [`Refusal::NoSuchExpert`] for the token with this index among its rank's.
    #[inline(always)]
    pub fn no_such_expert(token: u32) -> Self {
        let cause = Cause::new(ErrorKind::Refused(Refusal::NoSuchExpert));
        Subject::new(Rank(token), 0).error(cause)
    }

    /// A timeout that concerns no peer.
    #[inline(always)]
    pub(crate) fn timeout(what: Wait) -> Self {
        Subject::NONE.error(Cause::new(ErrorKind::Timeout(what)))
    }

    /// [`Refusal::OutOfBounds`] for the item at `index`.
    #[inline(always)]
    pub(crate) fn at_index(index: u64) -> Self {
        Self(const { NonZeroU64::new(AT_INDEX as u64).unwrap() } | index << 16)
    }

    /// The index that is out of bounds, in 48 bits. It is negative if it has wrapped below zero.
    #[inline]
    pub fn index(self) -> Option<i64> {
        (self.0.get() as u8 == AT_INDEX).then_some(self.0.get() as i64 >> 16)
    }

    /// The index of the token that chose an expert which does not exist.
    #[inline]
    pub fn token(self) -> Option<u32> {
        let token = (self.0.get() >> 32) as u32;
        let is_named =
            self.kind() == ErrorKind::Refused(Refusal::NoSuchExpert) && token != u32::MAX;
        is_named.then_some(token)
    }

    /// What went wrong.
    #[inline]
    pub fn kind(self) -> ErrorKind {
        let [variant, value, ..] = self.0.get().to_le_bytes();
        let kind = match variant {
            1 => Status::from_number(value).map(ErrorKind::Completion),
            2 => Wait::from_number(value).map(ErrorKind::Timeout),
            3 => Refusal::from_number(value).map(ErrorKind::Refused),
            AT_INDEX => Some(ErrorKind::Refused(Refusal::OutOfBounds)),
            _ => None,
        };
        kind.unwrap_or(ErrorKind::Custom(value))
    }

    /// The rank at the other end, if the error concerns a queue pair.
    #[inline]
    pub fn peer(self) -> Option<Rank> {
        let peer = (self.0.get() >> 32) as u32;
        (peer != u32::MAX && self.token().is_none() && self.index().is_none()).then_some(Rank(peer))
    }

    /// The queue pair's index among those to [`Self::peer`].
    #[inline]
    pub fn qp(self) -> Option<u32> {
        self.peer().map(|_| u32::from((self.0.get() >> 16) as u16))
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn on_qp(kind: ErrorKind, peer: Rank, qp: u32) -> Self {
        Subject::new(peer, qp).error(Cause::new(kind))
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }
}

impl From<Refusal> for Error {
    #[inline(always)]
    fn from(refusal: Refusal) -> Self {
        Subject::NONE.error(Cause::new(ErrorKind::Refused(refusal)))
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completion(status) => write!(f, "{} ({status})", status.name()),
            Self::Timeout(wait) => write!(f, "timed out waiting for {wait}"),
            Self::Refused(refusal) => write!(f, "refused: {refusal}"),
            Self::Custom(code) => write!(f, "the kernel returned its own error {code}"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(peer), Some(qp)) = (self.peer(), self.qp()) {
            write!(f, "QP {qp} to rank {peer}: ")?;
        }
        if let Some(token) = self.token() {
            write!(f, "token {token}: ")?;
        }
        match self.index() {
            Some(index) => write!(f, "refused: index {index} does not lie within its buffer"),
            None => self.kind().fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Error({self})")
    }
}

impl core::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_kind_peer_and_qp() {
        for kind in [
            ErrorKind::Completion(Status::RemAccessErr),
            ErrorKind::Timeout(Wait::Signal),
            ErrorKind::Refused(Refusal::TooLong),
            ErrorKind::Custom(0),
        ] {
            let error = Error::on_qp(kind, Rank(70_000), 300);
            assert_eq!(error.kind(), kind);
            assert_eq!((error.peer(), error.qp()), (Some(Rank(70_000)), Some(300)));
        }
        assert_eq!(Error::custom(9).peer(), None);
        let below_zero = Error::at_index(0u64.wrapping_sub(3));
        assert_eq!((below_zero.index(), below_zero.peer()), (Some(-3), None));
        assert_eq!(below_zero, Refusal::OutOfBounds.into());
    }
}
