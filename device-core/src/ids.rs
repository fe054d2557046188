//! Numbers that name things, each with a type of its own.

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
    /// A member of a job, counted from 0.
    Rank(u32), "{}"
}

impl Rank {
    /// The rank as an index into a list with one item for each rank.
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}
