//! The functions that kernels link. Each chooses the code of the job's NIC family.
//!
//! An AMD GPU's compiler inlines them, and so keeps only the calls that their constant arguments select.
#![allow(unsafe_code)]

use crate::calls::{StateAt, atomic, fail, team, transfer, wait};
use crate::{Change, Comparison, Kind, State, Threads, Until};
use wavebell_core::raw::net_of;
use wavebell_core::{Error, Nic, Rank, Sym, for_built_nics};

/// `$call`, with `N` the family of `$state`. Before the job is connected that is the first, whose calls trap.
macro_rules! by_family {
    ($state:ident, $call:expr) => {
        for_built_nics! { with_family!($state.load().family.wrapping_sub(1), N => $call;) }
    };
}

/// [`by_family!`], with `GROUP` whether `$threads` are more than one.
macro_rules! by_scope {
    ($state:ident, $threads:ident, $call:expr) => {
        if $threads == Threads::THREAD {
            const GROUP: bool = false;
            by_family!($state, $call)
        } else {
            const GROUP: bool = true;
            by_family!($state, $call)
        }
    };
}

/// [`by_family!`], with `T` the word of `$len` bytes.
macro_rules! by_size {
    ($state:ident, $len:ident, $call:expr) => {
        if $len == 4 {
            type T = u32;
            by_family!($state, $call)
        } else {
            type T = u64;
            by_family!($state, $call)
        }
    };
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_put(
    state: StateAt,
    threads: Threads,
    to: u64,
    from: u64,
    len: u64,
    pe: i32,
    qp: u32,
    blocks: u32,
) {
    if (threads == Threads::THREAD) & (blocks == 0) {
        // No NIC has this number, so this is the first family that has been built.
        return for_built_nics! { with_family!(u64::MAX, N => put_nbi::<N>(state, to, from, len, pe, qp);) };
    }
    by_scope!(state, threads, {
        transfer::transfer::<N, GROUP, false>(state, threads, from, to, len, pe, qp, blocks != 0)
    });
}

/// A thread's put within the heap's first segment, through a NIC of family `N`, is posted in line.
#[inline(always)]
fn put_nbi<N: Nic>(state: StateAt, to: u64, from: u64, len: u64, pe: i32, qp: u32) {
    let State { net, heap, region, family, .. } = state.load();
    // SAFETY: the record is used only if it is of this family.
    let (true, Some(net)) = (family == N::FAMILY as u64 + 1, unsafe { net_of::<N>(net) }) else {
        return put_elsewhere(state, to, from, len, pe, qp);
    };
    let (to_start, from_start) = (to.wrapping_sub(heap), from.wrapping_sub(heap));
    // No buffer is this long, so the ends cannot wrap. Then the put checks them against the segment.
    let is_wanted = ((to_start | from_start | len) >> 62 == 0) & ((pe as u32) < net.ranks());
    let array =
        |start: u64| bytemuck::cast::<_, Sym<u8>>([region.0, start, start.wrapping_add(len)]);
    let posted = net.nearest_peer(Rank(pe as u32), qp).put_nbi_or(
        is_wanted,
        (array(to_start), array(from_start)),
        #[inline(always)]
        || {
            put_elsewhere(state, to, from, len, pe, qp);
            Ok(())
        },
    );
    if let Err(error) = posted {
        fail::<N>(state, error.to_bits());
    }
}

#[inline(always)]
fn put_elsewhere(state: StateAt, to: u64, from: u64, len: u64, pe: i32, qp: u32) {
    by_family!(state, {
        transfer::transfer::<N, false, false>(state, Threads::THREAD, from, to, len, pe, qp, false)
    });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_get(
    state: StateAt,
    threads: Threads,
    to: u64,
    from: u64,
    len: u64,
    pe: i32,
    qp: u32,
    blocks: u32,
) {
    by_scope!(state, threads, {
        transfer::transfer::<N, GROUP, true>(state, threads, to, from, len, pe, qp, blocks != 0)
    });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_put_signal(
    state: StateAt,
    threads: Threads,
    to: u64,
    from: u64,
    len: u64,
    word: u64,
    change: Change,
    value: u64,
    pe: i32,
    qp: u32,
    blocks: u32,
) {
    let blocks = blocks != 0;
    by_scope!(state, threads, {
        let call = transfer::put_signal::<N, GROUP>;
        call(state, threads, to, from, len, word, change, value, pe, qp, blocks)
    });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_put_value(
    state: StateAt,
    to: u64,
    low: u64,
    high: u64,
    len: u64,
    pe: i32,
    qp: u32,
) {
    by_family!(state, transfer::put_value::<N>(state, to, low, high, len, pe, qp));
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_get_value(
    state: StateAt,
    from: u64,
    len: u64,
    pe: i32,
    qp: u32,
) -> u64 {
    by_family!(state, transfer::get_value::<N>(state, from, len, pe, qp))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_atomic(
    state: StateAt,
    word: u64,
    len: u64,
    change: Change,
    value: u64,
    expected: u64,
    pe: i32,
    qp: u32,
    fetches: u32,
) -> u64 {
    by_size!(
        state,
        len,
        match fetches {
            0 => atomic::atomic::<N, T, false>(state, word, change, value, expected, pe, qp),
            _ => atomic::atomic::<N, T, true>(state, word, change, value, expected, pe, qp),
        }
    )
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_add_float(
    state: StateAt,
    word: u64,
    len: u64,
    value: u64,
    pe: i32,
    qp: u32,
) -> u64 {
    by_size!(state, len, atomic::add_float::<N, T>(state, word, value, pe, qp))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_wait(
    state: StateAt,
    words: u64,
    count: u64,
    element: u32,
    comparison: Comparison,
    value: u64,
    until: Until,
    blocks: u32,
    values: *const u8,
    status: *const i32,
    indices: *mut u64,
) -> u64 {
    let blocks = blocks != 0;
    by_family!(state, {
        let call = wait::wait::<N>;
        call(
            state, words, count, element, comparison, value, until, blocks, values, status, indices,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_quiet(state: StateAt, threads: Threads) {
    by_scope!(state, threads, transfer::quiet::<N, GROUP>(state, threads));
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_quiet_peer(state: StateAt, pe: i32, qp: u32) {
    by_family!(state, transfer::quiet_peer::<N>(state, pe, qp));
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_pointer(state: StateAt, address: u64, pe: i32) -> u64 {
    by_family!(state, transfer::pointer::<N>(state, address, pe))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_collective(
    state: StateAt,
    threads: Threads,
    team: i32,
    kind: Kind,
    to: u64,
    from: u64,
    len: u64,
    root: i32,
    element: u32,
    op: u32,
) {
    if kind == Kind::BARRIER {
        wavebell_shmem_quiet(state, threads);
    }
    by_scope!(state, threads, {
        let call = {
            #[inline(always)]
            || {
                team::collective::<N, GROUP>(
                    state, threads, team, kind, to, from, len, root, element, op,
                )
            }
        };
        if GROUP { call() } else { team::by_lanes::<N>(state, call) }
    });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_member(state: StateAt, team: i32) -> i32 {
    state.team(team).index().map_or(-1, |index| index as i32)
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_members(state: StateAt, team: i32) -> i32 {
    Some(state.team(team).size() as i32).filter(|&size| size > 0).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_translate(state: StateAt, from: i32, pe: i32, to: i32) -> i32 {
    by_family!(state, team::translate::<N>(state, from, pe, to))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_qps(state: StateAt) -> u32 {
    state.load().net.qps
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_fail(state: StateAt, code: u32) {
    by_family!(state, fail::<N>(state, Error::custom(code as u8).to_bits()));
}
