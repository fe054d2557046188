//! Running cargo on a project, with a GPU's flags and shim.

use super::bitcode::Form;
use super::cache::Kept;
use super::package::Target;
use super::project::Project;
use super::toolchain::{self, Toolchain};
use super::{Arch, bitcode, cache, finish};
use crate::{Error, Result};
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// LLVM then inlines only what it is told to.
const NO_INLINING: &str = "-inline-threshold=-1000000";

pub(super) struct Compiled {
    pub code: Vec<u8>,
    /// The manifests and source folders of the packages that are not from a registry.
    pub inputs: Vec<PathBuf>,
}

/// What cargo says of each crate that it has built or found fresh.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    manifest_path: PathBuf,
    target: Target,
}

fn inputs(messages: &[u8], project: &Project) -> Vec<PathBuf> {
    let artifacts = messages.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice);
    let is_input = |artifact: &Artifact| {
        artifact.package_id.starts_with("path+")
            && !artifact.manifest_path.starts_with(&project.folder)
    };
    let paths = |Artifact { manifest_path, target, .. }| {
        // A build script lies beside the manifest, in a folder that may hold builds too.
        let folder =
            target.src_path.parent().filter(|&folder| Some(folder) != manifest_path.parent());
        [folder.unwrap_or(&target.src_path).into(), manifest_path]
    };
    artifacts.filter(is_input).flat_map(paths).collect()
}

/// The compiler's flags for `arch`, with its shim assembled in `cache`.
pub(super) fn flags(arch: &Arch, toolchain: &Toolchain, cache: &Path) -> Result<Vec<String>> {
    let mut flags = arch.flags();
    if let Some(shim) = arch.shim() {
        // Cargo tracks flags and not the files that they name, so the name follows the contents.
        let path = cache.join(format!("shim-{}.bc", cache::digest([&shim, toolchain.version()])));
        if !path.exists() {
            cache::write_if_changed(
                &path,
                &bitcode::convert(shim.as_bytes(), Form::Bitcode, toolchain)?,
            )?;
        }
        flags.push(format!("-Clink-arg={}", path.display()));
    }
    Ok(flags)
}

pub(super) fn compile(project: &Project, arch: &Arch, cache: &Path) -> Result<Compiled> {
    let toolchain = Toolchain::find(&project.home)?;
    toolchain.check_knows(arch)?;
    let flags = flags(arch, &toolchain, cache)?;
    // Projects share one build of `core` for each GPU, and take turns in its folder.
    let (target, turn) = (cache.join("target"), cache::lock(&cache.join("target.lock"))?);

    let output = target.join(arch.triple()).join("release");
    let mut cargo = toolchain.cargo();
    cargo.args(["rustc", "--release", "--quiet", "--message-format=json-render-diagnostics"]);
    cargo.args(["-Zbuild-std=core", "-Zprofile-rustflags", "--target", arch.triple()]);
    cargo.arg("--manifest-path").arg(project.folder.join("Cargo.toml"));
    cargo.arg("--target-dir").arg(&target).args(["--package", &project.root]);
    // A user's kernels get line tables, so that a fault can name its line. `ptxas` would not
    // optimise PTX with whole ones.
    let lines = if arch.is_amd() { "line-tables-only" } else { "line-directives-only" };
    for package in project.users_package.iter().flat_map(|name| [name, "wavebell-core"]) {
        cargo.arg(format!("--config=profile.release.package.{package}.debug={lines:?}"));
    }
    let product = |ending: &str| output.join(format!("{}{ending}", project.root));
    let assembly = product(&format!("-{arch}.ptx"));
    let linked = if arch.is_amd() { product(".elf") } else { assembly.with_extension("bc") };
    let keeps_calls_of = project.keeps_calls_of.filter(|_| arch.is_amd());
    cargo.args(keeps_calls_of.map(|package| {
        format!(
            "--config=profile.release.package.{package}.rustflags=['-Cllvm-args={NO_INLINING}']"
        )
    }));
    cargo.arg("--");
    cargo.args(keeps_calls_of.map(|_| format!("-Clink-arg=-plugin-opt={NO_INLINING}")));
    if arch.is_amd() {
        cargo.arg("-Clink-arg=--lto-emit-llvm");
    } else {
        cargo.arg(format!("--emit=asm={}", assembly.display()));
        cargo.arg(format!("--emit=llvm-bc={}", linked.display()));
    }
    let finished = cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .stdin(Stdio::null())
        .output()
        .map_err(toolchain::no_rust)?;
    if !finished.status.success() {
        let log = String::from_utf8_lossy(&finished.stderr);
        let hint = match log.contains("can't find crate for `std`") {
            true => "\nThe crate with the kernels, and all that it depends on, must be no_std.",
            false => "",
        };
        let log = log.trim_end();
        return Err(Error::Build(format!("cargo could not build for {arch}:\n{log}{hint}")));
    }
    let read = |path: &Path| fs::read(path).map_err(Error::file("read", path));
    let (bitcode, inputs) = (read(&linked)?, inputs(&finished.stdout, project));
    let plain = if arch.is_amd() { Vec::new() } else { read(&assembly)? };
    drop(turn);

    let stamp = cache::digest([&bitcode]);
    if let Some(kept) = Kept::read(&project.folder, arch).filter(|kept| kept.stamp == stamp) {
        return Ok(Compiled { code: kept.code, inputs });
    }
    let code = match (arch.is_amd(), project.is_library) {
        (true, true) => finish::library(bitcode, arch, &toolchain, project),
        (true, false) => finish::code_object(bitcode, arch, &toolchain, project),
        (false, _) => finish::ptx(&bitcode, plain, arch, &toolchain),
    }?;
    let kept = Kept { stamp, code };
    kept.write(&project.folder, arch).map(|()| Compiled { code: kept.code, inputs })
}
