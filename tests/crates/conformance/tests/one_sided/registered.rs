//! Buffers of the caller's own memory.
#![allow(unsafe_code)]

use crate::calls::call;
use crate::processes::in_processes;
use crate::setups::{Setup, in_every_setup};
use std::ffi::c_int;
use wavebell::{Buffer, Fabric, GpuKind, Rank, Result, Scope, Sym};
use wavebell_core::{ErrorKind, Refusal};
use wavebell_one_sided_kernel::script::{Call, op};
use wavebell_test_support::{noise, skip, stand_in};

in_every_setup!(a_slice_is_reached_and_its_guard_bytes_are_not, atomics_on_it_lose_nothing);

pub const LEN: usize = 3 * 4096;
pub const GUARD: u8 = 0xa5;

/// [`LEN`] bytes of [`GUARD`] that the library did not allocate, and a buffer over all of them.
/// They are never freed, so they outlast any fabric.
pub fn own(fabric: &mut Fabric, ordinal: c_int) -> Result<(*mut u8, Buffer)> {
    let mut start = std::ptr::null_mut();
    if fabric.gpu().kind() == GpuKind::Cpu {
        start = vec![0u64; LEN / 8].leak().as_mut_ptr().cast();
    } else if fabric.gpu().kind() == GpuKind::SimNvidia {
        use wavebell_cuda_standin::{cuCtxSetCurrent, cuDevicePrimaryCtxRetain, cuMemAlloc_v2};
        let (mut context, mut address) = (std::ptr::null_mut::<std::ffi::c_void>(), 0u64);
        assert_eq!(cuDevicePrimaryCtxRetain((&mut context).into(), ordinal), 0);
        assert_eq!([cuCtxSetCurrent(context), cuMemAlloc_v2((&mut address).into(), LEN)], [0; 2]);
        start = address as *mut u8;
    } else {
        type Malloc = unsafe extern "C" fn(&mut *mut u8, usize) -> c_int;
        // SAFETY: the library is loaded for good, and the types are HIP's.
        unsafe {
            let hip = libloading::Library::new(stand_in()).unwrap();
            assert_eq!(
                hip.get::<extern "C" fn(c_int) -> c_int>(b"hipSetDevice").unwrap()(ordinal),
                0
            );
            assert_eq!(hip.get::<Malloc>(b"hipMalloc").unwrap()(&mut start, LEN), 0);
        }
    }
    // SAFETY: the bytes last for ever, and nothing else uses them.
    let whole = unsafe { fabric.register(start, LEN as u64) }?;
    whole.write(0, &[GUARD; LEN]).map(|()| (start, whole))
}

fn slice(setup: &Setup, fabric: &mut Fabric) -> Result<()> {
    let (me, ranks) = (fabric.rank().0, fabric.ranks());
    let (next, previous) = ((me + 1) % ranks, (me + ranks - 1) % ranks);
    // It crosses a page, and ranks differ in its place and its alignment.
    let (first, (start, whole)) = (3001 + 2 * me as usize, own(fabric, 0)?);
    // SAFETY: the bytes lie within those of `own`, which are never freed.
    let array = unsafe { fabric.heap().register(start.wrapping_add(first), 3000) }?;
    assert_eq!(array.to_vec()?, [GUARD; 3000]);
    array.write(1000, &noise(1000, me.into()))?;
    let word = fabric.heap().alloc::<u8>(8)?.sym();
    let part = |first| array.sym().part(first, 1000).unwrap();
    let beyond = Sym::new(array.sym().region(), 2001, 1000);
    let calls = vec![
        Call { to: part(0), from: part(1000), ..call(op::PUT_NBI, next) },
        Call { word, value: 1, ..call(op::SIGNAL, next) },
        Call { word, value: 1, ..call(op::WAIT, previous) },
        Call { to: part(2000), from: part(0), ..call(op::COPY, me) },
        Call { to: beyond, from: part(1000), ..call(op::PUT, next) },
        call(op::QUIET_ALL, 0),
    ];
    let setup = Setup { blocks: 1, ..setup.clone() };
    let (outcomes, launched) = setup.make(fabric, Scope::Block, |_| calls.clone())?;
    launched?;
    let refused = outcomes[0].iter().filter_map(|outcome| Some(outcome.err()?.kind()));
    assert!(refused.eq([ErrorKind::Refused(Refusal::OutOfBounds)]), "{outcomes:?}");
    fabric.heap().free(array)?;

    let mut expected = vec![GUARD; LEN];
    let parts = [previous, me, previous].map(|rank| noise(1000, rank.into()));
    expected[first..][..3000].copy_from_slice(&parts.concat());
    assert!(whole.to_vec::<u8>()? == expected);
    fabric.free(whole)
}

fn a_slice_is_reached_and_its_guard_bytes_are_not(setup: &Setup) {
    setup.run(3, |fabric| slice(setup, fabric));
}

/// Every thread of every rank, rank 0 too, adds to a 64-bit and a 32-bit word of rank 0.
fn race(setup: &Setup, fabric: &mut Fabric, adds: usize) -> Result<()> {
    let setup = &Setup { threads: setup.threads.min(2), ..setup.clone() };
    let (start, whole) = own(fabric, 0)?;
    // SAFETY: the bytes lie within those of `own`, which are never freed.
    let words = unsafe { fabric.heap().register(start.wrapping_add(24).cast::<u64>(), 2) }?;
    words.write(0, &[0; 2])?;
    let word = |(at, width)| words.sym().cast().part(at, width).unwrap();
    let add = |place| Call { word: word(place), value: 1, ..call(op::ATOMIC, 0) };
    let calls = [[(0, 8), (12, 4)].map(add).repeat(adds), vec![call(op::QUIET_ALL, 0)]].concat();
    setup.values(fabric, Scope::Thread, |_| calls.clone())?;
    let adders = u64::from(fabric.ranks()) * setup.groups(Scope::Thread);
    let sum = if fabric.rank() == Rank(0) { adders * adds as u64 } else { 0 };
    let guard = u64::from_ne_bytes([GUARD; 8]);
    assert_eq!(whole.to_vec::<u64>()?[2..6], [guard, sum, sum << 32, guard]);
    Ok(())
}

fn atomics_on_it_lose_nothing(setup: &Setup) {
    setup.run(3, |fabric| race(setup, fabric, 3));
}

/// Where one process may not open another's memory, that is refused with the ways round it.
#[test]
fn the_soft_nic_reaches_the_memory_of_another_process() {
    in_processes(3, &[], |job| {
        let job = std::sync::Arc::new(job);
        for peer_memory in [false, true] {
            let mut setup = Setup::plain();
            setup.config.peer_memory = peer_memory;
            setup.config.faults.push("jitter,seed=2".parse().unwrap());
            let mut fabric = Fabric::connect(job.clone(), &setup.gpu, &setup.config).unwrap();
            if let Err(error) = own(&mut fabric, 0) {
                assert!(error.to_string().contains("make the ranks threads"), "{error}");
                return skip(error);
            }
            slice(&setup, &mut fabric).unwrap();
            race(&setup, &mut fabric, 200).unwrap();
            fabric.close().unwrap();
        }
    });
}

#[test]
fn one_ranks_bad_buffer_is_refused_on_all_and_the_fabric_goes_on() {
    Setup::plain().run(2, |fabric| {
        let (good, _) = own(fabric, 0)?;
        let (null, last) = (std::ptr::null_mut(), std::ptr::without_provenance_mut(usize::MAX));
        let second = fabric.rank() == Rank(1);
        let mine = |bad| if second { bad } else { (good, 8) };
        for (bad, why) in
            [((null, 8), "no range"), ((last, 8), "no range"), ((good, u64::MAX), "must be from")]
        {
            // SAFETY: the good bytes are never freed, and the others are refused unread.
            let error = unsafe { fabric.register(mine(bad).0, mine(bad).1) }.unwrap_err();
            assert!(error.is_usage() && error.to_string().contains(why), "{error}");
            assert_eq!(error.to_string().contains("on rank 1"), !second, "{error}");
        }
        // SAFETY: the bytes lie within those of `own`, which are never freed.
        unsafe {
            let odd = mine((good.wrapping_add(1), 8)).0.cast::<u32>();
            let error = fabric.heap().register(odd, 2).unwrap_err();
            assert!(error.to_string().contains("not aligned to 4"), "{error}");
            let error = fabric.heap().register(good, mine((good, 9)).1).unwrap_err();
            assert!(error.to_string().contains("differ"), "{error}");
            assert_eq!(fabric.register(mine((null, 0)).0, mine((null, 0)).1)?.is_empty(), second);
        }
        Ok(())
    });
}

/// A put to a guarded buffer takes the NIC, so a signal that went by memory would overtake it.
#[test]
fn signals_take_the_nic_while_any_buffer_is_not_mapped() {
    let mut setup = Setup::plain();
    setup.config.peer_memory = true;
    setup.run(2, |fabric| {
        let (word, other) = (fabric.heap().alloc::<u8>(8)?.sym(), 1 - fabric.rank().0);
        let signal = |fabric: &mut Fabric| {
            setup
                .values(fabric, Scope::Block, |_| vec![Call { word, ..call(op::SIGNAL, other) }])?;
            Result::<_>::Ok(fabric.counts().unwrap().wqes())
        };
        assert_eq!(signal(fabric)?, 0);
        let guarded = fabric.alloc_with(8, wavebell::Access::NoAtomics)?;
        // On mlx5 a signal is now an atomic and a write.
        assert_eq!(signal(fabric)?, 2);
        fabric.free(guarded)?;
        assert_eq!(signal(fabric)?, 2);
        Ok(())
    });
}
