//! NVIDIA GPUs, through the CUDA driver.
#![allow(unsafe_code)]

use super::driver::{BlockLimit, Handle, Runtime, text};
use super::{Code, GpuKind, Shape, Traits};
use crate::build::Arch;
use crate::{Error, Result};
use context::{Context, api};
use std::collections::HashMap;
use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;

/// Makes a driver call that needs no context, and turns its status into a result.
macro_rules! driver {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: every pointer that these calls get is to a live value of the header's type, or
        // came from the driver.
        $api.check(stringify!($name), unsafe { ($api.$name)($($argument),*) })
    };
}

/// [`driver!`], with the context of `$cuda` current during the call.
macro_rules! cuda {
    ($cuda:expr, $($call:tt)*) => {
        $cuda.context.enter(|api| driver!(api, $($call)*))
    };
}

// These come after the macros, which they use.
mod context;
mod ipc;
mod rdma;
mod sys;
mod virtual_memory;

/// The newest architecture to build for. The driver compiles PTX for any later one.
const NEWEST: i32 = 90;
/// Scoped atomics and fences came with this one.
const OLDEST: i32 = 70;

pub(super) fn count(kind: GpuKind) -> Result<u32> {
    let (api, mut count) = (api(kind)?, 0);
    driver!(api, cuDeviceGetCount(&mut count)).map(|()| count as u32)
}

pub(super) struct Cuda {
    context: Context,
    traits: Traits,
    multiprocessors: u32,
    module: Option<Handle>,
    functions: HashMap<String, Handle>,
}

/// The names of a module's kernels.
fn entries(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.lines().filter_map(|line| line.strip_prefix(".visible .entry ")?.split('(').next())
}

impl Cuda {
    pub fn open(kind: GpuKind, ordinal: u32, code: &Code) -> Result<Self> {
        let (context, mut name) = (Context::retain(api(kind)?, ordinal as c_int)?, [0u8; 256]);
        driver!(context.api, cuDeviceGetName(name.as_mut_ptr().cast(), 255, context.device))?;
        let traits = Traits {
            kind,
            name: text(&name),
            wave_width: 32,
            clock_rate: 1_000_000_000,
            max_threads: context.attribute(sys::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
            signatures: Default::default(),
        };
        let multiprocessors =
            context.attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
        let capability = 10
            * context.attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + context.attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if capability < OLDEST {
            return Err(Error::Gpu(format!("{} is older than sm_{OLDEST}", traits.name)));
        }
        let arch: Arch = format!("sm_{}", capability.min(NEWEST)).parse()?;
        let not_ptx = || Error::setting("code", format!("{} is not PTX", arch.file_name()));
        let mut cuda =
            Self { context, traits, multiprocessors, module: None, functions: HashMap::new() };
        let Some(ptx) = code.load(&arch)? else { return Ok(cuda) };
        cuda.traits.signatures = super::signature::Signatures::in_ptx(&ptx);
        let ptx = CString::new(ptx).map_err(|_| not_ptx())?;
        let mut module = null_mut();
        cuda!(cuda, cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
        cuda.module = Some(Handle::new(module));
        // The driver loads a kernel when it is first asked for, and waits for running ones then.
        for name in entries(ptx.to_str().map_err(|_| not_ptx())?) {
            let (symbol, mut function) = (CString::new(name).map_err(|_| not_ptx())?, null_mut());
            cuda!(cuda, cuModuleGetFunction(&mut function, module, symbol.as_ptr()))?;
            cuda.functions.insert(name.into(), Handle::new(function));
        }
        Ok(cuda)
    }

    fn map_as(&self, host: *mut u8, len: usize, flags: u32) -> Result<u64> {
        let flags = flags | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        cuda!(self, cuMemHostRegister_v2(host.cast(), len, flags))?;
        let mut address = 0;
        let found = cuda!(self, cuMemHostGetDevicePointer_v2(&mut address, host.cast(), 0));
        found.map(|()| address).inspect_err(|_| drop(self.unmap(host)))
    }
}

impl Runtime for Cuda {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn alloc(&self, len: usize) -> Result<u64> {
        let mut address = 0;
        cuda!(self, cuMemAlloc_v2(&mut address, len)).map(|()| address)
    }

    fn free(&self, address: u64) -> Result<()> {
        cuda!(self, cuMemFree_v2(address))
    }

    fn map(&self, host: *mut u8, len: usize) -> Result<u64> {
        self.map_as(host, len, 0)
    }

    fn unmap(&self, host: *mut u8) -> Result<()> {
        cuda!(self, cuMemHostUnregister(host.cast()))
    }

    fn create_stream(&self) -> Result<Handle> {
        let (mut stream, flags) = (null_mut(), sys::CU_STREAM_NON_BLOCKING);
        cuda!(self, cuStreamCreate(&mut stream, flags)).map(|()| Handle::new(stream))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        cuda!(self, cuStreamDestroy_v2(stream.get()))
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the stream came from the driver.
        self.context.enter(|api| match unsafe { (api.cuStreamQuery)(stream.get()) } {
            sys::CUDA_ERROR_NOT_READY => Ok(false),
            status => api.check("the kernel", status).map(|()| true),
        })
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        cuda!(self, cuStreamSynchronize(stream.get()))
    }

    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Result<()> {
        cuda!(
            self,
            cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), stream.get())
        )?;
        self.synchronize(stream)
    }

    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Result<()> {
        cuda!(
            self,
            cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), stream.get())
        )?;
        self.synchronize(stream)
    }

    fn function(&self, symbol: &str) -> Result<Option<Handle>> {
        Ok(self.functions.get(symbol).copied())
    }

    fn resident_blocks(&self, function: Handle, threads: u32) -> Result<u32> {
        let (mut blocks, threads) = (0, threads as i32);
        cuda!(
            self,
            cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function.get(), threads, 0)
        )?;
        Ok(blocks as u32 * self.multiprocessors)
    }

    fn block_limit(&self, function: Handle) -> Result<BlockLimit> {
        let attribute = |which| {
            let mut value = 0;
            cuda!(self, cuFuncGetAttribute(&mut value, which, function.get()))
                .map(|()| value as u32)
        };
        Ok(BlockLimit {
            threads: attribute(sys::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            registers: attribute(sys::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
        })
    }

    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let Shape { blocks, threads, .. } = shape;
        let (function, stream, parameters) =
            (function.get(), stream.get(), parameters.as_mut_ptr());
        cuda!(
            self,
            cuLaunchKernel(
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

impl Drop for Cuda {
    fn drop(&mut self) {
        if let Some(module) = self.module {
            let _ = cuda!(self, cuModuleUnload(module.get()));
        }
    }
}
