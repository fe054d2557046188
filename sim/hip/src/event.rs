//! Events.

use crate::abi::*;
use crate::device::current;
use crate::status::Hip;
use std::ffi::c_uint;
use wavebell_sim::runtime::check_flags;
use wavebell_sim::runtime::ffi::{Interface, Out};

/// An event on the calling thread's device.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventCreate(event: Out<hipEvent_t>) -> hipError_t {
    hipEventCreateWithFlags(event, 0)
}

/// The same, which may be one that takes no time.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventCreateWithFlags(event: Out<hipEvent_t>, flags: c_uint) -> hipError_t {
    Hip::answer("hipEventCreateWithFlags", event, |runtime| {
        check_flags(flags, hipEventBlockingSync | hipEventDisableTiming)?;
        Ok(runtime.create_event(current(), flags & hipEventDisableTiming == 0).pointer())
    })
}

/// Gives the handle up without waiting.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventDestroy(event: hipEvent_t) -> hipError_t {
    Hip::call("hipEventDestroy", |runtime| runtime.destroy_event(event.into()))
}

/// Makes the event stand for all that the stream has now.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) -> hipError_t {
    Hip::call("hipEventRecord", |runtime| {
        runtime.record_event((current(), stream.into()), event.into())
    })
}

/// Whether that has ended.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventQuery(event: hipEvent_t) -> hipError_t {
    Hip::call("hipEventQuery", |runtime| runtime.query_event(event.into()))
}

/// Waits for that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventSynchronize(event: hipEvent_t) -> hipError_t {
    Hip::call("hipEventSynchronize", |runtime| runtime.synchronize_event(event.into()))
}

/// Makes a stream of the same device wait for that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipStreamWaitEvent(
    stream: hipStream_t,
    event: hipEvent_t,
    flags: c_uint,
) -> hipError_t {
    Hip::call("hipStreamWaitEvent", |runtime| {
        check_flags(flags, 0)?;
        runtime.wait_for_event((current(), stream.into()), event.into())
    })
}

/// The milliseconds between two events, which are the simulator's and not a GPU's.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipEventElapsedTime(
    milliseconds: Out<f32>,
    start: hipEvent_t,
    stop: hipEvent_t,
) -> hipError_t {
    Hip::answer("hipEventElapsedTime", milliseconds, |runtime| {
        runtime.seconds_between(start.into(), stop.into()).map(|seconds| 1000.0 * seconds)
    })
}
