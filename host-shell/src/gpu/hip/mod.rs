//! AMD GPUs, through HIP's runtime.
#![allow(unsafe_code)]

use super::driver::{BlockLimit, Handle, Runtime, text};
use super::{Code, GpuKind, Shape, Traits};
use crate::{Error, Result};
use device::{Device, api};
use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use sys::Pointer;

/// Makes a HIP call that needs no current device, and turns its status into a result.
macro_rules! runtime {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: every pointer that these calls get is to a live value of the header's type, or
        // came from the runtime.
        $api.check(stringify!($name), unsafe { ($api.$name)($($argument),*) })
    };
}

/// [`runtime!`], with the device of `$hip` current during the call.
macro_rules! hip {
    ($hip:expr, $($call:tt)*) => {
        $hip.device.enter(|api| runtime!(api, $($call)*))
    };
}

// These come after the macros, which they use.
mod device;
mod ipc;
mod rdma;
mod sys;
mod virtual_memory;

pub(super) fn count(kind: GpuKind) -> Result<u32> {
    let (api, mut count) = (api(kind)?, 0);
    runtime!(api, hipGetDeviceCount(&mut count)).map(|()| count as u32)
}

pub(super) struct Hip {
    device: Device,
    traits: Traits,
    compute_units: u32,
    module: Option<Handle>,
}

/// HIP takes no length with a code object, so one that is cut short must not reach it.
fn is_whole_elf(image: &[u8]) -> bool {
    let field = |at: usize, len: usize| {
        image
            .get(at..at + len)
            .map(|bytes| bytes.iter().rev().fold(0, |n, &b| n << 8 | u128::from(b)))
    };
    let sections_end = || Some(field(0x28, 8)? + field(0x3a, 2)? * field(0x3c, 2)?);
    image.starts_with(b"\x7fELF") && sections_end().is_some_and(|end| end <= image.len() as u128)
}

impl Hip {
    pub fn open(kind: GpuKind, ordinal: u32, code: &Code) -> Result<Self> {
        let (api, ordinal) = (api(kind)?, ordinal as c_int);
        let attribute = |which| {
            let mut value = 0;
            runtime!(api, hipDeviceGetAttribute(&mut value, which, ordinal)).map(|()| value as u32)
        };
        let mut name = [0u8; 256];
        runtime!(api, hipDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal))?;
        let traits = Traits {
            kind,
            name: text(&name),
            wave_width: attribute(sys::HIP_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            clock_rate: 1000 * u64::from(attribute(sys::HIP_DEVICE_ATTRIBUTE_WALL_CLOCK_RATE)?),
            max_threads: attribute(sys::HIP_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            signatures: Default::default(),
        };
        if traits.clock_rate == 0 {
            return Err(Error::Gpu(format!(
                "{} has no steady clock to time waits by",
                traits.name
            )));
        }
        let compute_units = attribute(sys::HIP_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;

        let mut properties =
            sys::DeviceProperties { before: [0; _], gcn_arch_name: [0; _], after: [0; _] };
        runtime!(api, hipGetDevicePropertiesR0600(&mut properties, ordinal))?;
        // The name has features after it, as in `gfx942:sramecc+:xnack-`.
        let arch = text(&properties.gcn_arch_name).split(':').next().unwrap_or_default().parse()?;
        let mut hip = Self { device: Device { api, ordinal }, traits, compute_units, module: None };
        let Some(image) = code.load(&arch)? else { return Ok(hip) };
        if !is_whole_elf(&image) {
            return Err(Error::setting(
                "code",
                format!("{} is no whole code object", arch.file_name()),
            ));
        }
        hip.traits.signatures = super::signature::Signatures::in_binary(&image);
        let mut module = null_mut();
        hip!(hip, hipModuleLoadData(&mut module, image.as_ptr().cast()))?;
        hip.module = Some(Handle::new(module));
        Ok(hip)
    }
}

impl Runtime for Hip {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn alloc(&self, len: usize) -> Result<u64> {
        let mut address = null_mut();
        hip!(self, hipMalloc(&mut address, len)).map(|()| address as u64)
    }

    fn free(&self, address: u64) -> Result<()> {
        hip!(self, hipFree(address as Pointer))
    }

    fn map(&self, host: *mut u8, len: usize) -> Result<u64> {
        let mut address = null_mut();
        hip!(self, hipHostRegister(host.cast(), len, sys::HIP_HOST_REGISTER_MAPPED))?;
        let found = hip!(self, hipHostGetDevicePointer(&mut address, host.cast(), 0));
        found.map(|()| address as u64).inspect_err(|_| drop(self.unmap(host)))
    }

    fn unmap(&self, host: *mut u8) -> Result<()> {
        hip!(self, hipHostUnregister(host.cast()))
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        hip!(self, hipStreamCreateWithFlags(&mut stream, sys::HIP_STREAM_NON_BLOCKING))?;
        Ok(Handle::new(stream))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        hip!(self, hipStreamDestroy(stream.get()))
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the stream came from the runtime.
        self.device.enter(|api| match unsafe { (api.hipStreamQuery)(stream.get()) } {
            sys::HIP_ERROR_NOT_READY => Ok(api.expected(false)),
            status => api.check("the kernel", status).map(|()| true),
        })
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        hip!(self, hipStreamSynchronize(stream.get()))
    }

    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Result<()> {
        let from = bytes.as_ptr().cast_mut().cast();
        hip!(self, hipMemcpyHtoDAsync(address as Pointer, from, bytes.len(), stream.get()))?;
        self.synchronize(stream)
    }

    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Result<()> {
        let to = bytes.as_mut_ptr().cast();
        hip!(self, hipMemcpyDtoHAsync(to, address as Pointer, bytes.len(), stream.get()))?;
        self.synchronize(stream)
    }

    fn function(&self, symbol: &str) -> Result<Option<Handle>> {
        let (Some(module), Ok(symbol)) = (self.module, CString::new(symbol)) else {
            return Ok(None);
        };
        let mut function = null_mut();
        self.device.enter(|api| {
            // SAFETY: the module came from the runtime, and the other pointers are to live values.
            match unsafe {
                (api.hipModuleGetFunction)(&mut function, module.get(), symbol.as_ptr())
            } {
                sys::HIP_ERROR_NOT_FOUND => Ok(api.expected(None)),
                status => {
                    api.check("hipModuleGetFunction", status).map(|()| Some(Handle::new(function)))
                }
            }
        })
    }

    fn resident_blocks(&self, function: Handle, threads: u32) -> Result<u32> {
        let (mut blocks, threads) = (0, threads as c_int);
        hip!(
            self,
            hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function.get(),
                threads,
                0
            )
        )?;
        Ok(blocks as u32 * self.compute_units)
    }

    fn block_limit(&self, function: Handle) -> Result<BlockLimit> {
        let attribute = |which| {
            let mut value = 0;
            hip!(self, hipFuncGetAttribute(&mut value, which, function.get()))
                .map(|()| value as u32)
        };
        Ok(BlockLimit {
            threads: attribute(sys::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            registers: attribute(sys::HIP_FUNC_ATTRIBUTE_NUM_REGS)?,
        })
    }

    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        parameters: &mut [Pointer],
    ) -> Result<()> {
        let Shape { blocks, threads, .. } = shape;
        let (function, stream, parameters) =
            (function.get(), stream.get(), parameters.as_mut_ptr());
        hip!(
            self,
            hipModuleLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters,
                null_mut()
            )
        )
    }
}

impl Drop for Hip {
    fn drop(&mut self) {
        if let Some(module) = self.module {
            let _ = hip!(self, hipModuleUnload(module.get()));
        }
    }
}
