//! Turning LLVM IR from text into bitcode and back, with rustc's own LLVM where that is a shared
//! library, so that no other LLVM has to be installed.
#![allow(unsafe_code)]

use super::toolchain::Toolchain;
use crate::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;

type Handle = *mut c_void;

/// The forms of LLVM IR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Text,
    Bitcode,
}

/// `input`, which is of the other form, in `form`.
pub(super) fn convert(input: &[u8], form: Form, toolchain: &Toolchain) -> Result<Vec<u8>> {
    let files = fs::read_dir(toolchain.sysroot.join("lib")).into_iter().flatten().flatten();
    let libraries = files.filter(|file| file.file_name().to_string_lossy().starts_with("libLLVM"));
    for library in libraries {
        if let Ok(outcome) = with_library(&library.path(), input, form) {
            return outcome.map_err(|why| Error::Build(format!("LLVM refused our IR: {why}")));
        }
    }
    with_tool(input, form, toolchain.llvm_major())
}

/// The signatures are those of `llvm-c/Core.h`, `IRReader.h` and `BitWriter.h`.
fn with_library(
    path: &Path,
    input: &[u8],
    form: Form,
) -> Result<std::result::Result<Vec<u8>, String>, libloading::Error> {
    // SAFETY: the library is the one that rustc itself runs on, each function is called as its
    // header declares it, and each object is disposed of once, after its last use.
    unsafe {
        // LLVM does not survive being unloaded.
        let llvm = Box::leak(Box::new(Library::new(path)?));
        let create = llvm.get::<unsafe extern "C" fn() -> Handle>(b"LLVMContextCreate")?;
        let copy = llvm.get::<unsafe extern "C" fn(*const u8, usize, *const c_char) -> Handle>(
            b"LLVMCreateMemoryBufferWithMemoryRangeCopy",
        )?;
        let parse = llvm.get::<unsafe extern "C" fn(
            Handle,
            Handle,
            *mut Handle,
            *mut *mut c_char,
        ) -> c_int>(b"LLVMParseIRInContext")?;
        let get = |name: &[u8]| llvm.get::<unsafe extern "C" fn(Handle) -> Handle>(name);
        let (write, start) = (get(b"LLVMWriteBitcodeToMemoryBuffer")?, get(b"LLVMGetBufferStart")?);
        let print = get(b"LLVMPrintModuleToString")?;
        let size = llvm.get::<unsafe extern "C" fn(Handle) -> usize>(b"LLVMGetBufferSize")?;
        let disposer = |name: &[u8]| llvm.get::<unsafe extern "C" fn(Handle)>(name);
        let free_buffer = disposer(b"LLVMDisposeMemoryBuffer")?;
        let free_message = disposer(b"LLVMDisposeMessage")?;
        let free_context = disposer(b"LLVMContextDispose")?;

        let context = create();
        let (mut module, mut message) = (null_mut(), null_mut());
        // The parser takes the buffer, and the context owns the module.
        let source = copy(input.as_ptr(), input.len(), c"wavebell".as_ptr());
        let take_message = |message: Handle| {
            let text = CStr::from_ptr(message.cast()).to_string_lossy().into_owned();
            free_message(message);
            text
        };
        let outcome = if parse(context, source, &mut module, &mut message) != 0 {
            Err(take_message(message.cast()))
        } else if form == Form::Text {
            Ok(take_message(print(module)).into_bytes())
        } else {
            let buffer = write(module);
            let bytes = std::slice::from_raw_parts(start(buffer).cast(), size(buffer)).to_vec();
            free_buffer(buffer);
            Ok(bytes)
        };
        free_context(context);
        Ok(outcome)
    }
}

fn with_tool(input: &[u8], form: Form, major: &str) -> Result<Vec<u8>> {
    let name = if form == Form::Text { "llvm-dis" } else { "llvm-as" };
    let source = tempfile::NamedTempFile::new().map_err(Error::os("create a temporary file"))?;
    fs::write(&source, input).map_err(Error::file("write", source.path()))?;
    for tool in [format!("{name}-{major}"), name.into()] {
        match Command::new(tool).arg(source.path()).args(["-o", "-"]).output() {
            Ok(output) if output.status.success() => return Ok(output.stdout),
            _ => {}
        }
    }
    Err(Error::Build(format!(
        "this Rust has no LLVM library of its own: install LLVM {major}'s {name} \
         (the package llvm-{major} on Debian and Ubuntu)"
    )))
}
