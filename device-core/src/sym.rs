//! Typed handles to symmetric memory.

use crate::diagnostics::out_of_bounds;
use crate::{Region, Result};
use bytemuck::{Pod, Zeroable};
use core::fmt;
use core::marker::PhantomData;
use core::ops::Range;

/// The handle of a symmetric array: an array of `T` that every rank has at the same offset of the
/// same memory region.
///
/// It carries its bounds and is the same on every rank, so it names this rank's array or a peer's
/// alike. Pass it in a kernel's arguments.
///
/// ```
/// use wavebell_core::{Net, Nic, Rank, Result, Sym};
///
/// /// Puts this rank's row of `matrix` into the same row at rank 0.
/// fn send_row<N: Nic>(net: Net<N>, matrix: Sym<f32>, width: u64) -> Result<()> {
///     let row = matrix.part(u64::from(net.rank().0) * width, width)?;
///     net.peer(Rank(0))?.put(row, row)
/// }
/// ```
#[repr(C)]
pub struct Sym<T> {
    region: Region,
    start: u64,
    end: u64,
    item: PhantomData<fn() -> T>,
}

#[allow(unsafe_code)]
mod plain {
    use super::*;

    // SAFETY: three integers, and a marker of no size.
    unsafe impl<T> Zeroable for Sym<T> {}
    // SAFETY: it is three `u64`s with no padding. Every use checks the bounds against the region,
    // so any bits are sound.
    unsafe impl<T: 'static> Pod for Sym<T> {}
}

impl<T> Clone for Sym<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Sym<T> {}

impl<T> PartialEq for Sym<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.region == other.region) & (self.start == other.start) & (self.end == other.end)
    }
}

impl<T> Eq for Sym<T> {}

impl<T> fmt::Debug for Sym<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sym({:?}, bytes {}..{})", self.region, self.start, self.end)
    }
}

/// The size of an item, which may not be zero.
#[inline(always)]
pub(crate) const fn size<T>() -> u64 {
    const { assert!(size_of::<T>() > 0, "items of symmetric memory have a size") };
    size_of::<T>() as u64
}

impl<T: Pod> Sym<T> {
    /// The `len` items from byte `offset` of `region` on. Each use checks them against the buffer.
    #[inline(always)]
    pub fn new(region: Region, offset: u64, len: u64) -> Self {
        let bytes = len.min((u64::MAX - offset) / size::<T>()) * size::<T>();
        Self { region, start: offset, end: offset + bytes, item: PhantomData }
    }

    /// The buffer that it lies in.
    #[inline(always)]
    pub fn region(self) -> Region {
        self.region
    }

    /// Its bytes in that buffer.
    #[inline(always)]
    pub fn byte_range(self) -> Range<u64> {
        self.start..self.end
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn byte_len(self) -> u64 {
        self.end.wrapping_sub(self.start)
    }

    /// Whether it lies within a buffer of `len` bytes.
    #[inline(always)]
    pub(crate) fn is_within(self, len: u64) -> bool {
        (self.start <= self.end) & (self.end <= len)
    }

    /// The number of items.
    #[inline(always)]
    pub fn len(self) -> u64 {
        self.byte_len() / size::<T>()
    }

    /// Whether there are no items.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// These items, or [`Refusal::OutOfBounds`](crate::Refusal::OutOfBounds).
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, items: Range<u64>) -> Result<Self> {
        if (items.start > items.end) | (items.end > self.len()) {
            return Err(out_of_bounds(items.end.wrapping_sub(1).max(items.start), self.len()));
        }
        let byte = |item: u64| self.start.wrapping_add(item * size::<T>());
        Ok(Self { start: byte(items.start), end: byte(items.end), ..self })
    }

    /// The `len` items from `first` on.
    #[inline(always)]
    #[track_caller]
    pub fn part(self, first: u64, len: u64) -> Result<Self> {
        self.slice(first..first.wrapping_add(len))
    }

    /// The one item at `index`.
    #[inline(always)]
    #[track_caller]
    pub fn at(self, index: u64) -> Result<Self> {
        self.part(index, 1)
    }

    /// No items, at the same place.
    #[inline(always)]
    pub fn none(self) -> Self {
        Self { end: self.start, ..self }
    }

    /// The whole items of another type that fit in the same bytes.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Sym<U> {
        let end = self.end.wrapping_sub(self.byte_len() % size::<U>());
        Sym { region: self.region, start: self.start, end, item: PhantomData }
    }
}

impl Sym<u8> {
    /// [`Self::part`], cut short where it would leave the array.
    #[inline(always)]
    pub(crate) fn clip(self, first: u64, len: u64) -> Self {
        let first = first.min(self.len());
        let start = self.start.wrapping_add(first);
        Self { start, end: start.wrapping_add(len.min(self.len() - first)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Refusal;

    #[test]
    fn a_slice_stays_within_its_array() {
        let array = Sym::<u32>::new(Region(3), 64, 10);
        assert_eq!(array.slice(2..10).map(Sym::byte_range), Ok(72..104));
        assert_eq!(array.part(10, 0).map(Sym::len), Ok(0));
        for refused in [array.slice(2..11), array.at(10), array.part(2, u64::MAX)] {
            assert_eq!(refused, Err(Refusal::OutOfBounds.into()));
        }
        assert_eq!(array.cast::<[u8; 12]>().byte_range(), 64..100);
        assert_eq!(Sym::<u64>::new(Region(0), 8, u64::MAX).len(), u64::MAX / 8 - 1);
    }
}
