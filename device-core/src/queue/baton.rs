//! Publishing on a shared queue, where no poster waits for its turn.
//!
//! One baton carries the right to ring. It lies at the first entry that is not ready. A poster
//! marks its entries ready with one atomic; unless that shows the baton at its first entry, it
//! leaves, and whoever holds the baton will ring for it. The holder rings, then puts the baton
//! into the next entry's word with one atomic. If that shows the entry ready, its poster has left,
//! and the holder goes on.

use super::access::Queue;
use super::marks::{self, Baton};
use super::record::{Progress, Reserved};
use super::ring::holds_head_back;
use super::sharing::{Protocol, Reservation, Shared, Written, last_request, leaders_start, ring};
use crate::Nic;
use crate::arch::{self, Group, SCAN_WORDS, unrolled};
use crate::ids::Position;

/// After this many doorbells for others, a publisher holds new posters back, so that the ready
/// entries run out and it can leave.
const TURN: u32 = 8;
/// The most rounds of loads with which a publisher looks for ready entries before it rings.
const SCANS: u32 = 16;

impl Protocol for Shared {
    #[inline(always)]
    fn reserve<N: Nic>(group: Group<'_>, queue: Queue<'_, N>, amount: Reserved) -> Reservation {
        // All three are under way together. An old `resting` is no position that is still to be
        // reserved, and an old `progress` only understates the room.
        let start = if group.leads() { queue.reserved().fetch_add(amount.0).in_lane() } else { 0 };
        let (resting, progress) = (queue.resting().load_each(), queue.progress().load_first());
        let start = leaders_start::<N>(group, start);
        let wraps = start.position().0.checked_add(amount.position().0).is_none();
        if N::NUMBERS_PACKETS && wraps && group.leads() {
            queue.reserved().fetch_add((1u64 << 32).wrapping_neg());
        }
        let first_in_line = group.broadcast(resting as u32) == start.position().0;
        Reservation { start, progress: Progress(group.broadcast64(progress)), first_in_line }
    }

    #[inline(always)]
    fn publish<N: Nic>(queue: Queue<'_, N>, written: Written) {
        let Written { from, to, first_in_line, .. } = written;
        if !first_in_line {
            mark_later_words(queue, from, to);
        }
        // The wave's entries and payloads come before its marks, for the publisher and through it
        // for the NIC. A publisher's own next fence may do that already.
        if !(first_in_line && arch::ORDERING_RELEASES) {
            if holds_head_back::<N>(queue.side) {
                arch::order_device();
            } else {
                arch::release_to_publisher();
            }
        }
        if !first_in_line {
            let word = queue.mark(from);
            let Some(baton) = Baton::find(word.fetch_xor(marks::bits(from, to)).get(), from) else {
                return;
            };
            word.fetch_xor(baton.bits());
        }
        carry(queue, written);
    }

    #[inline(always)]
    fn flush<N: Nic>(queue: Queue<'_, N>) -> bool {
        let end = Reserved(queue.reserved().load()).position();
        let word = queue.mark(end);
        let seen = word.load();
        // Other waves are at work unless the baton rests at the end.
        let Some(baton) = Baton::find(seen, end) else { return false };
        if !baton.owes() {
            return true;
        }
        let unclaimed = marks::ready_run(seen, queue.layout().ring.depth, end) == 0;
        if !unclaimed || word.compare_swap(seen, seen ^ baton.bits()).get() != seen {
            return false;
        }
        let head = last_request(queue, end).1;
        carry(queue, Written { from: end, to: end, head, first_in_line: false, deferred: false });
        true
    }
}

/// Marks the entries of `from..to` that lie beyond the word of `from`. A publisher goes through the
/// marks in order, so these can go first, and all the entries turn ready at once with that word.
#[inline(always)]
fn mark_later_words<N: Nic>(queue: Queue<'_, N>, from: Position, to: Position) {
    let mut later = marks::next_word(from);
    while !later.reaches(to) {
        queue.mark(later).fetch_xor(marks::bits(later, to));
        later = later.plus(32);
    }
}

/// Holds the baton, with all that is `written` released, until it can be left at an entry that is
/// not ready.
#[inline(always)]
fn carry<N: Nic>(queue: Queue<'_, N>, written: Written) {
    let Written { from, to: mut end, mut head, mut deferred, first_in_line } = written;
    let mut rounds = 0;
    loop {
        if !deferred {
            ring(queue, end, head);
        }
        if first_in_line && rounds == 0 {
            // The baton was known to be ours, so nobody is looking at these marks, and the doorbell
            // did not have to wait for them.
            mark_later_words(queue, from, end);
            queue.mark(from).fetch_xor(marks::bits(from, end) | Baton::at(from, false).bits());
        }
        // This doorbell and these entries come before the baton, for the next publisher: doorbells
        // never go backwards.
        arch::order_device();
        let (word, baton) = (queue.mark(end), Baton::at(end, deferred));
        let run =
            marks::ready_run(word.fetch_xor(baton.bits()).get(), queue.layout().ring.depth, end);
        if run == 0 {
            break;
        }
        word.fetch_xor(baton.bits());
        rounds += 1;
        if rounds >= TURN {
            // Set anew each round: the last publisher may be clearing its own only now.
            queue.progress().fetch_or(Progress::HOLD);
        }
        (end, head) = last_request(queue, scan(queue, end.plus(run)));
        deferred = false;
    }
    if !deferred {
        queue.resting().store(end.0.into());
    }
    if rounds >= TURN {
        queue.progress().fetch_and(!Progress::HOLD);
    }
}

/// Goes on past the ready entries from `end`, where a run that filled its word has ended.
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
                    queue.layout().ring.depth,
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
