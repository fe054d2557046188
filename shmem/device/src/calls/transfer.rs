//! Puts, gets and signals, and waiting for their completion.

use super::{StateAt, bad_argument, scope, shared};
use crate::{Change, Threads};
use core::sync::atomic::{Ordering::SeqCst, fence};
use wavebell_core::{Nic, Signal};

/// A put, or a `GET`, between symmetric memory at `pe` and any memory here.
#[cold]
#[inline(never)]
pub fn transfer<N: Nic, const GROUP: bool, const GET: bool>(
    state: StateAt,
    threads: Threads,
    ours: u64,
    theirs: u64,
    len: u64,
    pe: i32,
    qp: u32,
    blocks: bool,
) {
    let (ours, theirs, len) =
        (shared::<GROUP>(ours), shared::<GROUP>(theirs), shared::<GROUP>(len));
    let (pe, qp) = (shared::<GROUP>(pe as u64) as i32, shared::<GROUP>(qp.into()) as u32);
    let (scope, blocks) = (scope::<GROUP>(threads), shared::<GROUP>(blocks.into()) != 0);
    state.call::<N>(
        #[inline(always)]
        |this| {
            if len == 0 {
                return Ok(0);
            }
            let (peer, remote) = (this.peer(pe, qp)?.by(scope), this.array(theirs, len)?);
            let Ok(local) = this.array(ours, len) else {
                let mapped = peer.view(remote)?.map_or(0, |view| view.address());
                scope.sync(&this.net);
                let share = (scope.index(&this.net), scope.size(&this.net));
                unregistered::<N, GET>(state, ours, theirs, mapped, len, pe, qp, share);
                scope.sync(&this.net);
                return Ok(0);
            };
            if GET { peer.get_nbi(local, remote) } else { peer.put_nbi(remote, local) }?;
            if blocks && peer.view(remote)?.is_none() {
                scope.sync(&this.net);
                if scope.index(&this.net) == 0 {
                    quiet_peer::<N>(state, pe, qp);
                }
                scope.sync(&this.net);
            }
            Ok(0)
        },
    );
}

/// One thread's share of a transfer whose memory here no NIC knows, and which may be a stack or a
/// block's shared memory. Unless the peer's is `mapped`, it goes as one value after the other.
#[cold]
#[inline(never)]
fn unregistered<N: Nic, const GET: bool>(
    state: StateAt,
    ours: u64,
    theirs: u64,
    mapped: u64,
    len: u64,
    pe: i32,
    qp: u32,
    (index, threads): (u32, u32),
) {
    let size = if (ours | theirs | len).is_multiple_of(8) { 8 } else { 1 };
    let piece = if mapped == 0 { 8 } else { size };
    let mut at = u64::from(index) * piece;
    // Loads of peer memory must not be served from lines that an earlier get left in a cache.
    fence(SeqCst);
    while at < len {
        let len = piece.min(len - at);
        // SAFETY: the caller has these bytes, and the peer's have been checked to be mapped.
        unsafe {
            let load = |from: u64| match size {
                8 => (from as *const u64).read(),
                _ => (0..len)
                    .fold(0, |all, i| all | u64::from(*((from + i) as *const u8)) << (8 * i)),
            };
            let store = |to: u64, value: u64| match size {
                8 => (to as *mut u64).write(value),
                _ => (0..len).for_each(|i| ((to + i) as *mut u8).write((value >> (8 * i)) as u8)),
            };
            match (GET, mapped) {
                (true, 0) => store(ours + at, get_value::<N>(state, theirs + at, len, pe, qp)),
                (true, _) => store(ours + at, load(mapped + at)),
                (false, 0) => put_value::<N>(state, theirs + at, load(ours + at), 0, len, pe, qp),
                (false, _) => store(mapped + at, load(ours + at)),
            }
        }
        at += u64::from(threads) * piece;
    }
    // Stores to peer memory become visible with no further call.
    fence(SeqCst);
}

/// A put, which may be empty, and then a signal.
#[cold]
#[inline(never)]
pub fn put_signal<N: Nic, const GROUP: bool>(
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
    blocks: bool,
) {
    let (to, from, len) = (shared::<GROUP>(to), shared::<GROUP>(from), shared::<GROUP>(len));
    let (pe, qp) = (shared::<GROUP>(pe as u64) as i32, shared::<GROUP>(qp.into()) as u32);
    let (scope, blocks) = (scope::<GROUP>(threads), shared::<GROUP>(blocks.into()) != 0);
    state.call::<N>(
        #[inline(always)]
        |this| {
            let signal = match change {
                Change::SET => Signal::Set(value),
                Change::ADD => Signal::Add(value),
                _ => return bad_argument(),
            };
            let word = this.array(shared::<GROUP>(word), 8)?;
            let (mut remote, mut local) = (word.none(), word.none());
            if len != 0 {
                match this.array(from, len) {
                    Ok(from) => (remote, local) = (this.array(to, len)?, from),
                    Err(_) => {
                        transfer::<N, GROUP, false>(state, threads, from, to, len, pe, qp, false)
                    }
                }
            }
            let peer = this.peer(pe, qp)?.by(scope);
            peer.put_signal_nbi(remote, local, word.cast(), signal)?;
            if blocks && !local.is_empty() && peer.view(remote)?.is_none() {
                if scope.index(&this.net) == 0 {
                    quiet_peer::<N>(state, pe, qp);
                }
                scope.sync(&this.net);
            }
            Ok(0)
        },
    );
}

#[cold]
#[inline(never)]
pub fn put_value<N: Nic>(state: StateAt, to: u64, low: u64, high: u64, len: u64, pe: i32, qp: u32) {
    let value = u128::from(high) << 64 | u128::from(low);
    state.call::<N>(
        #[inline(always)]
        |this| this.peer(pe, qp)?.put_bytes(this.array(to, len)?, value).map(|()| 0),
    );
}

/// Gets up to 8 bytes.
#[cold]
#[inline(never)]
pub fn get_value<N: Nic>(state: StateAt, from: u64, len: u64, pe: i32, qp: u32) -> u64 {
    state.call::<N>(
        #[inline(always)]
        |this| {
            this.fetching(
                #[inline(always)]
                |this| Ok(this.peer(pe, qp)?.get_bytes(this.array(from, len.min(8))?)? as u64),
            )
        },
    )
}

#[cold]
#[inline(never)]
pub fn quiet_peer<N: Nic>(state: StateAt, pe: i32, qp: u32) {
    state.call::<N>(
        #[inline(always)]
        |this| this.peer(pe, qp)?.quiet().map(|()| 0),
    );
}

#[cold]
#[inline(never)]
pub fn quiet<N: Nic, const GROUP: bool>(state: StateAt, threads: Threads) {
    state.call::<N>(
        #[inline(always)]
        |this| this.net.quiet(scope::<GROUP>(threads)).map(|()| 0),
    );
}

/// The address at which `pe` has the symmetric `address` in this PE's kernels, or 0.
#[cold]
#[inline(never)]
pub fn pointer<N: Nic>(state: StateAt, address: u64, pe: i32) -> u64 {
    state.call::<N>(
        #[inline(always)]
        |this| {
            let (peer, byte) =
                (this.peer(pe, 0)?, this.array(address, 1).unwrap_or(this.nothing()));
            let view = this.net.peer_view(peer.rank(), byte);
            Ok(if view.is_empty() { 0 } else { view.address() })
        },
    )
}
