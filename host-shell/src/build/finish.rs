//! From a build's linked IR to the GPU's code, with calls inlined and jumps threaded on the way.
//!
//! A call that passes a struct needs scratch memory on a GPU, and LLVM's limits on inlining leave such
//! calls in a kernel that is written naturally. So whatever is left is inlined here.
//!
//! After a `?`, the way on and the way out first join, and then part again on the `Result`'s tag. At
//! that join LLVM takes the payload that an error lacks to be that of the loop's last round, so every
//! such payload stays in registers throughout the loop. Jump threading removes the join. LLVM skips
//! it for GPUs, so here it runs with no target.
//!
//! It never copies a ballot, a shuffle or a wave's barrier, which are `convergent`.

use super::llvm::Module;
use super::project::Project;
use super::toolchain::Toolchain;
use super::{Arch, bounds, ptx};
use crate::{Error, Result};
use std::fs;
use std::process::Command;

/// None if this Rust has no LLVM library. Its code is then as right, and takes more registers.
fn threaded(
    bitcode: &[u8],
    arch: &Arch,
    toolchain: &Toolchain,
    keeps_calls: bool,
) -> Result<Option<Module>> {
    let Some(module) = Module::parse(bitcode, toolchain)? else { return Ok(None) };
    bounds::apply(&module, arch.is_amd())?;
    if module.inline_all(keeps_calls)? {
        // `targets/gpus.toml` says why the pass that prepares code generation is among these.
        let passes =
            c"always-inline,require<profile-summary>,function(codegenprepare,sroa),lto<O3>";
        module.run(passes, Some(&module.machine(arch)?))?;
    }
    module.run(c"function(sroa,jump-threading,instsimplify,adce)", None).map(|()| Some(module))
}

/// The bitcode of a library for AMD GPUs.
pub(super) fn library(
    bitcode: Vec<u8>,
    arch: &Arch,
    toolchain: &Toolchain,
    project: &Project,
) -> Result<Vec<u8>> {
    threaded(&bitcode, arch, toolchain, project.keeps_calls_of.is_some())?
        .map_or(Ok(bitcode), |module| module.bitcode())
}

/// An AMD GPU's code object, which is linked in the folder of `project`.
pub(super) fn code_object(
    bitcode: Vec<u8>,
    arch: &Arch,
    toolchain: &Toolchain,
    project: &Project,
) -> Result<Vec<u8>> {
    let folder = &project.folder;
    let (input, output) = (folder.join("threaded.bc"), folder.join("linked.hsaco"));
    fs::write(&input, library(bitcode, arch, toolchain, project)?)
        .map_err(Error::file("write", &input))?;
    let linker = toolchain.linker();
    let mut link = Command::new(&linker);
    link.args(["-flavor", "gnu", "-shared", "-plugin-opt=O3"]).arg(&input).arg("-o").arg(&output);
    link.arg(format!("-plugin-opt=mcpu={arch}"));
    // The first link has optimised it.
    link.arg("--lto-newpm-passes=verify");
    link.args(arch.flags_after("-Clink-arg=").filter(|flag| flag.starts_with("-plugin-opt=")));
    let linked = link.output().map_err(Error::file("run", &linker))?;
    if !linked.status.success() {
        let log = String::from_utf8_lossy(&linked.stderr);
        return Err(Error::Build(format!("cannot link for {arch}:\n{}", log.trim_end())));
    }
    fs::read(&output).map_err(Error::file("read", &output))
}

/// An NVIDIA GPU's PTX, of which rustc has made `plain`.
pub(super) fn ptx(
    bitcode: &[u8],
    plain: Vec<u8>,
    arch: &Arch,
    toolchain: &Toolchain,
) -> Result<Vec<u8>> {
    let Some(module) = threaded(bitcode, arch, toolchain, false)? else { return Ok(plain) };
    let ir = ptx::prepared(&module.text()?);
    let Some(module) = Module::parse(ir.as_bytes(), toolchain)? else { return Ok(plain) };
    let listing = module.ptx(&module.machine(arch)?)?;
    Ok(ptx::with_callers_lines(&String::from_utf8_lossy(&listing)).into_bytes())
}
