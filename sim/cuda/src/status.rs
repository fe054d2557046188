//! The process's driver, and the status codes of its failures.

use crate::abi::*;
use std::ffi::{c_char, c_uint};
use std::sync::OnceLock;
use wavebell_ptx::Sm90;
use wavebell_sim::runtime::ffi::{Interface, Out, status_text};
use wavebell_sim::runtime::{Cause, Failure, Result, Rules, check_flags, fail};

pub(crate) type Runtime = wavebell_sim::runtime::Runtime<Sm90>;

/// What an H200 did under driver 580, and what the programming guide allows besides.
const RULES: Rules = Rules {
    loading_waits: true,
    allocation_may_serialise: true,
    counts_ipc_opens: true,
    hardware_queues: Some(("CUDA_DEVICE_MAX_CONNECTIONS", 8)),
    has_large_bar: false,
    devices: 1,
};

static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();

pub(crate) struct Cuda;

impl Interface for Cuda {
    type Machine = Sm90;
    const PREFIX: Option<&'static str> = if cfg!(exported) { Some("cuda stand-in") } else { None };

    fn runtime() -> Result<&'static Runtime> {
        match RUNTIME.get() {
            Some(started) => started.as_ref().map_err(Failure::clone),
            None => fail(Cause::NotInitialised, "cuInit has not been called"),
        }
    }

    fn failed(cause: Cause) -> CUresult {
        match cause {
            Cause::InvalidValue | Cause::InvalidPointer => CUDA_ERROR_INVALID_VALUE,
            Cause::OutOfMemory => CUDA_ERROR_OUT_OF_MEMORY,
            Cause::NotInitialised => CUDA_ERROR_NOT_INITIALIZED,
            Cause::NoDevice => CUDA_ERROR_NO_DEVICE,
            Cause::InvalidDevice => CUDA_ERROR_INVALID_DEVICE,
            Cause::InvalidImage => CUDA_ERROR_INVALID_PTX,
            Cause::WrongArchitecture => CUDA_ERROR_NO_BINARY_FOR_GPU,
            Cause::InvalidContext => CUDA_ERROR_INVALID_CONTEXT,
            Cause::InvalidHandle => CUDA_ERROR_INVALID_HANDLE,
            Cause::IllegalState => CUDA_ERROR_ILLEGAL_STATE,
            Cause::NotFound => CUDA_ERROR_NOT_FOUND,
            Cause::NotReady => CUDA_ERROR_NOT_READY,
            Cause::IllegalAddress => CUDA_ERROR_ILLEGAL_ADDRESS,
            Cause::MisalignedAddress => CUDA_ERROR_MISALIGNED_ADDRESS,
            Cause::LaunchFailed => CUDA_ERROR_LAUNCH_FAILED,
            Cause::PeerAccessUnsupported => CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
            Cause::PeerAccessEnabled => CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
            Cause::AlreadyRegistered => CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
            Cause::NotRegistered => CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
            Cause::NotSupported => CUDA_ERROR_NOT_SUPPORTED,
            Cause::CaptureUnsupported => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            Cause::CaptureInvalidated => CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            Cause::CaptureWrongThread => CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
        }
    }
}

/// Starts the driver. Every other call fails before this one.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuInit(flags: c_uint) -> CUresult {
    RUNTIME.get_or_init(|| Runtime::new(RULES));
    Cuda::call("cuInit", |_| check_flags(flags, 0))
}

/// A static text for an error. For the calling thread's last one, it gives the whole reason.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuGetErrorString(error: CUresult, text: Out<*const c_char>) -> CUresult {
    text.set(|| Ok(status_text(error).as_ptr())).map_or(CUDA_ERROR_INVALID_VALUE, |()| CUDA_SUCCESS)
}
