//! The limits on the work of a put, and on the registers of the shipped kernels, on sm_90.

use crate::shipped_ptx;
use wavebell_core::raw::Placement;
use wavebell_counts::nvidia::{Figures, our_put};
use wavebell_test_support::{is_full, skip, skip_optional};

#[test]
fn a_put_has_fences_of_system_scope_only_for_what_is_in_host_memory() {
    let fences = |placement| {
        let counts = our_put(shipped_ptx(), placement).unwrap();
        (counts.system_fences, counts.gpu_fences)
    };
    assert_eq!(
        [Placement::GPU, Placement::GPU_RING, Placement::ANY].map(fences),
        [(0, 3), (1, 3), (2, 1)]
    );
}

#[test]
fn a_put_is_no_longer_inline_than_gpunetios() {
    if std::env::var_os("WAVEBELL_CUDA_TOOLS").is_none() {
        return skip_optional("it needs nvcc and GPUNetIO, which `tests/run --full` installs");
    }
    let (ours, theirs) = (Figures::ours(shipped_ptx()).unwrap(), Figures::gpunetio().unwrap());
    assert!(ours.put.inline <= theirs.put.inline.min(380), "{ours:?} beside {theirs:?}");
}

/// A kernel with at most 64 registers can have blocks of 1,024 threads, and one with 128 of 512.
#[test]
fn the_shipped_kernels_leave_room_for_large_blocks() {
    if std::process::Command::new("ptxas").arg("--version").output().is_err() {
        return skip("ptxas is missing");
    }
    let code = shipped_ptx();
    let is_chosen = |name: &&str| is_full() || name.ends_with("mlx5");
    for name in code.kernels().filter(is_chosen) {
        let is_small = ["allgather", "intranode_", "probe_", "stream_collective"]
            .iter()
            .any(|it| name.starts_with(it));
        let registers = code.resources(name).unwrap().registers;
        assert!(registers <= if is_small { 64 } else { 128 }, "{name} takes {registers} registers");
    }
}

/// An access with no state space has to find out at run time which memory it is in.
#[test]
fn copies_name_global_memory() {
    let text = shipped_ptx().text_of("layout_transfer_mlx5");
    let (_, from_entry) = text.split_once(".entry layout_transfer_mlx5(").unwrap();
    let words = from_entry.split_once("\n}").unwrap().0.split_whitespace();
    let accesses = words.filter(|word| word.starts_with("ld.") || word.starts_with("st."));
    let (global, others): (Vec<_>, Vec<_>) =
        accesses.filter(|it| !it.contains(".param")).partition(|it| it.contains(".global"));
    assert_eq!((global.is_empty(), others), (false, vec![]));
}
