//! NVIDIA GPUs, through the CUDA driver.
#![allow(unsafe_code)]

use super::driver::{Handle, Runtime};
use super::rdma::Rdma;
use super::{Code, GpuKind, Shape, Traits};
use crate::build::Arch;
use crate::{Error, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

/// Makes a driver call with `$cuda`'s context current, and turns its status into a result. Every
/// pointer that these calls get is to a live value of the right type, or came from the driver.
macro_rules! cuda {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {
        $cuda.bind().and_then(|()| {
            // SAFETY: as said above.
            unsafe { sys::$name($($argument),*) }.result().map_err(failed(stringify!($name)))
        })
    };
}

// It comes after the macro, which it uses.
mod ipc;

/// The newest architecture to build for. The driver compiles PTX for any later one.
const NEWEST: i32 = 90;
/// Scoped atomics and fences came with this one.
const OLDEST: i32 = 70;

fn failed(call: &'static str) -> impl FnOnce(DriverError) -> Error {
    move |error| {
        let text = error.error_string().unwrap_or_default().to_string_lossy();
        Error::Gpu(format!("{call} failed: {text} ({:?})", error.0))
    }
}

pub(super) fn count() -> Result<u32> {
    // SAFETY: the driver is made to be loaded like this. Without it, any other call would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Gpu("NVIDIA's driver (libcuda.so) was not found".into()));
    }
    CudaContext::device_count().map(|count| count as u32).map_err(failed("cuInit"))
}

pub(super) struct Cuda {
    context: Arc<CudaContext>,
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
    pub fn open(ordinal: u32, code: &Code) -> Result<Self> {
        let context =
            CudaContext::new(ordinal as usize).map_err(failed("cuDevicePrimaryCtxRetain"))?;
        let attribute = |which| context.attribute(which).map_err(failed("cuDeviceGetAttribute"));
        let traits = Traits {
            kind: GpuKind::Nvidia,
            name: context.name().map_err(failed("cuDeviceGetName"))?,
            wave_width: 32,
            clock_rate: 1_000_000_000,
            max_threads: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
        };
        let multiprocessors =
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32;
        let capability = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if capability < OLDEST {
            return Err(Error::Gpu(format!("{} is older than sm_{OLDEST}", traits.name)));
        }
        let arch: Arch = format!("sm_{}", capability.min(NEWEST)).parse()?;
        let not_ptx = || Error::setting("code", format!("{} is not PTX", arch.file_name()));
        let mut cuda =
            Self { context, traits, multiprocessors, module: None, functions: HashMap::new() };
        let Some(ptx) = code.load(&arch)? else { return Ok(cuda) };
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

    fn attribute(&self, which: Attribute) -> Result<i32> {
        self.context.attribute(which).map_err(failed("cuDeviceGetAttribute"))
    }

    fn map_as(&self, host: *mut u8, len: usize, flags: u32) -> Result<u64> {
        let flags = flags | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        cuda!(self, cuMemHostRegister_v2(host.cast(), len, flags))?;
        let mut address = 0;
        let found = cuda!(self, cuMemHostGetDevicePointer_v2(&mut address, host.cast(), 0));
        found.map(|()| address).inspect_err(|_| drop(self.unmap(host)))
    }

    fn bind(&self) -> Result<()> {
        self.context.bind_to_thread().map_err(failed("cuCtxSetCurrent"))
    }
}

impl Rdma for Cuda {
    fn pci_address(&self) -> Result<String> {
        let number = |which| self.attribute(which);
        let domain = number(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?;
        let bus = number(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?;
        let device = number(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?;
        Ok(format!("{domain:04x}:{bus:02x}:{device:02x}.0"))
    }

    fn alloc_coherent(&self, len: usize) -> Result<u64> {
        let ordering = sys::CUGPUDirectRDMAWritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
        if self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)?
            < ordering as i32
        {
            let name = &self.traits.name;
            return Err(Error::Gpu(format!("{name} sees a NIC's writes only after a flush")));
        }
        // Copies to such memory are complete when they return, so none overtakes a NIC.
        let (address, on) = (self.alloc(len)?, 1u32);
        let synchronous = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        let set = cuda!(self, cuPointerSetAttribute((&raw const on).cast(), synchronous, address));
        set.map(|()| address).inspect_err(|_| drop(self.free(address)))
    }

    fn export(&self, address: u64, len: usize) -> Result<(OwnedFd, u64)> {
        if self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)? == 0 {
            return Err(Error::Gpu("NVIDIA's driver makes no dma-buf for this GPU".into()));
        }
        let (mut file, kind) = (-1, sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        cuda!(self, cuMemGetHandleForAddressRange((&raw mut file).cast(), address, len, kind, 0))?;
        // SAFETY: the descriptor is new, and the caller's to close.
        Ok((unsafe { OwnedFd::from_raw_fd(file) }, 0))
    }

    fn map_registers(&self, page: *mut u8, len: usize) -> Result<u64> {
        self.map_as(page, len, sys::CU_MEMHOSTREGISTER_IOMEMORY)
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
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        cuda!(self, cuStreamCreate(&mut stream, flags)).map(|()| Handle::new(stream))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        cuda!(self, cuStreamDestroy_v2(stream.get()))
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        self.bind()?;
        // SAFETY: the stream came from the driver.
        match unsafe { sys::cuStreamQuery(stream.get()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.result().map(|()| true).map_err(failed("the kernel")),
        }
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
