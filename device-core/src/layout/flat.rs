//! A flattened layout: up to five loops in the value itself, around a run of bytes or around a
//! tree of nodes in a table.
//!
//! Every part knows how many packed bytes it holds, so an offset is found by division or by
//! binary search. Nothing here trusts the value: it may be any bytes.

use super::Element;
use crate::Region;
use bytemuck::{Pod, Zeroable};

/// The most levels in a layout, once what is contiguous has been merged.
pub const MAX_DEPTH: u32 = 16;

/// The most loops that need no table.
pub const INLINE_LOOPS: usize = 5;

/// The widest access, in bytes.
pub const WIDEST: u64 = 16;

/// Where the bytes of some data lie in a buffer, and in which order they are packed.
///
/// The host builds it with `wavebell::layout::Datatype`. Pass it in a kernel's arguments, or store
/// it in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Layout(#[doc(hidden)] pub LayoutRecord);

/// The fields of a [`Layout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct LayoutRecord {
    /// The packed bytes.
    pub size: u64,
    /// The runs of contiguous bytes.
    pub runs: u64,
    /// Where the outermost loop starts.
    pub start: i64,
    /// The lowest byte.
    pub low: i64,
    /// One past the highest byte.
    pub high: i64,
    /// The first `depth` of them count, outermost first.
    pub loops: [Loop; INLINE_LOOPS],
    /// The buffer with the table, unless `body` is a run.
    pub table: Region,
    /// The table's first byte in that buffer.
    pub table_offset: u64,
    /// What the innermost loop repeats.
    pub body: Link,
    /// How many of `loops` count.
    pub depth: u8,
    /// The number of the [`Element`], or any other if there are several.
    pub element: u8,
    /// A power of two, up to 16, that divides every displacement, stride and run.
    pub grain: u8,
    /// Not 0 if a byte may occur twice.
    pub overlaps: u8,
}

/// A number of packed bytes, ready to divide by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Divisor {
    /// The bytes.
    pub size: u64,
    /// `u64::MAX / size`.
    pub inverse: u64,
}

/// Equal parts at equal distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Loop {
    /// The packed bytes of one part.
    pub part: Divisor,
    /// The bytes from one part to the next.
    pub stride: i64,
}

/// A node, as the index of its first word in the table plus one, or [`Link::RUN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Link(pub u32);

/// The kinds of node. A node's first word has its kind in the low half and the [`Link`] of its
/// parts in the high half. Then come a [`Divisor`], and a stride or a count.
#[derive(Clone, Copy, Debug)]
pub enum NodeKind {
    /// A [`Loop`].
    Repeat = 1,
    /// Equal parts anywhere. A displacement for each follows.
    Gather,
    /// Any parts anywhere. For each there follow the packed bytes up to its end, its displacement
    /// and its link.
    List,
}

/// The words of a node that come before its parts.
pub const HEADER_WORDS: u64 = 4;

impl Link {
    /// Contiguous bytes, as many as the part has.
    pub const RUN: Self = Self(0);
}

impl Divisor {
    /// Divides by `size`.
    pub const fn new(size: u64) -> Self {
        Self { size, inverse: u64::MAX / if size == 0 { 1 } else { size } }
    }

    /// The quotient and the remainder. GPUs have no division, and the estimate is at most 1 short.
    #[inline(always)]
    pub(super) fn divide(self, bytes: u64) -> (u64, u64) {
        let estimate = ((u128::from(bytes) * u128::from(self.inverse)) >> 64) as u64;
        let rest = bytes.wrapping_sub(estimate.wrapping_mul(self.size));
        if rest >= self.size {
            (estimate.wrapping_add(1), rest - self.size)
        } else {
            (estimate, rest)
        }
    }
}

impl Layout {
    /// The packed bytes.
    #[inline(always)]
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The number of runs of contiguous bytes.
    #[inline(always)]
    pub fn runs(&self) -> u64 {
        self.0.runs
    }

    /// The type of all its elements, if they have one.
    #[inline(always)]
    pub fn element(&self) -> Option<Element> {
        Element::from_number(self.0.element)
    }

    /// Whether it is one run, or empty.
    #[inline(always)]
    pub fn is_contiguous(&self) -> bool {
        self.0.depth == 0 && self.0.body == Link::RUN
    }

    /// Whether every byte lies in a buffer of `len` bytes.
    #[inline(always)]
    pub(super) fn fits(&self, len: u64) -> bool {
        self.0.size == 0 || self.0.low >= 0 && self.0.high as u64 <= len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_by_the_inverse_is_exact() {
        let edges = [1u64, 2, 3, 7, 96, (1 << 32) - 1, 1 << 32, (1 << 62) + 1, (1 << 63) - 1];
        for size in edges {
            let near = [0, size - 1, size, size + 1, size.saturating_mul(3) - 1];
            for bytes in edges.into_iter().chain(near) {
                assert_eq!(Divisor::new(size).divide(bytes), (bytes / size, bytes % size));
            }
        }
    }
}
