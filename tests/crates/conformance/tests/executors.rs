//! The HIP and CUDA executors beside a caller's own calls of the runtime, on the simulated GPUs.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use wavebell::GpuKind::{self, SimAmd, SimNvidia};
use wavebell::{Buffer, Code, Config, Fabric, Gpu, GpuStream, Result, Shape, run_threads};
use wavebell_conformance::queue::source;
use wavebell_cuda_standin as cuda;
use wavebell_hip_standin as hip;
use wavebell_kernels::bench::{Adds, StreamArgs};
use wavebell_script_kernel::{Args, Faulty, Play, WILD_STORE_LINE};
use wavebell_test_support::{code, in_own_process, skip};

/// Calls the function of the vendor of `$kind`, which must succeed.
macro_rules! call {
    ($kind:expr, $hip:ident | $cuda:ident($($argument:expr),*)) => {
        assert_eq!(if $kind == SimAmd { hip::$hip($($argument),*) } else { cuda::$cuda($($argument),*) }, 0)
    };
}

fn shipped(kind: GpuKind) -> Gpu {
    let folder = code(if kind == SimAmd { "gfx942" } else { "sm_90" });
    Gpu::open(kind, 0, &Code::Folder(folder)).unwrap()
}

fn scripted(kind: GpuKind) -> Gpu {
    Gpu::open(kind, 0, &Code::Build(source(kind))).unwrap()
}

/// A word, and the arguments with which one thread of [`Adds`] adds 1 to it through the NIC.
fn counter(fabric: &mut Fabric) -> Result<(Buffer, StreamArgs)> {
    let (word, times) = (fabric.alloc(8)?, fabric.alloc(16)?.region());
    let (source, target, none) = (word.region(), word.region(), bytemuck::Zeroable::zeroed());
    Ok((word, StreamArgs { source, target, times, size: 8, requests: 1, lanes: 1, ..none }))
}

fn make_current(kind: GpuKind, ordinal: i32) {
    if kind == SimAmd {
        return assert_eq!(hip::hipSetDevice(ordinal), 0);
    }
    let mut context = null_mut::<c_void>();
    assert_eq!(cuda::cuInit(0), 0);
    assert_eq!(cuda::cuDevicePrimaryCtxRetain((&mut context).into(), ordinal), 0);
    assert_eq!(cuda::cuCtxSetCurrent(context), 0);
}

/// This thread's HIP device and CUDA context.
fn current() -> (i32, *mut c_void) {
    let (mut device, mut context) = (-1i32, null_mut::<c_void>());
    assert_eq!([hip::hipGetDevice((&mut device).into()), cuda::cuInit(0)], [0; 2]);
    assert_eq!(cuda::cuCtxGetCurrent((&mut context).into()), 0);
    (device, context)
}

#[test]
fn the_callers_device_and_context_stay_current() {
    in_own_process(&[("WAVEBELL_STANDIN_DEVICES", "2")], || {
        for (kind, chosen) in [(SimNvidia, None), (SimNvidia, Some(1)), (SimAmd, Some(1))] {
            chosen.into_iter().for_each(|ordinal| make_current(kind, ordinal));
            let (before, gpu) = (current(), shipped(kind));
            assert_eq!(current(), before, "after opening {kind}");
            let job = wavebell::job::Job::join(&Default::default()).unwrap();
            let mut fabric = Fabric::connect(job, &gpu, &Config::default()).unwrap();
            let (word, args) = counter(&mut fabric).unwrap();
            fabric.launch(Adds, Shape::new(1, 1), args).unwrap();
            assert_eq!((word.to_vec::<u64>().unwrap(), current()), (vec![1], before), "{kind}");
            drop((word, fabric.close(), gpu));
            assert_eq!(current(), before, "after closing {kind}");
        }
    });
}

/// A new stream, as its runtime and as wavebell take it.
fn new_stream(kind: GpuKind) -> (*mut c_void, GpuStream) {
    const NON_BLOCKING: u32 = 1;
    let mut stream = null_mut::<c_void>();
    make_current(kind, 0);
    call!(kind, hipStreamCreateWithFlags | cuStreamCreate((&mut stream).into(), NON_BLOCKING));
    // SAFETY: the stream is of this GPU, and is never destroyed.
    (stream, unsafe { GpuStream::from_raw(stream) })
}

/// Captures what `launches` puts on `stream`, and replays it three times.
fn replay_thrice<T>(kind: GpuKind, stream: *mut c_void, launches: impl FnOnce() -> T) -> T {
    const GLOBAL: i32 = 0;
    let [mut graph, mut executable] = [null_mut::<c_void>(); 2];
    call!(kind, hipStreamBeginCapture | cuStreamBeginCapture_v2(stream, GLOBAL as _));
    let result = launches();
    call!(kind, hipStreamEndCapture | cuStreamEndCapture(stream, (&mut graph).into()));
    call!(
        kind,
        hipGraphInstantiateWithFlags
            | cuGraphInstantiateWithFlags((&mut executable).into(), graph, 0)
    );
    for _ in 0..3 {
        call!(kind, hipGraphLaunch | cuGraphLaunch(executable, stream));
    }
    result
}

/// The capture forbids every thread to wait or allocate, so the test has a process to itself.
#[test]
fn captured_launches_post_each_time_that_their_graph_is_replayed() {
    let test = |kind, fabric: &mut Fabric| {
        let (word, args) = counter(fabric)?;
        let (raw, stream) = new_stream(kind);
        let mut running = fabric.on_stream(stream)?;
        replay_thrice(kind, raw, || {
            running.push(Adds, Shape::new(1, 1), args)?;
            running.push(Adds, Shape::new(1, 1), StreamArgs { requests: 10, ..args })
        })?;
        running.wait()?;
        word.to_vec::<u64>()
    };
    in_own_process(&[], || {
        for kind in [SimAmd, SimNvidia] {
            let sums = run_threads(1, &shipped(kind), &Config::default(), |it| test(kind, it));
            assert_eq!(sums.unwrap(), [[33]], "{kind}");
        }
    });
}

#[test]
fn a_graph_holds_a_dispatch_and_its_combine() {
    use wavebell::moe::{BufferOptions, Combine, Dispatch, MoeBuffer, Phases, bf16};
    fn view<T: bytemuck::Pod>(array: &wavebell::Symmetric<T>) -> wavebell::View<'static, T> {
        // SAFETY: the test keeps its arrays until it has waited for its kernels.
        unsafe { wavebell::View::from_address(array.as_ptr() as u64, array.len()) }
    }
    // The token chooses two experts that change nothing, so each round doubles it.
    let test = |kind, context: &wavebell::Context| {
        let (shape, mut heap) = (wavebell::MoeShape::new(1, 8, 2, 2), context.heap());
        let buffer = MoeBuffer::new(context, &shape, &BufferOptions::default())?;
        let (plan, launch) = (buffer.plan(&shape)?, Shape::new(2, 64));
        let (token, rows) = (heap.alloc::<bf16>(8)?, heap.alloc::<bf16>(16)?);
        let (ids, route) = (heap.alloc::<i32>(2)?, heap.alloc::<u32>(plan.route_len())?);
        token.write(0, &[bf16::ONE; 8])?;
        ids.write(0, &[1, 0])?;
        let (x, rows, route) = (view(&token), view(&rows), view(&route));
        let dispatch = Dispatch::new(plan, route, x.into(), view(&ids).into(), rows.into());
        let (raw, stream) = new_stream(kind);
        replay_thrice(kind, raw, || {
            buffer.dispatch(context, &dispatch, Phases::Both, launch, Some(stream))?;
            let combine = Combine::new(plan, route, rows, x);
            buffer.combine(context, &combine, Phases::Both, launch, Some(stream))
        })?;
        context.wait()?;
        token.to_vec()
    };
    in_own_process(&[], || {
        for kind in [SimAmd, SimNvidia] {
            let run = |fabric: &mut Fabric| test(kind, fabric.context());
            let tokens = run_threads(1, &shipped(kind), &Config::default(), run);
            assert_eq!(tokens.unwrap(), [[bf16::from_f32(8.0); 8]], "{kind}");
        }
    });
}

/// A fault ends a device for its process, so each has a device of its own.
#[test]
fn a_fault_names_the_kernel_the_thread_and_the_source_line() {
    in_own_process(&[("WAVEBELL_STANDIN_DEVICES", "2")], || {
        let faults = [(8, WILD_STORE_LINE, "outside"), (0, WILD_STORE_LINE - 3, "panic")];
        for kind in [SimAmd, SimNvidia] {
            for (ordinal, (address, line, what)) in (0..).zip(faults) {
                let gpu = Gpu::open(kind, ordinal, &Code::Build(source(kind))).unwrap();
                let launch = |fabric: &mut Fabric| fabric.launch(Faulty, Shape::new(2, 8), address);
                let error =
                    run_threads(1, &gpu, &Config::default(), launch).unwrap_err().to_string();
                let place = format!("script/src/lib.rs:{line}:");
                let parts = ["kernel faulty_mlx5, block 1, thread 5", &place, what];
                assert!(parts.iter().all(|part| error.contains(part)), "{kind}: {error}");
            }
        }
    });
}

#[test]
fn a_kernel_without_launch_bounds_has_registers_for_a_block_of_1024() {
    if std::process::Command::new("ptxas").arg("--version").output().is_err() {
        return skip("ptxas is missing");
    }
    let args: Args = bytemuck::Zeroable::zeroed();
    let launch = |fabric: &mut Fabric| fabric.launch(Play, Shape::new(1, 1024), args);
    let ran = run_threads(1, &scripted(SimNvidia), &Config::default(), launch);
    assert!(ran.is_ok(), "{ran:?}");
}

/// The code allows fewer threads than its kernel declares, as that of another compiler may.
#[test]
fn a_block_that_the_code_does_not_allow_is_refused_with_the_limit() {
    let (folder, text) = (tempfile::tempdir().unwrap(), code("sm_90").join("sm_90.ptx"));
    let text = std::fs::read_to_string(text).unwrap().replace(".maxntid 1024", ".maxntid 64");
    std::fs::write(folder.path().join("sm_90.ptx"), text).unwrap();
    let gpu = Gpu::open(SimNvidia, 0, &Code::Folder(folder.path().into())).unwrap();
    let launch = |fabric: &mut Fabric| {
        let (_word, args) = counter(fabric)?;
        fabric.launch(Adds, Shape::new(1, 128), args)
    };
    let error = run_threads(1, &gpu, &Config::default(), launch).unwrap_err().to_string();
    assert!(error.contains("registers a thread") && error.contains("at most 64"), "{error}");
}
