//! Launches on the caller's stream.
#![allow(unsafe_code)]

use crate::registered::own;
use std::ffi::{c_int, c_uint, c_void};
use wavebell::{Code, Config, Gpu, GpuKind, GpuStream, Shape, run_threads};
use wavebell_kernels::peer_copy::{PeerCopy, Work};
use wavebell_test_support::{code, load_interpreter, noise, stand_in};

type Create = unsafe extern "C" fn(&mut *mut c_void, c_uint) -> c_int;
type Copy = unsafe extern "C" fn(*mut u8, *const u8, usize, *mut c_void) -> c_int;
type Destroy = unsafe extern "C" fn(*mut c_void) -> c_int;

#[test]
fn kernels_run_between_the_callers_own_copies_with_no_wait_on_the_host() {
    load_interpreter();
    let gpu = Gpu::open(GpuKind::Amd, 0, &Code::Folder(code("gfx942"))).unwrap();
    let config = Config::default();
    let ran = run_threads(1, &gpu, &config, |fabric| {
        let ((start, _), times) = (own(fabric, 0)?, fabric.alloc(16)?.region());
        let (given, mut taken, mut stream) = (noise(256, 1), [0; 256], std::ptr::null_mut());
        // SAFETY: the types are HIP's, the memory is as in `own`, and the stream and the host's
        // bytes outlast the wait.
        unsafe {
            let array = fabric.heap().register(start.cast::<f32>(), 3 * 64)?.sym();
            let hip = libloading::Library::new(stand_in()).unwrap();
            let copy = |name: &[u8]| hip.get::<Copy>(name).unwrap();
            assert_eq!(hip.get::<Create>(b"hipStreamCreateWithFlags").unwrap()(&mut stream, 1), 0);

            let mut running = fabric.on_stream(GpuStream::from_raw(stream))?;
            assert_eq!(copy(b"hipMemcpyHtoDAsync")(start, given.as_ptr(), 256, stream), 0);
            for first in [0, 64] {
                let (to, from) = (array.part(first + 64, 64)?, array.part(first, 64)?);
                running.push(PeerCopy, Shape::new(1, 64), Work { to, from, times, calls: 1 })?;
            }
            assert_eq!(
                copy(b"hipMemcpyDtoHAsync")(taken.as_mut_ptr(), start.add(512), 256, stream),
                0
            );
            running.wait()?;
            assert_eq!(hip.get::<Destroy>(b"hipStreamDestroy").unwrap()(stream), 0);
        }
        assert_eq!(taken[..], given);
        Ok(())
    });
    ran.unwrap();
}
