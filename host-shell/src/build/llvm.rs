//! rustc's own LLVM, where that is a shared library, so that no other LLVM has to be installed.
//!
//! The signatures are those of the headers in `llvm-c/`.
#![allow(unsafe_code)]

use super::Arch;
use super::toolchain::Toolchain;
use crate::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs;
use std::ptr::null_mut;
use std::sync::Mutex;

type Handle = *mut c_void;

/// `LLVMAttributeFunctionIndex`.
const OF_FUNCTION: u32 = u32::MAX;
/// The default relocations, the default code model, and assembly.
const FIRST: c_int = 0;

/// `call!(library, Name(argument as Type, ...) -> Type)` calls a function of LLVM. It is unsafe.
macro_rules! call {
    ($llvm:expr, $name:ident($($argument:tt as $type:ty),*) $(-> $result:ty)?) => {
        $llvm
            .get::<unsafe extern "C" fn($($type),*) $(-> $result)?>(stringify!($name).as_bytes())
            .map_err(|error| Error::Build(format!("rustc's LLVM lacks a call: {error}")))?(
            $($argument),*
        )
    };
}

/// A module of LLVM IR, in a context of its own.
pub(super) struct Module {
    llvm: &'static Library,
    context: Handle,
    module: Handle,
}

fn library(toolchain: &Toolchain) -> Option<&'static Library> {
    let files = fs::read_dir(toolchain.sysroot.join("lib")).into_iter().flatten().flatten();
    let mut named = files.filter(|file| file.file_name().to_string_lossy().starts_with("libLLVM"));
    // SAFETY: it is the library that rustc itself runs on.
    let library = named.find_map(|file| unsafe { Library::new(file.path()) }.ok())?;
    // LLVM does not survive being unloaded.
    Some(Box::leak(Box::new(library)))
}

fn c_text(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Module {
    /// Parses text or bitcode. It gives none if this Rust has no LLVM library.
    pub fn parse(ir: &[u8], toolchain: &Toolchain) -> Result<Option<Self>> {
        let Some(llvm) = library(toolchain) else { return Ok(None) };
        let (start, len, name, mut message) = (ir.as_ptr(), ir.len(), c"ir".as_ptr(), null_mut());
        // SAFETY: the calls are as declared. The parser takes the buffer, and the context owns the
        // module.
        unsafe {
            let context = call!(llvm, LLVMContextCreate() -> Handle);
            let mut this = Self { llvm, context, module: null_mut() };
            let buffer = call!(llvm, LLVMCreateMemoryBufferWithMemoryRangeCopy(
                start as *const u8, len as usize, name as *const c_char) -> Handle);
            let (module, why) = (&raw mut this.module, &raw mut message);
            let failed = call!(llvm, LLVMParseIRInContext(
                context as Handle, buffer as Handle, module as *mut Handle, why as *mut Handle) -> c_int);
            this.check(failed, message).map(|()| Some(this))
        }
    }

    /// # Safety
    /// `message` is LLVM's, and the caller's to dispose of.
    unsafe fn take_message(&self, message: Handle) -> Result<String> {
        // SAFETY: the caller guarantees that the message is LLVM's, and that nothing else disposes
        // of it.
        unsafe {
            let text = CStr::from_ptr(message.cast()).to_string_lossy().into_owned();
            call!(self.llvm, LLVMDisposeMessage(message as Handle));
            Ok(text)
        }
    }

    /// # Safety
    /// As for [`Self::take_message`], if the call has `failed`.
    unsafe fn check(&self, failed: c_int, message: Handle) -> Result<()> {
        if failed == 0 {
            return Ok(());
        }
        // SAFETY: the call has failed, so the caller guarantees that the message is one to take.
        let why = unsafe { self.take_message(message) }?;
        Err(Error::Build(format!("LLVM refused our IR: {why}")))
    }

    /// # Safety
    /// `buffer` is LLVM's, and the caller's to dispose of.
    unsafe fn take_buffer(&self, buffer: Handle) -> Result<Vec<u8>> {
        // SAFETY: the caller guarantees that the buffer is LLVM's, and that nothing else disposes
        // of it.
        unsafe {
            let start = call!(self.llvm, LLVMGetBufferStart(buffer as Handle) -> *const u8);
            let len = call!(self.llvm, LLVMGetBufferSize(buffer as Handle) -> usize);
            let bytes = std::slice::from_raw_parts(start, len).to_vec();
            call!(self.llvm, LLVMDisposeMemoryBuffer(buffer as Handle));
            Ok(bytes)
        }
    }

    pub fn text(&self) -> Result<String> {
        let Self { llvm, module, .. } = *self;
        // SAFETY: the call is as declared, and gives a new message.
        unsafe {
            self.take_message(call!(llvm, LLVMPrintModuleToString(module as Handle) -> Handle))
        }
    }

    pub fn bitcode(&self) -> Result<Vec<u8>> {
        let Self { llvm, module, .. } = *self;
        // SAFETY: the call is as declared, and gives a new buffer.
        unsafe {
            self.take_buffer(
                call!(llvm, LLVMWriteBitcodeToMemoryBuffer(module as Handle) -> Handle),
            )
        }
    }

    /// Runs `passes`. With no `machine` they know nothing of the target but its data layout.
    pub fn run(&self, passes: &CStr, machine: Option<&Machine>) -> Result<()> {
        let (&Self { llvm, module, .. }, names) = (self, passes.as_ptr());
        let machine = machine.map_or(null_mut(), |machine| machine.handle);
        // SAFETY: the calls are as declared, LLVM takes null for no machine, and each object is
        // disposed of after its last use.
        unsafe {
            let options = call!(llvm, LLVMCreatePassBuilderOptions() -> Handle);
            let error = call!(llvm, LLVMRunPasses(
                module as Handle, names as *const c_char, machine as Handle, options as Handle) -> Handle);
            call!(llvm, LLVMDisposePassBuilderOptions(options as Handle));
            if !error.is_null() {
                call!(llvm, LLVMConsumeError(error as Handle));
                return Err(Error::Build(format!("rustc's LLVM cannot run {passes:?}")));
            }
        }
        Ok(())
    }

    /// Each constant array of bytes whose name starts with `prefix`: the rest of its name, and its bytes.
    pub fn constants(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (&Self { llvm, module, .. }, mut found, mut len) = (self, Vec::new(), 0);
        let size = &raw mut len;
        // SAFETY: the calls are as declared. A name and a string belong to the module, and have as
        // many bytes as the call that gives them has just stored.
        unsafe {
            let mut global = call!(llvm, LLVMGetFirstGlobal(module as Handle) -> Handle);
            while !global.is_null() {
                let name = call!(llvm, LLVMGetValueName2(global as Handle, size as *mut usize) -> *const u8);
                let name = String::from_utf8_lossy(std::slice::from_raw_parts(name, *size));
                let value = call!(llvm, LLVMGetInitializer(global as Handle) -> Handle);
                let array = call!(llvm, LLVMIsAConstantDataArray(value as Handle) -> Handle);
                if let Some(rest) = name.strip_prefix(prefix).filter(|_| !array.is_null()) {
                    let bytes = call!(llvm, LLVMGetAsString(array as Handle, size as *mut usize) -> *const u8);
                    found.push((rest.into(), std::slice::from_raw_parts(bytes, *size).to_vec()));
                }
                global = call!(llvm, LLVMGetNextGlobal(global as Handle) -> Handle);
            }
        }
        Ok(found)
    }

    /// Gives the function `name` an attribute, if the module has that function.
    pub fn set_attribute(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let (&Self { llvm, module, context }, name) = (self, c_text(name));
        let (name, key_len, value_len) = (name.as_ptr(), key.len() as u32, value.len() as u32);
        let (key, value) = (key.as_ptr(), value.as_ptr());
        // SAFETY: the calls are as declared, and LLVM copies the strings.
        unsafe {
            let function = call!(llvm, LLVMGetNamedFunction(module as Handle, name as *const c_char) -> Handle);
            if !function.is_null() {
                let attribute = call!(llvm, LLVMCreateStringAttribute(
                    context as Handle, key as *const u8, key_len as u32, value as *const u8,
                    value_len as u32) -> Handle);
                call!(
                    llvm,
                    LLVMAddAttributeAtIndex(
                        function as Handle,
                        OF_FUNCTION as u32,
                        attribute as Handle
                    )
                );
            }
        }
        Ok(())
    }

    /// Marks each Rust function for inlining that is neither `#[cold]` nor `#[inline(never)]`, and
    /// returns whether there is any. If it `keeps_calls`, it marks the others against inlining.
    pub fn inline_all(&self, keeps_calls: bool) -> Result<bool> {
        let (&Self { llvm, module, context }, mut any, mut len) = (self, false, 0);
        let size = &raw mut len;
        // SAFETY: the calls are as declared. A name belongs to the module, and has as many bytes as
        // the call that gives it has just stored.
        unsafe {
            let kind = |name: &str| {
                let (start, len) = (name.as_ptr(), name.len());
                Result::<u32>::Ok(
                    call!(llvm, LLVMGetEnumAttributeKindForName(start as *const u8, len as usize) -> u32),
                )
            };
            let (always, cold, never) = (kind("alwaysinline")?, kind("cold")?, kind("noinline")?);
            let attribute = |kind: u32| {
                Result::<Handle>::Ok(
                    call!(llvm, LLVMCreateEnumAttribute(context as Handle, kind as u32, 0 as u64) -> Handle),
                )
            };
            let mut function = call!(llvm, LLVMGetFirstFunction(module as Handle) -> Handle);
            while !function.is_null() {
                let name = call!(llvm, LLVMGetValueName2(function as Handle, size as *mut usize) -> *const u8);
                let is_rusts =
                    matches!(std::slice::from_raw_parts(name, *size), [b'_', b'Z' | b'R', ..]);
                let mut is_wanted = is_rusts;
                for kind in [cold, never] {
                    is_wanted &= call!(llvm, LLVMGetEnumAttributeAtIndex(
                        function as Handle, OF_FUNCTION as u32, kind as u32) -> Handle)
                    .is_null();
                }
                if is_wanted || is_rusts && keeps_calls {
                    let mark = attribute(if is_wanted { always } else { never })?;
                    call!(
                        llvm,
                        LLVMAddAttributeAtIndex(
                            function as Handle,
                            OF_FUNCTION as u32,
                            mark as Handle
                        )
                    );
                }
                any |= is_wanted;
                function = call!(llvm, LLVMGetNextFunction(function as Handle) -> Handle);
            }
        }
        Ok(any)
    }

    /// What optimises and compiles the module for `arch`.
    pub fn machine(&self, arch: &Arch) -> Result<Machine> {
        const MOST_OPTIMISED: c_int = 3;
        static REGISTRY: Mutex<()> = Mutex::new(());
        let features = arch.flags_after("-Ctarget-feature=").collect::<Vec<_>>().join(",");
        let (llvm, names) = (self.llvm, [arch.triple(), &arch.to_string(), &features].map(c_text));
        let [triple, gpu, features] = names.each_ref().map(|name| name.as_ptr());
        let (mut target, mut message) = (null_mut(), null_mut());
        let (found, why) = (&raw mut target, &raw mut message);
        let _alone = crate::os::lock(&REGISTRY);
        // SAFETY: the calls are as declared, and no other thread is using the registry of targets.
        unsafe {
            if arch.is_amd() {
                call!(llvm, LLVMInitializeAMDGPUTargetInfo());
                call!(llvm, LLVMInitializeAMDGPUTarget());
                call!(llvm, LLVMInitializeAMDGPUTargetMC());
            } else {
                call!(llvm, LLVMInitializeNVPTXTargetInfo());
                call!(llvm, LLVMInitializeNVPTXTarget());
                call!(llvm, LLVMInitializeNVPTXTargetMC());
                call!(llvm, LLVMInitializeNVPTXAsmPrinter());
            }
            let failed = call!(llvm, LLVMGetTargetFromTriple(
                triple as *const c_char, found as *mut Handle, why as *mut Handle) -> c_int);
            self.check(failed, *why)?;
            let handle = call!(llvm, LLVMCreateTargetMachine(
                target as Handle, triple as *const c_char, gpu as *const c_char, features as *const c_char,
                MOST_OPTIMISED as c_int, FIRST as c_int, FIRST as c_int) -> Handle);
            Ok(Machine { llvm, handle })
        }
    }

    /// Compiles the module for an NVIDIA GPU. LLVM ends the process at code that it cannot compile,
    /// so rustc must have compiled the same before.
    pub fn ptx(&self, machine: &Machine) -> Result<Vec<u8>> {
        let (&Self { llvm, module, .. }, machine) = (self, machine.handle);
        let (mut buffer, mut message) = (null_mut(), null_mut());
        let (written, why) = (&raw mut buffer, &raw mut message);
        // SAFETY: the calls are as declared, and the buffer and the message are the caller's.
        unsafe {
            // Only the comments of a verbose listing say where a line was inlined.
            call!(llvm, LLVMSetTargetMachineAsmVerbosity(machine as Handle, 1 as c_int));
            let failed = call!(llvm, LLVMTargetMachineEmitToMemoryBuffer(
                machine as Handle, module as Handle, FIRST as c_int, why as *mut Handle,
                written as *mut Handle) -> c_int);
            self.check(failed, *why).and_then(|()| self.take_buffer(*written))
        }
    }
}

/// LLVM's description of a GPU.
pub(super) struct Machine {
    llvm: &'static Library,
    handle: Handle,
}

impl Drop for Machine {
    fn drop(&mut self) {
        let Self { llvm, handle } = *self;
        let dispose = || {
            // SAFETY: the call is as declared, and the machine is not used again.
            unsafe { call!(llvm, LLVMDisposeTargetMachine(handle as Handle)) };
            Result::<()>::Ok(())
        };
        let _ = dispose();
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let Self { llvm, context, .. } = *self;
        let dispose = || {
            // SAFETY: the call is as declared, and nothing of the context is used again.
            unsafe { call!(llvm, LLVMContextDispose(context as Handle)) };
            Result::<()>::Ok(())
        };
        let _ = dispose();
    }
}
