//! Modules, their functions, and launches.

use crate::abi::*;
use crate::device::current;
use crate::status::{Hip, Runtime};
use std::ffi::{c_char, c_int, c_uint, c_void};
use wavebell_gfx942::{CodeObject, LoadError};
use wavebell_sim::runtime::ffi::{Interface, Out, read_text};
use wavebell_sim::runtime::{Cause, Handle, Result, fail, require};

/// The bytes of an ELF file, whose length HIP's caller does not pass.
///
/// # Safety
/// `image` is null or points to four readable bytes, and to a whole file if they are ELF's magic.
unsafe fn elf_file<'a>(image: *const c_void) -> Result<&'a [u8]> {
    const E_SHOFF: usize = 0x28;
    const E_SHENTSIZE: usize = 0x3a;
    const E_SHNUM: usize = 0x3c;
    require(!image.is_null(), "the image is null")?;
    // SAFETY: the caller guarantees four bytes.
    if unsafe { image.cast::<[u8; 4]>().read() } != *b"\x7fELF" {
        return fail(Cause::InvalidImage, "the image is no ELF file");
    }
    // SAFETY: an ELF file starts with its header, and the linker puts the section headers last.
    unsafe {
        let count = |at| usize::from(image.byte_add(at).cast::<u16>().read_unaligned());
        let sections = image.byte_add(E_SHOFF).cast::<u64>().read_unaligned() as usize;
        Ok(std::slice::from_raw_parts(image.cast(), sections + count(E_SHNUM) * count(E_SHENTSIZE)))
    }
}

/// Loads a gfx942 code object onto the calling thread's device.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipModuleLoadData(
    module: Out<hipModule_t>,
    image: *const c_void,
) -> hipError_t {
    Hip::answer("hipModuleLoadData", module, |runtime| {
        // SAFETY: HIP's caller passes a whole code object.
        Ok(unsafe { load(runtime, image) }?.pointer())
    })
}

/// # Safety
/// As for [`elf_file`].
pub(crate) unsafe fn load(runtime: &Runtime, image: *const c_void) -> Result<Handle> {
    // SAFETY: it has the same contract.
    let code = CodeObject::parse(unsafe { elf_file(image) }?).or_else(|error| match error {
        LoadError::Target { .. } => fail(Cause::WrongArchitecture, error),
        _ => fail(Cause::InvalidImage, error),
    })?;
    runtime.load_module(current(), &code)
}

/// Waits for the device's work, and unloads the module. Its functions go with it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipModuleUnload(module: hipModule_t) -> hipError_t {
    Hip::call("hipModuleUnload", |runtime| runtime.unload_module(module.into()))
}

/// Finds a kernel by name.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipModuleGetFunction(
    function: Out<hipFunction_t>,
    module: hipModule_t,
    name: *const c_char,
) -> hipError_t {
    Hip::answer("hipModuleGetFunction", function, |runtime| {
        // SAFETY: HIP's caller passes a C string.
        Ok(runtime.find_kernel(module.into(), unsafe { read_text(name) }?)?.pointer())
    })
}

/// One of the attributes in [`crate::abi`].
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipFuncGetAttribute(
    value: Out<c_int>,
    attribute: hipFunction_attribute,
    function: hipFunction_t,
) -> hipError_t {
    Hip::answer("hipFuncGetAttribute", value, |runtime| {
        let (_, module, name) = runtime.kernel(function.into())?;
        let kernel = module.code().kernel(&name).expect("a function is of its module");
        match attribute {
            HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => Ok(kernel.max_threads as c_int),
            HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => Ok(kernel.lds_bytes as c_int),
            HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => Ok(kernel.scratch_bytes as c_int),
            HIP_FUNC_ATTRIBUTE_NUM_REGS => Ok(kernel.vgprs as c_int),
            _ => fail(Cause::NotSupported, format!("attribute {attribute} is not modelled")),
        }
    })
}

/// How many blocks of this size one CU holds at once.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    function: hipFunction_t,
    threads: c_int,
    shared_bytes: usize,
) -> hipError_t {
    Hip::answer("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor", blocks, |runtime| {
        runtime.occupancy(function.into(), threads, shared_bytes)
    })
}

/// Copies the arguments and queues the kernel. `parameters` has a pointer for each explicit argument.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipModuleLaunchKernel(
    function: hipFunction_t,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: hipStream_t,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> hipError_t {
    let (on, shape) =
        ((current(), stream.into()), [[grid_x, grid_y, grid_z], [block_x, block_y, block_z]]);
    // SAFETY: HIP's caller passes a pointer to each argument.
    Hip::call("hipModuleLaunchKernel", |runtime| unsafe {
        runtime.launch(on, function.into(), shape, shared_bytes, [parameters, extra])
    })
}
