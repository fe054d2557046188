//! A single-source program: the code that its compiler has embedded, its variables, and its launches.

use crate::abi::*;
use crate::copy::copy_and_wait;
use crate::device::current;
use crate::module::load;
use crate::status::{Hip, Runtime};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};
use wavebell_sim::runtime::ffi::{Interface, Out};
use wavebell_sim::runtime::{Cause, Handle, Result, fail, require};

/// What a program has registered, by its addresses on the host.
struct Registered {
    /// The bundle and the name of each kernel and variable.
    symbols: BTreeMap<usize, (usize, String)>,
    /// The module of each bundle on each device that has used it.
    modules: BTreeMap<(usize, c_int), Handle>,
    has_code: bool,
}

fn registered() -> MutexGuard<'static, Registered> {
    static REGISTERED: Mutex<Registered> = Mutex::new(Registered {
        symbols: BTreeMap::new(),
        modules: BTreeMap::new(),
        has_code: false,
    });
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether this process is such a program.
pub(crate) fn is_single_source() -> bool {
    registered().has_code
}

/// The code object for gfx942 in one of clang's offload bundles.
///
/// # Safety
/// `bundle` points to a whole one.
unsafe fn code_object(bundle: *const u8) -> Result<*const c_void> {
    const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
    // SAFETY: after its magic a bundle has a count, and for each entry an offset, a size and a counted name.
    unsafe {
        let bytes = |at: usize, len: usize| std::slice::from_raw_parts(bundle.add(at), len);
        let number = |at: usize| bundle.add(at).cast::<usize>().read_unaligned();
        if bytes(0, MAGIC.len()) != MAGIC {
            return fail(
                Cause::InvalidImage,
                "the program's code is compressed, or no offload bundle",
            );
        }
        let mut at = MAGIC.len() + 8;
        for _ in 0..number(MAGIC.len()) {
            let name = bytes(at + 24, number(at + 16));
            if String::from_utf8_lossy(name).contains("-gfx942") {
                return Ok(bundle.add(number(at)).cast());
            }
            at += 24 + name.len();
        }
    }
    fail(Cause::WrongArchitecture, "the program has no code for gfx942")
}

/// The name of the kernel or variable that `host` stands for, and its module on the current device.
fn find(runtime: &Runtime, host: *const c_void) -> Result<(Handle, String)> {
    let mut all = registered();
    let Some((bundle, name)) = all.symbols.get(&host.addr()).cloned() else {
        return fail(Cause::NotFound, format!("{host:p} is no kernel or variable of the program"));
    };
    let key = (bundle, current().number());
    let module = match all.modules.get(&key) {
        Some(&module) => module,
        // SAFETY: the compiler has registered this bundle, which stays for as long as its symbols.
        None => unsafe { load(runtime, code_object(std::ptr::with_exposed_provenance(bundle))?) }?,
    };
    all.modules.insert(key, module);
    Ok((module, name))
}

fn kernel(runtime: &Runtime, host: *const c_void) -> Result<Handle> {
    let (module, name) = find(runtime, host)?;
    runtime.find_kernel(module, &name)
}

/// The address of `bytes` bytes from `offset` on in a variable.
fn variable(
    runtime: &Runtime,
    host: *const c_void,
    offset: usize,
    bytes: usize,
) -> Result<*mut c_void> {
    let (module, name) = find(runtime, host)?;
    let module = runtime.module(module)?;
    let Some(range) = module.code().variable(&name) else {
        return fail(Cause::NotFound, format!("the program's code has no variable {name}"));
    };
    let fits = offset.saturating_add(bytes) as u64 <= range.end - range.start;
    require(fits, "the bytes leave their variable")?;
    Ok(std::ptr::without_provenance_mut((module.base() + range.start) as usize + offset))
}

/// Takes a wrapper of two 32-bit words and a pointer to a bundle, and returns that as its handle.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn __hipRegisterFatBinary(wrapper: *const *const c_void) -> *const c_void {
    registered().has_code = true;
    // SAFETY: the compiler passes its wrapper.
    unsafe { wrapper.add(1).read() }
}

/// Forgets the kernels and variables of a bundle.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn __hipUnregisterFatBinary(bundle: *const c_void) {
    let mut all = registered();
    all.symbols.retain(|_, (of, _)| *of != bundle.addr());
    all.modules.retain(|&(of, _), _| of != bundle.addr());
}

/// Names the kernel that `host` stands for. The later arguments say nothing more.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn __hipRegisterFunction(
    bundle: *const c_void,
    host: *const c_void,
    name: *const c_char,
) {
    // SAFETY: the compiler passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    registered().symbols.insert(host.addr(), (bundle.expose_provenance(), name));
}

/// The same for a variable.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn __hipRegisterVar(
    bundle: *const c_void,
    host: *const c_void,
    name: *const c_char,
) {
    // SAFETY: the compiler passes a C string.
    unsafe { __hipRegisterFunction(bundle, host, name) }
}

thread_local! {
    /// What stands between `<<<` and `>>>`, for the launches whose arguments are being evaluated.
    static CONFIGURATIONS: RefCell<Vec<(dim3, dim3, usize, hipStream_t)>> = const { RefCell::new(Vec::new()) };
}

/// Begins a launch with `<<<>>>`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn __hipPushCallConfiguration(
    grid: dim3,
    block: dim3,
    shared_bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    CONFIGURATIONS.with_borrow_mut(|all| all.push((grid, block, shared_bytes, stream)));
    hipSuccess
}

/// Gives back what the last such call took.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn __hipPopCallConfiguration(
    grid: &mut dim3,
    block: &mut dim3,
    shared_bytes: &mut usize,
    stream: &mut hipStream_t,
) -> hipError_t {
    let Some(last) = CONFIGURATIONS.with_borrow_mut(Vec::pop) else { return hipErrorIllegalState };
    (*grid, *block, *shared_bytes, *stream) = last;
    hipSuccess
}

/// Copies the arguments and queues the kernel that `host` stands for.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipLaunchKernel(
    host: *const c_void,
    grid: dim3,
    block: dim3,
    parameters: *mut *mut c_void,
    shared_bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    let (on, shape) = ((current(), stream.into()), [grid, block].map(|it| [it.x, it.y, it.z]));
    let shared_bytes = shared_bytes.try_into().unwrap_or(u32::MAX);
    // SAFETY: HIP's caller passes a pointer to each argument.
    Hip::call("hipLaunchKernel", |runtime| unsafe {
        runtime.launch(
            on,
            kernel(runtime, host)?,
            shape,
            shared_bytes,
            [parameters, std::ptr::null_mut()],
        )
    })
}

/// [`hipLaunchKernel`], which refuses more blocks than can be resident.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipLaunchCooperativeKernel(
    host: *const c_void,
    grid: dim3,
    block: dim3,
    parameters: *mut *mut c_void,
    shared_bytes: c_uint,
    stream: hipStream_t,
) -> hipError_t {
    let count = |it: dim3| it.x.saturating_mul(it.y).saturating_mul(it.z);
    let status = Hip::call("hipLaunchCooperativeKernel", |runtime| {
        let each = runtime.occupancy(
            kernel(runtime, host)?,
            count(block) as c_int,
            shared_bytes as usize,
        )?;
        let (blocks, most) = (count(grid), each as usize * runtime.config(current()).units());
        require(
            blocks as usize <= most,
            &format!("{blocks} blocks cannot all be resident, where {most} fit"),
        )
    });
    if status != hipSuccess {
        return status;
    }
    // SAFETY: it has the same contract.
    unsafe { hipLaunchKernel(host, grid, block, parameters, shared_bytes as usize, stream) }
}

/// How many blocks of this size one CU holds at once.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    host: *const c_void,
    threads: c_int,
    shared_bytes: usize,
) -> hipError_t {
    Hip::answer("hipOccupancyMaxActiveBlocksPerMultiprocessor", blocks, |runtime| {
        runtime.occupancy(kernel(runtime, host)?, threads, shared_bytes)
    })
}

/// The current device's address of the variable that `host` stands for.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipGetSymbolAddress(
    address: Out<*mut c_void>,
    host: *const c_void,
) -> hipError_t {
    Hip::answer("hipGetSymbolAddress", address, |runtime| variable(runtime, host, 0, 0))
}

/// Copies into a variable, and waits for that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemcpyToSymbol(
    host: *const c_void,
    from: *const c_void,
    bytes: usize,
    offset: usize,
    _kind: hipMemcpyKind,
) -> hipError_t {
    // SAFETY: HIP's caller passes this many bytes.
    Hip::call("hipMemcpyToSymbol", |runtime| unsafe {
        copy_and_wait(runtime, variable(runtime, host, offset, bytes)?, from, bytes)
    })
}

/// Copies out of a variable, and waits for that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemcpyFromSymbol(
    to: *mut c_void,
    host: *const c_void,
    bytes: usize,
    offset: usize,
    _kind: hipMemcpyKind,
) -> hipError_t {
    // SAFETY: HIP's caller passes this many bytes.
    Hip::call("hipMemcpyFromSymbol", |runtime| unsafe {
        copy_and_wait(runtime, to, variable(runtime, host, offset, bytes)?, bytes)
    })
}
