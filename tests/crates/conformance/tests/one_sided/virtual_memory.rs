//! Memory that a program has mapped by itself, as a buffer of ranks that are processes.
#![allow(unsafe_code)]

use crate::processes::in_processes;
use crate::setups::Setup;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use wavebell::job::Job;
use wavebell::{Code, Fabric, Gpu, GpuKind, Rank, Result};
use wavebell_test_support::{code, noise};

const LEN: usize = 2 << 20;

fn from_hip() -> *mut u8 {
    use wavebell_hip_standin::{abi::*, *};
    let location = || hipMemLocation { r#type: hipMemLocationTypeDevice, id: 0 };
    let properties = hipMemAllocationProp {
        r#type: hipMemAllocationTypePinned,
        requestedHandleType: hipMemHandleTypePosixFileDescriptor,
        location: location(),
        _after_location: [0; _],
    };
    let access = hipMemAccessDesc { location: location(), flags: hipMemAccessFlagsProtReadWrite };
    let (mut memory, mut start) = (null_mut::<c_void>(), null_mut::<c_void>());
    // SAFETY: the pointers are to live values.
    unsafe {
        assert_eq!(hipMemCreate((&mut memory).into(), LEN, &properties, 0), 0);
        assert_eq!(hipMemAddressReserve((&mut start).into(), LEN, 0, null_mut(), 0), 0);
        assert_eq!([hipMemMap(start, LEN, 0, memory, 0), hipMemRelease(memory)], [0; 2]);
        assert_eq!(hipMemSetAccess(start, LEN, &access, 1), 0);
    }
    start.cast()
}

fn from_cuda(handle_types: i32) -> *mut u8 {
    use wavebell_cuda_standin::{abi::*, *};
    let location = || CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    let properties = CUmemAllocationProp {
        r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: handle_types,
        location: location(),
        _after_location: [0; _],
    };
    let access =
        CUmemAccessDesc { location: location(), flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    let (mut memory, mut start) = (0u64, 0u64);
    // SAFETY: the pointers are to live values.
    unsafe {
        assert_eq!(cuMemCreate((&mut memory).into(), LEN, &properties, 0), 0);
        assert_eq!(cuMemAddressReserve((&mut start).into(), LEN, 0, 0, 0), 0);
        assert_eq!([cuMemMap(start, LEN, 0, memory, 0), cuMemRelease(memory)], [0; 2]);
        assert_eq!(cuMemSetAccess(start, LEN, &access, 1), 0);
    }
    start as *mut u8
}

fn open_files() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Registers a part of the memory at `start`, and puts its second half into the other rank's first.
fn swap_halves(fabric: &mut Fabric, start: *mut u8) -> Result<()> {
    let me = fabric.rank().0;
    // SAFETY: the bytes lie within memory that is never unmapped.
    let array = unsafe { fabric.heap().register(start.wrapping_add(5000 + me as usize), 2000) }?;
    array.write(1000, &noise(1000, me.into()))?;
    let (to, from) = (array.sym().part(0, 1000)?, array.sym().part(1000, 1000)?);
    fabric.context().stream_calls(None).put(Rank(1 - me), to, from)?;
    fabric.context().drain()?;
    fabric.job().barrier()?;
    assert!(array.to_vec()?[..1000] == noise(1000, (1 - me).into()));
    fabric.heap().free(array)
}

fn is_reached(job: Job, (kind, arch): (GpuKind, &str), allocate: fn() -> *mut u8) {
    let (job, mut config) = (Arc::new(job), Setup::plain().config);
    let gpu = Gpu::open(kind, 0, &Code::Folder(code(arch))).unwrap();
    for (peer_memory, bytes) in [(false, 2000), (true, 0)] {
        config.peer_memory = peer_memory;
        let (mut fabric, start) =
            (Fabric::connect(job.clone(), &gpu, &config).unwrap(), allocate());
        swap_halves(&mut fabric, start).unwrap();
        let before = open_files();
        swap_halves(&mut fabric, start).unwrap();
        assert_eq!((open_files(), fabric.counts().unwrap().bytes), (before, bytes));
        fabric.close().unwrap();
    }
}

#[test]
fn another_process_reaches_hips_under_either_way_of_importing() {
    for version in ["60400000", "70100000"] {
        let mut was_rank = false;
        in_processes(2, &[("WAVEBELL_STANDIN_HIP_VERSION", version)], |job| {
            is_reached(job, (GpuKind::SimAmd, "gfx942"), from_hip);
            was_rank = true;
        });
        if was_rank {
            return;
        }
    }
}

#[test]
fn another_process_reaches_cudas() {
    let as_file =
        || from_cuda(wavebell_cuda_standin::abi::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    in_processes(2, &[], |job| is_reached(job, (GpuKind::SimNvidia, "sm_90"), as_file));
}

#[test]
fn the_soft_nic_says_what_memory_without_a_descriptor_lacks() {
    in_processes(2, &[], |job| {
        let gpu = Gpu::open(GpuKind::SimNvidia, 0, &Code::Folder(code("sm_90"))).unwrap();
        let mut fabric = Fabric::connect(job, &gpu, &Setup::plain().config).unwrap();
        let error = swap_halves(&mut fabric, from_cuda(0)).unwrap_err().to_string();
        assert!(error.contains("asks for a POSIX file descriptor"), "{error}");
    });
}
