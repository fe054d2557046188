//! Finding devices and asking about them.

use crate::abi::*;
use crate::status::Hip;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::atomic::AtomicU32;
use wavebell_gfx942::{CLOCK_HZ, LANES};
use wavebell_sim::runtime::ffi::{Interface, Out, write_text};
use wavebell_sim::runtime::{Cause, DEVICE_BYTES, Ordinal, check_flags, fail};

const NAME: &str = "simulated gfx942";
/// With the target features after it, as the real runtime reports an MI300X.
const ARCHITECTURE: &str = "gfx942:sramecc+:xnack-";

thread_local! {
    static CURRENT: Cell<Ordinal> = const { Cell::new(Ordinal::FIRST) };
}

/// The calling thread's device.
pub(crate) fn current() -> Ordinal {
    CURRENT.get()
}

fn c_string<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).map_or(0, |&byte| byte as c_char))
}

/// Starts the runtime.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipInit(flags: c_uint) -> hipError_t {
    Hip::call("hipInit", |_| check_flags(flags, 0))
}

/// The number of devices.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGetDeviceCount(count: Out<c_int>) -> hipError_t {
    Hip::answer("hipGetDeviceCount", count, |runtime| Ok(runtime.ordinals().len() as c_int))
}

/// The calling thread's device.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGetDevice(device: Out<c_int>) -> hipError_t {
    Hip::answer("hipGetDevice", device, |_| Ok(current().number()))
}

/// Chooses the calling thread's device.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipSetDevice(device: c_int) -> hipError_t {
    Hip::call("hipSetDevice", |runtime| runtime.ordinal(device).map(|device| CURRENT.set(device)))
}

/// The device's name, architecture and sizes.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGetDevicePropertiesR0600(
    properties: Out<hipDeviceProp_tR0600>,
    device: c_int,
) -> hipError_t {
    Hip::answer("hipGetDevicePropertiesR0600", properties, |runtime| {
        runtime.ordinal(device).map(|device| hipDeviceProp_tR0600 {
            name: c_string(NAME),
            _before_memory: [0; _],
            totalGlobalMem: DEVICE_BYTES as usize,
            sharedMemPerBlock: 64 << 10,
            regsPerBlock: 128 << 10,
            warpSize: LANES as c_int,
            memPitch: i32::MAX as usize,
            maxThreadsPerBlock: 1024,
            maxThreadsDim: [1024; 3],
            maxGridSize: [i32::MAX, 65536, 65536],
            _before_version: [0; _],
            major: 9,
            minor: 4,
            _before_units: [0; _],
            multiProcessorCount: runtime.config(device).units() as c_int,
            _before_arch: [0; _],
            gcnArchName: c_string(ARCHITECTURE),
            _after_arch: [0; _],
        })
    })
}

/// One of the attributes in [`crate::abi`].
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipDeviceGetAttribute(
    value: *mut c_int,
    attribute: hipDeviceAttribute_t,
    device: c_int,
) -> hipError_t {
    /// The register that flushes the host's writes to a GPU. Here they arrive at once.
    static HDP_FLUSH: AtomicU32 = AtomicU32::new(0);
    if attribute == hipDeviceAttributeHdpMemFlushCntl {
        // SAFETY: for this attribute HIP's caller passes null or the place for a pointer.
        let place = unsafe { Out::from_raw(value.cast()) };
        return Hip::answer("hipDeviceGetAttribute", place, |runtime| {
            runtime.ordinal(device).map(|_| HDP_FLUSH.as_ptr())
        });
    }
    // SAFETY: HIP's caller passes null or the place for an `int`.
    let value = unsafe { Out::<c_int>::from_raw(value.cast()) };
    Hip::answer("hipDeviceGetAttribute", value, |runtime| {
        let config = runtime.config(runtime.ordinal(device)?);
        match attribute {
            hipDeviceAttributeMaxThreadsPerBlock => Ok(1024),
            hipDeviceAttributeMultiprocessorCount => Ok(config.units() as c_int),
            hipDeviceAttributeWarpSize => Ok(LANES as c_int),
            // In kHz.
            hipDeviceAttributeWallClockRate => Ok((CLOCK_HZ / 1000) as c_int),
            _ => fail(Cause::NotSupported, format!("attribute {attribute} is not modelled")),
        }
    })
}

/// Waits for all that the calling thread's device has been given.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipDeviceSynchronize() -> hipError_t {
    Hip::call("hipDeviceSynchronize", |runtime| runtime.synchronize_device(current()))
}

/// The device's name, cut to fit and ended with a zero.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipDeviceGetName(
    name: *mut c_char,
    len: c_int,
    device: c_int,
) -> hipError_t {
    Hip::call("hipDeviceGetName", |runtime| {
        runtime.ordinal(device)?;
        // SAFETY: HIP's caller passes `len` writable bytes.
        unsafe { write_text(NAME, name, len) }
    })
}

/// Lets the current device use all that has been and will be allocated on `peer`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) -> hipError_t {
    Hip::call("hipDeviceEnablePeerAccess", |runtime| {
        check_flags(flags, 0)?;
        runtime.enable_peer_access(current(), runtime.ordinal(peer)?)
    })
}

/// The release of HIP that the stand-in plays: that of its headers, unless the environment names another.
pub(crate) fn version() -> c_int {
    let named = std::env::var("WAVEBELL_STANDIN_HIP_VERSION").ok();
    named.and_then(|number| number.parse().ok()).unwrap_or(60_200_000)
}

/// The release, as 10,000,000 times its major number and 100,000 times its minor one.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipRuntimeGetVersion(number: Out<c_int>) -> hipError_t {
    Hip::answer("hipRuntimeGetVersion", number, |_| Ok(version()))
}
