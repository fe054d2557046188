//! Identifiers, each with a type of its own.

use bytemuck::{Pod, Zeroable};
use core::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($int:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub $int);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

id! {
    /// A member of a job, counted from 0. OpenSHMEM calls it a processing element (PE).
    Rank(u32), "{}"
}

id! {
    /// An address in registered memory, as a NIC takes it.
    Address(u64), "{:#x}"
}

id! {
    /// The key (lkey) with which this rank's NIC accesses a memory region.
    LocalKey(u32), "{:#x}"
}

id! {
    /// The key (rkey) with which a peer accesses a memory region.
    RemoteKey(u32), "{:#x}"
}

id! {
    /// The NIC's number for a queue pair.
    QpNumber(u32), "{:#x}"
}

id! {
    /// The NIC's number for a completion queue.
    CqNumber(u32), "{:#x}"
}

id! {
    /// A packet sequence number. Only the low 24 bits count.
    Psn(u32), "{}"
}

id! {
    /// A producer or consumer index: the number of entries that a ring has taken so far. It wraps,
    /// and is masked only to index the ring.
    Position(u32), "{}"
}

impl Position {
    /// It as a word of memory, in which zero stands for no position.
    #[inline(always)]
    pub(crate) const fn to_note(self) -> u64 {
        1 << 32 | self.0 as u64
    }

    /// The position `count` entries on.
    #[inline(always)]
    pub const fn plus(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count))
    }

    /// The position `count` entries back.
    #[inline(always)]
    pub const fn minus(self, count: u32) -> Self {
        Self(self.0.wrapping_sub(count))
    }

    /// How many entries lie from `earlier` up to this position.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }

    /// Whether this is `other` or lies after it. They must be less than 2^31 apart.
    #[inline(always)]
    pub const fn reaches(self, other: Self) -> bool {
        self.since(other) as i32 >= 0
    }
}

impl Rank {
    /// The rank as an index into a list with one item for each rank.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}
