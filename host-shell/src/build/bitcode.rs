//! Turning LLVM IR from text into bitcode and back, with rustc's own LLVM or else LLVM's tools.

use super::llvm::Module;
use super::toolchain::Toolchain;
use crate::{Error, Result};
use std::fs;
use std::process::Command;

/// The forms of LLVM IR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Text,
    Bitcode,
}

/// `input`, which is of the other form, in `form`.
pub(super) fn convert(input: &[u8], form: Form, toolchain: &Toolchain) -> Result<Vec<u8>> {
    match (Module::parse(input, toolchain)?, form) {
        (Some(module), Form::Text) => module.text().map(String::into_bytes),
        (Some(module), Form::Bitcode) => module.bitcode(),
        (None, _) => with_tool(input, form, toolchain.llvm_major()),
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
