//! Streams, and the graphs that are captured from them.

use crate::abi::*;
use crate::device::current;
use crate::status::Hip;
use std::ffi::{c_uint, c_ulonglong};
use wavebell_sim::runtime::ffi::{Interface, Out};
use wavebell_sim::runtime::{CaptureMode, check_flags, require};

/// A stream that waits for the null stream, and is waited for by it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamCreate(stream: Out<hipStream_t>) -> hipError_t {
    hipStreamCreateWithFlags(stream, 0)
}

/// A stream on the calling thread's device.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamCreateWithFlags(stream: Out<hipStream_t>, flags: c_uint) -> hipError_t {
    Hip::answer("hipStreamCreateWithFlags", stream, |runtime| {
        check_flags(flags, hipStreamNonBlocking)?;
        Ok(runtime.create_stream(current(), flags == 0).pointer())
    })
}

/// Whether the stream's commands have ended.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamQuery(stream: hipStream_t) -> hipError_t {
    Hip::call("hipStreamQuery", |runtime| runtime.query_stream((current(), stream.into())))
}

/// Waits for the stream's commands.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamSynchronize(stream: hipStream_t) -> hipError_t {
    Hip::call("hipStreamSynchronize", |runtime| {
        runtime.synchronize_stream((current(), stream.into()))
    })
}

/// Gives the handle up without waiting; the stream's commands go on.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamDestroy(stream: hipStream_t) -> hipError_t {
    Hip::call("hipStreamDestroy", |runtime| runtime.destroy_stream(stream.into()))
}

/// From now on, the stream's commands go into a graph instead of running.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamBeginCapture(
    stream: hipStream_t,
    mode: hipStreamCaptureMode,
) -> hipError_t {
    Hip::call("hipStreamBeginCapture", |runtime| {
        runtime.begin_capture(stream.into(), CaptureMode::from_number(mode)?)
    })
}

/// Whether the stream is being captured.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamIsCapturing(
    stream: hipStream_t,
    status: Out<hipStreamCaptureStatus>,
) -> hipError_t {
    Hip::answer("hipStreamIsCapturing", status, |runtime| {
        Ok(runtime.capture_status(stream.into())? as hipStreamCaptureStatus)
    })
}

/// Ends a capture, and gives its graph.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamEndCapture(stream: hipStream_t, graph: Out<hipGraph_t>) -> hipError_t {
    Hip::answer("hipStreamEndCapture", graph, |runtime| {
        Ok(runtime.end_capture(stream.into())?.pointer())
    })
}

/// An executable graph, which outlives `graph`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGraphInstantiateWithFlags(
    executable: Out<hipGraphExec_t>,
    graph: hipGraph_t,
    flags: c_ulonglong,
) -> hipError_t {
    Hip::answer("hipGraphInstantiateWithFlags", executable, |runtime| {
        require(flags == 0, "no flag is modelled")?;
        Ok(runtime.instantiate(graph.into())?.pointer())
    })
}

/// Queues the graph's commands on a stream.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGraphLaunch(graph: hipGraphExec_t, stream: hipStream_t) -> hipError_t {
    Hip::call("hipGraphLaunch", |runtime| {
        runtime.launch_graph((current(), stream.into()), graph.into())
    })
}

/// Destroys a graph.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGraphDestroy(graph: hipGraph_t) -> hipError_t {
    Hip::call("hipGraphDestroy", |runtime| runtime.destroy_graph(graph.into()))
}

/// Destroys an executable graph. Its launches go on.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGraphExecDestroy(graph: hipGraphExec_t) -> hipError_t {
    Hip::call("hipGraphExecDestroy", |runtime| runtime.destroy_executable(graph.into()))
}
