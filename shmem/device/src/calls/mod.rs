//! The calls, for one NIC family.
//!
//! Each is a function of its own, so a kernel has its code once however many call sites it has. `GROUP`
//! says whether a wave or a block makes it, whose arguments then go into scalar registers.
//!
//! It is `#[cold]` that keeps a function out of line on an AMD GPU. The library does not keep that hint.
//!
//! Every call trusts its pointers as C does: those that are not symmetric may be read or written.
#![allow(unsafe_code)]

pub mod atomic;
pub mod team;
pub mod transfer;
pub mod wait;

use crate::{State, Threads};
use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering};
use wavebell_core::raw::{constant, uniform64};
use wavebell_core::{
    Error, Handle, Net, Nic, Peer, Rank, Refusal, Result, Scope, Sym, View, global_ptr,
};

/// The address of a [`State`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StateAt(pub u64);

impl StateAt {
    #[inline(always)]
    pub fn load(self) -> State {
        // SAFETY: the header passes the address of its variable, which no kernel sees change.
        unsafe { constant(self.0) }
    }

    #[inline(always)]
    fn handle(self) -> Handle {
        // SAFETY: as for `load`.
        unsafe { constant(self.0 + offset_of!(State, handle) as u64) }
    }

    /// Runs a call's `work`. If that fails, it aborts the PE and gives 0.
    #[inline(always)]
    pub fn call<N: Nic>(self, work: impl FnOnce(Pe<N>) -> Result<u64>) -> u64 {
        // SAFETY: the handle is zero, or that of the program's context.
        let result = match unsafe { self.handle().net::<N>() } {
            Ok(net) => work(Pe { net, state: self }),
            Err(error) => Err(error),
        };
        match result {
            Ok(value) => value,
            Err(error) => {
                fail::<N>(self, error.to_bits());
                0
            }
        }
    }
}

/// Ends the waits of all kernels, and tells the host. Before the job is connected there is nobody to
/// tell, so the kernel traps.
#[cold]
#[inline(never)]
pub fn fail<N: Nic>(state: StateAt, error: u64) {
    // SAFETY: the handle is zero, or that of the program's context.
    let (Ok(net), Some(error)) = (unsafe { state.handle().net::<N>() }, Error::from_bits(error))
    else {
        panic!()
    };
    net.abort(error);
    // SAFETY: the host keeps the word for as long as the handle is valid.
    unsafe { AtomicU64::from_ptr(global_ptr(state.load().failed)) }.store(1, Ordering::Release);
}

/// What a call works with.
#[derive(Clone, Copy)]
pub struct Pe<N> {
    pub net: Net<'static, N>,
    state: StateAt,
}

impl<N: Nic> Pe<N> {
    /// The `len` bytes at `address`, which is symmetric.
    #[inline(always)]
    fn array(&self, address: u64, len: u64) -> Result<Sym<u8>> {
        let State { heap, heap_len, region, .. } = self.state.load();
        if address.wrapping_sub(heap) < heap_len {
            return Ok(Sym::new(region, address - heap, len));
        }
        self.net.sym_at(address as *const u8, len)
    }

    /// No bytes, for an argument that a call does not use.
    #[inline(always)]
    fn nothing(&self) -> Sym<u8> {
        Sym::new(self.state.load().region, 0, 0)
    }

    /// `pe` on queue pair `qp`, or on the last if there are fewer.
    #[inline(always)]
    fn peer(&self, pe: i32, qp: u32) -> Result<Peer<'static, N>> {
        self.net.peer(Rank(pe as u32))?.on(qp.min(self.net.qps() - 1))
    }

    /// Runs a thread's `work`, which may fetch a value through the NIC.
    #[inline(always)]
    fn fetching(&self, work: impl FnOnce(Self) -> Result<u64>) -> Result<u64> {
        // SAFETY: the host keeps these words for as long as the handle is valid.
        let taken = unsafe { View::from_address(self.state.load().slots, State::SLOT_WORDS) };
        self.net.with_own_scratch(
            taken,
            #[inline(always)]
            |net| work(Self { net, ..*self }),
        )
    }
}

/// `value`, which in a `GROUP` all lanes have.
#[inline(always)]
fn shared<const GROUP: bool>(value: u64) -> u64 {
    if GROUP { uniform64(value) } else { value }
}

#[inline(always)]
fn scope<const GROUP: bool>(threads: Threads) -> Scope {
    match (GROUP, Threads(uniform64(threads.0.into()) as u32)) {
        (false, _) => Scope::Thread,
        (true, Threads::WAVE) => Scope::Wave,
        (true, _) => Scope::Block,
    }
}

#[inline(always)]
fn bad_argument<T>() -> Result<T> {
    Err(Refusal::BadArgument.into())
}
