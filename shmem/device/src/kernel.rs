//! The kernel that makes one call for the host.
#![allow(unsafe_code)]

use crate::calls::{StateAt, atomic, team, transfer, wait};
use crate::{Call, Change, Comparison, KernelArgs, Kind, Request, Threads, Until};
use wavebell_core::{Net, Nic, Result, View, kernel};

/// The calls that one thread makes.
#[inline(always)]
fn alone<N: Nic>(state: StateAt, request: Request) -> u64 {
    let Request { call, pe, element, operation, to, from, len, signal, value, other, .. } = request;
    let change = Change(operation);
    match (call, len) {
        (Call::PUT_VALUE, _) => {
            transfer::put_value::<N>(state, to, value, other, len, pe, 0);
            0
        }
        (Call::GET_VALUE, _) => transfer::get_value::<N>(state, from, len, pe, 0),
        (Call::ATOMIC, 4) => atomic::atomic::<N, u32, true>(state, to, change, value, other, pe, 0),
        (Call::ATOMIC, _) => atomic::atomic::<N, u64, true>(state, to, change, value, other, pe, 0),
        (Call::ADD_FLOAT, 4) => atomic::add_float::<N, u32>(state, to, value, pe, 0),
        (Call::ADD_FLOAT, _) => atomic::add_float::<N, u64>(state, to, value, pe, 0),
        (Call::WAIT | Call::TEST, _) => {
            let (comparison, until) = (Comparison(operation), Until(pe as u32));
            let (values, status, indices) =
                (from as *const u8, signal as *const i32, other as *mut u64);
            let (wait, blocks) = (wait::wait::<N>, call == Call::WAIT);
            wait(state, to, len, element, comparison, value, until, blocks, values, status, indices)
        }
        (Call::POINTER, _) => transfer::pointer::<N>(state, to, pe),
        _ => 0,
    }
}

/// The blocks share out a put or a get. Every other call takes one block. What it has sent is complete
/// when the kernel ends.
#[inline(always)]
fn shmem_call<N: Nic>(net: Net<'_, N>, args: KernelArgs) -> Result<()> {
    let Request { call, pe, team, kind, element, operation, to, from, len, signal, value, .. } =
        args.request;
    let (state, all) = (StateAt(args.state), Threads::BLOCK);
    let each = len.div_ceil(net.blocks().max(1).into()).next_multiple_of(256);
    let start = len.min(u64::from(net.block()) * each);
    let (to_part, from_part, part) = (to + start, from + start, each.min(len - start));
    match call {
        Call::PUT => {
            transfer::transfer::<N, true, false>(state, all, from_part, to_part, part, pe, 0, false)
        }
        Call::GET => {
            transfer::transfer::<N, true, true>(state, all, to_part, from_part, part, pe, 0, false)
        }
        Call::PUT_SIGNAL => {
            let (put, change) = (transfer::put_signal::<N, true>, Change(operation));
            put(state, all, to, from, len, signal, change, value, pe, 0, false);
        }
        Call::COLLECTIVE => {
            if kind == Kind::BARRIER {
                transfer::quiet::<N, true>(state, all);
            }
            team::collective::<N, true>(
                state, all, team, kind, to, from, len, pe, element, operation,
            );
            return Ok(());
        }
        _ if net.thread() == 0 => {
            let result = alone::<N>(state, args.request);
            // SAFETY: the host gives the address of a word, or 0.
            let place = unsafe { View::from_address(args.result, (args.result != 0).into()) };
            _ = place.store(0, result);
        }
        _ => {}
    }
    transfer::quiet::<N, true>(state, all);
    Ok(())
}

kernel!(ShmemCall = shmem_call(KernelArgs), max_threads = 256);
wavebell_core::queue_check_kernel!();
