//! The two ways to reserve and publish: among many waves, or as a queue's only user.

use super::access::Queue;
use super::record::{Progress, Reserved};
use super::trace::Activity;
use crate::Nic;
use crate::arch::{self, Group};
use crate::ids::{Position, Psn};
use crate::nic::Side;

/// Who may use a [`Qp`](crate::Qp) meanwhile: [`Shared`] or [`Owned`].
pub trait Sharing: Copy + Protocol {}

/// Any waves may use the queue pair at once.
#[derive(Clone, Copy, Debug)]
pub struct Shared;

/// One wave has the queue pair to itself. See [`Qp::owned`](crate::Qp::owned).
#[derive(Clone, Copy, Debug)]
pub struct Owned;

impl Sharing for Shared {}
impl Sharing for Owned {}

/// What a reservation returns.
#[derive(Clone, Copy)]
pub struct Reservation {
    pub start: Reserved,
    /// What this lane has seen of it. Another lane may have seen more or less.
    pub progress: Progress,
    /// The caller owns the doorbell token if this is where its entries start. Lanes may differ here
    /// too.
    pub owner_hint: Position,
}

/// Entries whose WQEs have been stored.
#[derive(Clone, Copy)]
pub struct Written {
    pub from: Position,
    pub to: Position,
    /// The first word of the last request.
    pub head: u64,
    /// That of the [`Reservation`].
    pub owner_hint: Position,
    /// Whether the doorbell may be left for a later call.
    pub deferred: bool,
}

pub trait Protocol {
    /// Takes `amount` of entries and packets for `group`. All active lanes call it.
    fn reserve<N: Nic>(group: Group<'_>, queue: Queue<'_, N>, amount: Reserved) -> Reservation;

    /// Releases what the wave has written, and makes sure that the doorbell rings. One lane calls
    /// it.
    fn publish<N: Nic>(queue: Queue<'_, N>, written: Written);

    /// Zero if the entries of `reservation`, which end at `end`, may go to
    /// [`Self::publish_uncontended`]. It is a number because a GPU combines those faster than
    /// conditions.
    #[inline(always)]
    fn contention<N: Nic>(_queue: Queue<'_, N>, _reservation: Reservation, _end: Position) -> u32 {
        0
    }

    /// [`Self::publish`], with no loop and no call before the doorbell.
    #[inline(always)]
    fn publish_uncontended<N: Nic>(queue: Queue<'_, N>, written: Written) {
        Self::publish(queue, written);
    }

    /// Rings for deferred entries. If that cannot be done now it returns `false`, and the caller
    /// posts a request that is not deferred. One lane calls it.
    fn flush<N: Nic>(queue: Queue<'_, N>) -> bool;
}

/// The leader's [`Reserved`], or as much of it as the family uses.
#[inline(always)]
pub fn leaders_start<N: Nic>(group: Group<'_>, word: u64) -> Reserved {
    Reserved(if N::NUMBERS_PACKETS {
        group.broadcast64(word)
    } else {
        group.broadcast(word as u32).into()
    })
}

/// Rings the doorbell for the entries before `end`, whose posters have released them to the caller.
#[inline(always)]
pub fn ring<N: Nic>(queue: Queue<'_, N>, end: Position, head: u64) {
    let began = queue.trace_start();
    // The marks that this lane has seen, with the WQEs and payloads behind them, and the previous
    // doorbell all come before this doorbell, for the NIC.
    arch::order_doorbell(queue.is_in_gpu());
    queue.ring_doorbell(end, head);
    if let Some(began) = began {
        queue.trace(began, Activity::DOORBELL, Position(queue.rung().load() as u32), end);
    }
    queue.rung().store_low(end.0);
}

/// The end and the first word of the request that covers the entry before `end`.
#[inline(always)]
pub fn last_request<N: Nic>(queue: Queue<'_, N>, end: Position) -> (Position, u64) {
    // Only mlx5, the one family with requests of two entries, has a doorbell that repeats the start
    // of the last WQE.
    if N::MOST_ENTRIES == 1 || queue.side == Side::Receive {
        return (end, 0);
    }
    // The marks that this lane has seen come before its loads of the entries that they cover.
    arch::order_doorbell(queue.is_in_gpu());
    let (last, before) = (queue.load_head(end.minus(1)), queue.load_head(end.minus(2)));
    if N::continues(last, end.minus(1)) {
        (end.plus(1), last)
    } else if N::continues(before, end.minus(2)) {
        (end, before)
    } else {
        (end, last)
    }
}

impl Protocol for Owned {
    #[inline(always)]
    fn reserve<N: Nic>(group: Group<'_>, queue: Queue<'_, N>, amount: Reserved) -> Reservation {
        let (start, progress) = (queue.reserved().load_each(), queue.progress().load_first());
        let start = leaders_start::<N>(group, start);
        if group.leads() {
            let psn = Psn(start.psn().0.wrapping_add(amount.psn().0));
            queue
                .reserved()
                .store(Reserved::new(start.position().plus(amount.position().0), psn).0);
        }
        Reservation { start, progress: Progress(progress), owner_hint: start.position() }
    }

    #[inline(always)]
    fn publish<N: Nic>(queue: Queue<'_, N>, written: Written) {
        let is_released = arch::ORDERING_RELEASES && !queue.has_buffers_elsewhere();
        if !is_released && !super::ring::stores_head_last::<N>(queue.side) {
            // The wave's entries and payloads come before the doorbell for the NIC.
            arch::release_to_nic();
        }
        if !written.deferred {
            ring(queue, written.to, written.head);
        }
    }

    #[inline(always)]
    fn flush<N: Nic>(queue: Queue<'_, N>) -> bool {
        let end = Reserved(queue.reserved().load()).position();
        if Position(queue.rung().load() as u32) != end {
            ring(queue, end, last_request(queue, end).1);
        }
        true
    }
}
