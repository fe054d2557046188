//! Ringing the doorbell of a shared queue, without making any poster wait for earlier ones.
//!
//! A token carries the right to ring, and is stored at the first entry that is not ready. A poster
//! marks its entries ready with one atomic. If that shows the token at its first entry, it takes
//! the token. Otherwise it returns, and the token's next owner rings for it. An owner rings, and
//! then stores the token at the next entry with one atomic. If that shows the entry ready, its
//! poster has returned already, so the owner takes the token back and rings again.
//!
//! A poster that knows from the owner hint that the token is at its first entry rings at once.

use super::access::{QpState, Queue};
use super::marks::{self, Token};
use super::record::{Progress, Reserved};
use super::ring::stores_head_last;
use super::sharing::{Protocol, Reservation, Shared, Written, last_request, leaders_start, ring};
use crate::Nic;
use crate::arch::{self, Group, SCAN_WORDS, unrolled};
use crate::ids::Position;
use crate::nic::Side;

/// After this many doorbells for other waves, the owner throttles new posters, so that the ready
/// entries run out and it can return.
const MAX_TURNS: u32 = 8;
/// The most rounds of loads with which the owner looks for ready entries before it rings.
const SCANS: u32 = 16;

impl Protocol for Shared {
    #[inline(always)]
    fn reserve<N: Nic>(group: Group<'_>, queue: Queue<'_, N>, amount: Reserved) -> Reservation {
        // The three accesses are in flight together, so the loads may be stale. A stale owner hint
        // never equals a new reservation, so it only costs the fast path. Stale progress only
        // understates the room.
        let start = match (group.leads(), N::NUMBERS_PACKETS) {
            (true, true) => queue.reserving().fetch_add(amount.0).in_lane(),
            (true, false) => queue.reserving().fetch_add_low(amount.position().0).in_lane(),
            (false, _) => 0,
        };
        let (owner_hint, progress) =
            (queue.owner_hint().load_each(), queue.progress().load_first());
        let start = leaders_start::<N>(group, start);
        let wraps = start.position().0.checked_add(amount.position().0).is_none();
        if N::NUMBERS_PACKETS && wraps && group.leads() {
            queue.reserved().fetch_add((1u64 << 32).wrapping_neg());
        }
        Reservation { start, progress: Progress(progress), owner_hint: Position(owner_hint as u32) }
    }

    #[inline(always)]
    fn publish<N: Nic>(queue: Queue<'_, N>, written: Written) {
        let Written { from, to, head, owner_hint, deferred } = written;
        if !arch::CHEAP_CALLS {
            // The call would wait for the WQEs' stores, which can be under way during all this.
            prepare_first_mark(queue, from, to, owner_hint == from);
        }
        mark_and_ring(queue.qp, queue.side, from, to, head, owner_hint, deferred);
    }

    #[inline(always)]
    fn contention<N: Nic>(queue: Queue<'_, N>, reservation: Reservation, end: Position) -> u32 {
        let from = reservation.start.position();
        (reservation.owner_hint.0 ^ from.0)
            | marks::words_differ(from, end)
            | queue.needs_wider_fences()
    }

    #[inline(always)]
    fn publish_uncontended<N: Nic>(queue: Queue<'_, N>, written: Written) {
        let (queue, Written { from, to, head, deferred, .. }) =
            (queue.with_narrow_fences(), written);
        release(queue, true);
        if !deferred {
            ring(queue, to, head);
        }
        // One atomic marks the entries and moves the token past them.
        let flips = marks::bits_within_word(from, to) | Token::moving(from, to, deferred);
        let word = store_token(queue, to, flips);
        // The entry at `from` was not ready, so the one at `to` is if its mark differs.
        if marks::differ(word, from, to) {
            take_token_back(queue.qp, queue.side, to, deferred);
        }
        // If the token has gone further, this hint is a stale one.
        if !deferred {
            queue.owner_hint().store_low(to.0);
        }
    }

    #[inline(always)]
    fn flush<N: Nic>(queue: Queue<'_, N>) -> bool {
        let end = Reserved(queue.reserved().load()).position();
        let word = queue.mark(end);
        let seen = word.load();
        // Unless the token is stored at the end of the reservations, other waves are still posting.
        let Some(token) = Token::find(seen, end) else { return false };
        if !token.has_deferred() {
            return true;
        }
        let unclaimed = marks::ready_run(seen, queue.layout().ring.depth(), end) == 0;
        if !unclaimed || word.compare_swap(seen, seen ^ token.bits()).get() != seen {
            return false;
        }
        ring_for_deferred(queue.qp, queue.side, end);
        true
    }
}

/// Does what must come before the entries of `from..to` are marked in the word of `from`. The owner
/// reads the marks in order, so those in later words can be set first, and all the entries become
/// ready at once with that word.
#[inline(always)]
fn prepare_first_mark<N: Nic>(queue: Queue<'_, N>, from: Position, to: Position, has_token: bool) {
    mark_later_words(queue, if has_token { to } else { from }, to);
    release(queue, has_token);
}

/// Marks the entries of `from..to` that lie beyond the word of `from`.
#[inline(always)]
fn mark_later_words<N: Nic>(queue: Queue<'_, N>, from: Position, to: Position) {
    let mut left = to.since(marks::next_word(from)) as i32;
    while left > 0 {
        let bits = u32::MAX >> (32 - left.min(32));
        queue.mark(to.minus(left as u32)).fetch_xor(bits.into());
        left -= 32;
    }
}

#[inline(always)]
fn release<N: Nic>(queue: Queue<'_, N>, has_token: bool) {
    // The wave's WQEs and payloads come before its marks, for the token's owner and through it for
    // the NIC. If this wave is the owner, the fence before its doorbell may do that already.
    if queue.has_buffers_elsewhere() {
        arch::release_to_nic();
    } else if !(has_token && arch::ORDERING_RELEASES) {
        if stores_head_last::<N>(queue.side) {
            arch::order_device();
        } else {
            arch::release_to_publisher();
        }
    }
}

/// Stores the caller's token at `end`, by flipping `flips` in that word, and returns the marks that
/// the word had. If the entry at `end` was ready, the token is still the caller's.
#[inline(always)]
fn store_token<N: Nic>(queue: Queue<'_, N>, end: Position, flips: u64) -> u32 {
    // The last doorbell and the entries before `end` come before the token, for its next owner, so
    // that the producer index never goes backwards.
    arch::order_device();
    queue.mark(end).fetch_xor(flips).get() as u32
}

/// Marks the entries of `from..to` that lie in the word of `from`. If the caller has the token or
/// finds it, this rings for them and for whatever else is ready.
#[cold]
#[inline(never)]
fn mark_and_ring<N: Nic>(
    qp: QpState<'_, N>,
    side: Side,
    from: Position,
    to: Position,
    head: u64,
    owner_hint: Position,
    deferred: bool,
) {
    let queue = qp.uniform().queue(side);
    let (from, to) = (Position(arch::uniform(from.0)), Position(arch::uniform(to.0)));
    let has_token = arch::uniform(owner_hint.0) == from.0;
    if arch::CHEAP_CALLS {
        prepare_first_mark(queue, from, to, has_token);
    }
    // With the token, no other wave reads these marks yet, so the doorbell need not wait for them.
    let mut flips = marks::bits(from, to) | Token::at(from, false).bits();
    if !has_token {
        let word = queue.mark(from).fetch_xor(marks::bits(from, to)).get();
        let Some(token) = Token::find(word, from) else { return };
        flips = token.bits();
    }
    if !deferred {
        ring(queue, to, head);
    }
    if has_token {
        mark_later_words(queue, from, to);
    }
    queue.mark(from).fetch_xor(flips);
    pass_token(queue, to, deferred);
}

/// Rings for the deferred entries before `end`, and for whatever else is ready. The caller has
/// taken the token from there.
#[cold]
#[inline(never)]
fn ring_for_deferred<N: Nic>(qp: QpState<'_, N>, side: Side, end: Position) {
    let (queue, end) = (qp.uniform().queue(side), Position(arch::uniform(end.0)));
    ring(queue, end, last_request(queue, end).1);
    pass_token(queue, end, false);
}

/// [`ring_for_others`], out of line.
#[cold]
#[inline(never)]
fn take_token_back<N: Nic>(qp: QpState<'_, N>, side: Side, end: Position, deferred: bool) {
    let (queue, end) = (qp.uniform().queue(side), Position(arch::uniform(end.0)));
    ring_for_others(queue, end, deferred, queue.mark(end).load() as u32);
}

/// Stores the caller's token at the first entry from `end` on that is not ready.
#[inline(always)]
fn pass_token<N: Nic>(queue: Queue<'_, N>, end: Position, deferred: bool) {
    let word = store_token(queue, end, Token::at(end, deferred).bits());
    ring_for_others(queue, end, deferred, word);
}

/// For as long as the marks in `word` show that the token was stored at an entry that is ready,
/// this takes it back, rings, and stores it again. At first it is at `end`.
#[inline(always)]
fn ring_for_others<N: Nic>(queue: Queue<'_, N>, mut end: Position, deferred: bool, mut word: u32) {
    let queue = queue.reloaded();
    let (mut token, mut rounds) = (Token::at(end, deferred), 0);
    while let run @ 1.. = marks::ready_run(word.into(), queue.layout().ring.depth(), end) {
        queue.mark(end).fetch_xor(token.bits());
        rounds += 1;
        if rounds >= MAX_TURNS {
            // It is set again in each round, because the previous owner may be clearing it only
            // now.
            queue.progress().fetch_or(Progress::THROTTLE);
        }
        let head;
        let ready = scan(queue, end.plus(run));
        let queue = queue.reloaded();
        (end, head) = last_request(queue, ready);
        ring(queue, end, head);
        token = Token::at(end, false);
        word = store_token(queue, end, token.bits());
    }
    if !token.has_deferred() {
        queue.owner_hint().store_low(end.0);
    }
    if rounds >= MAX_TURNS {
        queue.progress().fetch_and(!Progress::THROTTLE);
    }
}

/// Returns the end of the ready entries, given a run of them that ends at `end`. The run can go on
/// only if it has filled its word of marks.
#[inline(always)]
fn scan<N: Nic>(queue: Queue<'_, N>, mut end: Position) -> Position {
    let mut scans = 0;
    let mut whole = end.0.is_multiple_of(32);
    while whole && scans < SCANS {
        // A later word's marks count only after the earlier ones, so the loads need no order.
        let mut words = [0; SCAN_WORDS];
        unrolled::<SCAN_WORDS>(
            #[inline(always)]
            |i| words[i] = queue.mark(end.plus(32 * i as u32)).load_each() as u32,
        );
        unrolled::<SCAN_WORDS>(
            #[inline(always)]
            |i| {
                let run = marks::ready_run(
                    arch::uniform(words[i]).into(),
                    queue.layout().ring.depth(),
                    end,
                );
                end = end.plus(if whole { run } else { 0 });
                whole &= run == 32;
            },
        );
        scans += 1;
    }
    end
}
