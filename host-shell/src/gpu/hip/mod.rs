//! AMD GPUs, through HIP's runtime.
#![allow(unsafe_code)]

mod rdma;
mod sys;

use super::driver::{Handle, Runtime};
use super::{Code, GpuKind, Shape, Traits};
use crate::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, CString, c_int};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;
use sys::{Api, Pointer};

/// Makes a HIP call and turns its status into a result. Every pointer that these calls get is to
/// a live value of the header's type, or came from the runtime itself.
macro_rules! hip {
    ($api:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: as said above.
        let status = unsafe { ($api.$name)($($argument),*) };
        check($api, stringify!($name), status)
    }};
}

// It comes after the macro, which it uses.
mod ipc;

fn check(api: &Api, call: &str, status: sys::Status) -> Result<()> {
    if status == sys::HIP_SUCCESS {
        return Ok(());
    }
    // SAFETY: the runtime has a static text for any status.
    let text = unsafe { CStr::from_ptr((api.hipGetErrorString)(status)) };
    Err(Error::Gpu(format!("{call} failed: {} ({status})", text.to_string_lossy())))
}

fn load() -> Result<Api, String> {
    let rocm = std::env::var_os("ROCM_PATH").map_or("/opt/rocm".into(), PathBuf::from).join("lib");
    let names = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"];
    let mut paths = names.map(PathBuf::from).into_iter().chain(names.map(|name| rocm.join(name)));
    // SAFETY: HIP's runtime is made to be loaded like this.
    let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
    let library =
        library.ok_or("HIP's runtime (libamdhip64.so) was not found: install ROCm 6 or later")?;
    // SAFETY: it has the runtime's name.
    let api =
        unsafe { Api::new(library) }.map_err(|error| format!("HIP is older than 6: {error}"))?;
    hip!(&api, hipInit(0)).map_err(|error| error.to_string())?;
    Ok(api)
}

fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api, String>> = OnceLock::new();
    API.get_or_init(load).as_ref().map_err(|why| Error::Gpu(why.clone()))
}

pub(super) fn count() -> Result<u32> {
    let (api, mut count) = (api()?, 0);
    hip!(api, hipGetDeviceCount(&mut count))?;
    Ok(count as u32)
}

pub(super) struct Hip {
    api: &'static Api,
    ordinal: c_int,
    traits: Traits,
    compute_units: u32,
    module: Option<Handle>,
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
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
    pub fn open(ordinal: u32, code: &Code) -> Result<Self> {
        let (api, ordinal) = (api()?, ordinal as c_int);
        hip!(api, hipSetDevice(ordinal))?;
        let attribute = |which| {
            let mut value = 0;
            hip!(api, hipDeviceGetAttribute(&mut value, which, ordinal)).map(|()| value as u32)
        };
        let mut name = [0u8; 256];
        hip!(api, hipDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal))?;
        let traits = Traits {
            kind: GpuKind::Amd,
            name: text(&name),
            wave_width: attribute(sys::HIP_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            clock_rate: 1000 * u64::from(attribute(sys::HIP_DEVICE_ATTRIBUTE_WALL_CLOCK_RATE)?),
            max_threads: attribute(sys::HIP_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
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
        hip!(api, hipGetDevicePropertiesR0600(&mut properties, ordinal))?;
        // The name has features after it, as in `gfx942:sramecc+:xnack-`.
        let arch = text(&properties.gcn_arch_name).split(':').next().unwrap_or_default().parse()?;
        let mut hip = Self { api, ordinal, traits, compute_units, module: None };
        let Some(image) = code.load(&arch)? else { return Ok(hip) };
        if !is_whole_elf(&image) {
            return Err(Error::setting(
                "code",
                format!("{} is no whole code object", arch.file_name()),
            ));
        }
        let mut module = null_mut();
        hip!(api, hipModuleLoadData(&mut module, image.as_ptr().cast()))?;
        hip.module = Some(Handle::new(module));
        Ok(hip)
    }

    /// The runtime, with this GPU made the calling thread's.
    fn api(&self) -> Result<&'static Api> {
        hip!(self.api, hipSetDevice(self.ordinal)).map(|()| self.api)
    }
}

impl Runtime for Hip {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn alloc(&self, len: usize) -> Result<u64> {
        let (api, mut address) = (self.api()?, null_mut());
        hip!(api, hipMalloc(&mut address, len)).map(|()| address as u64)
    }

    fn free(&self, address: u64) -> Result<()> {
        let api = self.api()?;
        hip!(api, hipFree(address as Pointer))
    }

    fn map(&self, host: *mut u8, len: usize) -> Result<u64> {
        let (api, mut address) = (self.api()?, null_mut());
        hip!(api, hipHostRegister(host.cast(), len, sys::HIP_HOST_REGISTER_MAPPED))?;
        let found = hip!(api, hipHostGetDevicePointer(&mut address, host.cast(), 0));
        found.map(|()| address as u64).inspect_err(|_| drop(self.unmap(host)))
    }

    fn unmap(&self, host: *mut u8) -> Result<()> {
        let api = self.api()?;
        hip!(api, hipHostUnregister(host.cast()))
    }

    fn create_stream(&self) -> Result<Handle> {
        let (api, mut stream) = (self.api()?, null_mut());
        hip!(api, hipStreamCreateWithFlags(&mut stream, sys::HIP_STREAM_NON_BLOCKING))?;
        Ok(Handle::new(stream))
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        let api = self.api()?;
        hip!(api, hipStreamDestroy(stream.get()))
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the stream came from the runtime.
        match unsafe { (self.api()?.hipStreamQuery)(stream.get()) } {
            sys::HIP_ERROR_NOT_READY => Ok(false),
            status => check(self.api, "the kernel", status).map(|()| true),
        }
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        let api = self.api()?;
        hip!(api, hipStreamSynchronize(stream.get()))
    }

    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Result<()> {
        let (api, from) = (self.api()?, bytes.as_ptr().cast_mut().cast());
        hip!(api, hipMemcpyHtoDAsync(address as Pointer, from, bytes.len(), stream.get()))?;
        self.synchronize(stream)
    }

    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (api, to) = (self.api()?, bytes.as_mut_ptr().cast());
        hip!(api, hipMemcpyDtoHAsync(to, address as Pointer, bytes.len(), stream.get()))?;
        self.synchronize(stream)
    }

    fn function(&self, symbol: &str) -> Result<Option<Handle>> {
        let (Some(module), Ok(symbol)) = (self.module, CString::new(symbol)) else {
            return Ok(None);
        };
        let mut function = null_mut();
        // SAFETY: the module came from the runtime, and the other pointers are to live values.
        match unsafe {
            (self.api()?.hipModuleGetFunction)(&mut function, module.get(), symbol.as_ptr())
        } {
            sys::HIP_ERROR_NOT_FOUND => Ok(None),
            status => check(self.api, "hipModuleGetFunction", status)
                .map(|()| Some(Handle::new(function))),
        }
    }

    fn resident_blocks(&self, function: Handle, threads: u32) -> Result<u32> {
        let (api, mut blocks, threads) = (self.api()?, 0, threads as c_int);
        hip!(
            api,
            hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function.get(),
                threads,
                0
            )
        )?;
        Ok(blocks as u32 * self.compute_units)
    }

    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        parameters: &mut [Pointer],
    ) -> Result<()> {
        let (api, Shape { blocks, threads, .. }) = (self.api()?, shape);
        let (function, stream, parameters) =
            (function.get(), stream.get(), parameters.as_mut_ptr());
        hip!(
            api,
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
            let _ = self.api().and_then(|api| hip!(api, hipModuleUnload(module.get())));
        }
    }
}
