//! The process's runtime, and the status codes of its failures.

use crate::abi::*;
use std::cell::Cell;
use std::ffi::{c_char, c_uint};
use std::sync::OnceLock;
use wavebell_gfx942::Gfx942;
use wavebell_sim::runtime::ffi::{Interface, Out, status_text};
use wavebell_sim::runtime::{Cause, Failure, Result, Rules};

pub(crate) type Runtime = wavebell_sim::runtime::Runtime<Gfx942>;

/// A single-source program gets what it may have been written for: a host with eight MI300Xs.
fn rules() -> Rules {
    let is_whole_host = crate::program::is_single_source();
    Rules {
        loading_waits: false,
        allocation_may_serialise: false,
        counts_ipc_opens: false,
        hardware_queues: None,
        has_large_bar: is_whole_host,
        devices: if is_whole_host { 8 } else { 1 },
    }
}

thread_local! {
    static LAST_ERROR: Cell<hipError_t> = const { Cell::new(hipSuccess) };
}

pub(crate) struct Hip;

impl Hip {
    /// Makes a call of the HSA runtime, which leaves HIP's last error alone.
    pub fn hsa(call: impl FnOnce(&Runtime) -> Result) -> c_uint {
        const HSA_STATUS_ERROR: c_uint = 0x1000;
        Self::runtime().and_then(call).map_or(HSA_STATUS_ERROR, |()| 0)
    }
}

impl Interface for Hip {
    type Machine = Gfx942;
    const PREFIX: Option<&'static str> = if cfg!(exported) { Some("hip stand-in") } else { None };

    /// As in HIP, any call starts it.
    fn runtime() -> Result<&'static Runtime> {
        static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
        let start = || {
            wavebell_gfx942::PRINTER.get_or_init(|| crate::print::print);
            Runtime::new(rules())
        };
        RUNTIME.get_or_init(start).as_ref().map_err(Failure::clone)
    }

    fn failed(cause: Cause) -> hipError_t {
        let status = match cause {
            Cause::NotReady => return hipErrorNotReady,
            Cause::InvalidValue => hipErrorInvalidValue,
            Cause::OutOfMemory => hipErrorOutOfMemory,
            Cause::NotInitialised => hipErrorNotInitialized,
            Cause::InvalidPointer => hipErrorInvalidDevicePointer,
            Cause::NoDevice => hipErrorNoDevice,
            Cause::InvalidDevice | Cause::PeerAccessUnsupported => hipErrorInvalidDevice,
            Cause::InvalidImage => hipErrorInvalidImage,
            Cause::WrongArchitecture => hipErrorNoBinaryForGpu,
            Cause::InvalidContext => hipErrorInvalidContext,
            Cause::InvalidHandle => hipErrorInvalidHandle,
            Cause::IllegalState => hipErrorIllegalState,
            Cause::NotFound => hipErrorNotFound,
            Cause::IllegalAddress => hipErrorIllegalAddress,
            Cause::MisalignedAddress | Cause::LaunchFailed => hipErrorLaunchFailure,
            Cause::PeerAccessEnabled => hipErrorPeerAccessAlreadyEnabled,
            Cause::AlreadyRegistered => hipErrorHostMemoryAlreadyRegistered,
            Cause::NotRegistered => hipErrorHostMemoryNotRegistered,
            Cause::NotSupported => hipErrorNotSupported,
            Cause::CaptureUnsupported => hipErrorStreamCaptureUnsupported,
            Cause::CaptureInvalidated => hipErrorStreamCaptureInvalidated,
            Cause::CaptureWrongThread => hipErrorStreamCaptureWrongThread,
        };
        LAST_ERROR.set(status);
        status
    }
}

/// The calling thread's last error, which is then forgotten.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGetLastError() -> hipError_t {
    LAST_ERROR.replace(hipSuccess)
}

/// The calling thread's last error.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipPeekAtLastError() -> hipError_t {
    LAST_ERROR.get()
}

/// A static text for an error. For the calling thread's last one, it gives the whole reason.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGetErrorString(error: hipError_t) -> *const c_char {
    status_text(error).as_ptr()
}

/// [`hipGetErrorString`], as CUDA's driver has it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipDrvGetErrorString(error: hipError_t, text: Out<*const c_char>) -> hipError_t {
    Hip::answer("hipDrvGetErrorString", text, |_| Ok(hipGetErrorString(error)))
}
