//! Storing an encoded request in a ring.
#![allow(unsafe_code)]

use super::marks;
use crate::arch::{self, sealed::Plain};
use crate::ids::{Position, Psn};
use crate::nic::{Depth, Place, Side, Wqe};
use crate::{Nic, QpNumber, Request};
use bytemuck::{Pod, Zeroable};

/// The ring of a work queue. Kernels post through a [`Qp`](crate::Qp); this type has only the step
/// of a post that encodes and stores one WQE.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WorkRing {
    table: u64,
    entries: u64,
    pub(super) qp: QpNumber,
    /// The depth less one, which is what a post needs.
    mask: u32,
    pub(super) mtu_log2: u32,
    pub(super) mark_offsets: u32,
}

impl WorkRing {
    /// A ring of `depth` entries at address `entries`. `depth` and `mtu` are powers of two. bnxt
    /// also needs its MSN table, of `16 * depth` bytes at address `table`.
    pub const fn new(entries: u64, table: u64, qp: QpNumber, depth: u32, mtu: u32) -> Self {
        Self {
            entries,
            table,
            qp,
            mask: depth.wrapping_sub(1),
            mtu_log2: mtu.trailing_zeros(),
            mark_offsets: marks::offsets(Depth(depth)),
        }
    }

    /// Stores `request` as send number `position`, with `psn` as its first packet sequence number.
    /// It checks nothing, reserves nothing and rings no doorbell.
    ///
    /// # Safety
    /// The ring and the table are writable device memory of the stated sizes, aligned to 16 bytes.
    #[inline(always)]
    pub unsafe fn store<N: Nic>(&self, request: &Request, position: u32, psn: u32) {
        let position = Position(position);
        let wqe = N::encode_send(request, self.place(position, Psn(psn)));
        // SAFETY: the caller guarantees that the ring and the table are mapped, as both calls
        // require.
        unsafe {
            self.store_body::<N>(Side::Send, position, &wqe);
            if stores_head_last::<N>(Side::Send) {
                // The NIC may fetch the WQE as soon as its first slot is new, so the rest of it and
                // its payload come first.
                arch::release_to_nic();
                self.store_head::<N>(position, &wqe);
            }
        }
    }

    #[inline(always)]
    pub(super) fn depth(&self) -> Depth {
        Depth(self.mask.wrapping_add(1))
    }

    #[inline(always)]
    pub(super) fn place(&self, position: Position, psn: Psn) -> Place {
        Place { qp: self.qp, depth: self.depth(), position, psn, mtu_log2: self.mtu_log2 }
    }

    #[inline(always)]
    pub(super) fn address<N: Nic>(&self, side: Side, position: Position) -> u64 {
        self.entries + u64::from(self.depth().index(position) * N::slots(side) * 16)
    }

    /// Stores all of `wqe`, except its first slot on a family that [`stores_head_last`].
    ///
    /// # Safety
    /// As for [`Self::store`].
    #[inline(always)]
    pub(super) unsafe fn store_body<N: Nic>(&self, side: Side, position: Position, wqe: &Wqe) {
        let address = self.address::<N>(side, position);
        let first = usize::from(stores_head_last::<N>(side));
        let end = N::slots(side) as usize - usize::from(wqe.ends_early);
        // SAFETY: the caller guarantees that the ring and the table are mapped, and every offset is
        // masked to them.
        unsafe {
            arch::unrolled::<4>(
                #[inline(always)]
                |i| {
                    if (first..end).contains(&i) {
                        arch::store_slot(address + 16 * i as u64, wqe.slots[i]);
                    }
                },
            );
            if let Some(slot) = wqe.overflow {
                arch::store_slot(self.address::<N>(side, position.plus(1)), slot);
            }
            if let Some((offset, word)) = wqe.table {
                word.store(self.table + u64::from(offset));
            }
        }
    }

    /// Stores the first slot, which [`Self::store_body`] has left out.
    ///
    /// # Safety
    /// As for [`Self::store`].
    #[inline(always)]
    pub(super) unsafe fn store_head<N: Nic>(&self, position: Position, wqe: &Wqe) {
        // SAFETY: the caller guarantees that the ring is mapped, and the offset is masked to it.
        unsafe { arch::store_slot_system(self.address::<N>(Side::Send, position), wqe.slots[0]) }
    }
}

/// Whether an entry's first slot is stored last, after a release of all the rest.
#[inline(always)]
pub(super) fn stores_head_last<N: Nic>(side: Side) -> bool {
    N::FETCHES_EARLY && side == Side::Send
}
