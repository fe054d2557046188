//! Compiling kernels for a GPU.
//!
//! A build needs cargo and the `rust-src` component of the same toolchain, and nothing from the
//! GPU's vendor. It runs in a cache folder: `WAVEBELL_CACHE`, or `wavebell` in the user's cache.

mod bitcode;
mod sources;
mod target;
mod toolchain;

pub use target::Arch;

use crate::{Error, Result};
use sha2::{Digest, Sha256};
use sources::Project;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use toolchain::Toolchain;

/// The first line of the compiler's version, if it has all that a build for a GPU needs.
pub(crate) fn toolchain_version() -> Result<String> {
    Ok(toolchain::Toolchain::find()?.version().lines().next().unwrap_or_default().into())
}

/// Which kernels to build.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The examples, benchmarks and probes that come with wavebell.
    #[default]
    Shipped,
    /// The `no_std` library crate with this `Cargo.toml`.
    Manifest(PathBuf),
}

/// Builds `source` for `arch`, writes `ARCH.hsaco` or `ARCH.ptx` in `folder`, and returns its path.
pub fn build(source: &Source, arch: &Arch, folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder).map_err(Error::bad_file("create the output folder", folder))?;
    let path = folder.join(arch.file_name());
    let unwritable = || Error::bad_file("write in the output folder", folder);
    // The folder is tried first, but has no file in it while an interruption is likely.
    tempfile::tempfile_in(folder).map_err(unwritable())?;
    let code = code(source, arch)?;
    let staged = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(unwritable())?;
    fs::write(&staged, code).map_err(Error::file("write", &path))?;
    staged.persist(&path).map_err(|failed| Error::file("write", &path)(failed.error))?;
    Ok(path)
}

/// The code of `source` for `arch`. The shipped kernels are built once and kept.
pub(crate) fn code(source: &Source, arch: &Arch) -> Result<Vec<u8>> {
    let cache = cache_folder()?;
    let project = Project::new(source, &cache)?;
    let kept = project.folder.join(arch.file_name());
    // Ranks that start together wait here for the first to finish.
    let lock_path = project.folder.join("lock");
    let lock = File::create(&lock_path).map_err(Error::file("create", &lock_path))?;
    lock.lock().map_err(Error::file("lock", &lock_path))?;
    if let (Source::Shipped, Ok(code)) = (source, fs::read(&kept)) {
        return Ok(code);
    }
    project.write()?;
    let code = compile(&project, arch, &cache)?;
    write_if_changed(&kept, &code)?;
    Ok(code)
}

fn compile(project: &Project, arch: &Arch, cache: &Path) -> Result<Vec<u8>> {
    let toolchain = Toolchain::find()?;
    toolchain.check_knows(arch)?;
    let mut flags = arch.flags();
    if let Some(shim) = arch.shim() {
        // Cargo tracks flags and not the files that they name, so the name follows the contents.
        let path = cache.join(format!("shim-{}.bc", digest([&shim, toolchain.version()])));
        if !path.exists() {
            write_if_changed(&path, &bitcode::assemble(&shim, &toolchain)?)?;
        }
        flags.push(format!("-Clink-arg={}", path.display()));
    }
    // Projects share one build of `core` for each GPU, and take turns in its folder.
    let target = cache.join("target");
    let lock_path = cache.join("target.lock");
    let lock = File::create(&lock_path).map_err(Error::file("create", &lock_path))?;
    lock.lock().map_err(Error::file("lock", &lock_path))?;

    let output = target.join(arch.triple()).join("release");
    let mut cargo = toolchain.cargo();
    cargo.args(["rustc", "--release", "--quiet", "-Zbuild-std=core", "--target", arch.triple()]);
    cargo.arg("--target-dir").arg(&target).args(["--package", &project.root]);
    let product = if arch.is_amd() {
        output.join(format!("{}.elf", project.root))
    } else {
        let assembly = output.join(format!("{}-{arch}.ptx", project.root));
        cargo.arg("--").arg(format!("--emit=asm={}", assembly.display()));
        assembly
    };
    let finished = cargo
        .current_dir(&project.folder)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .stdin(Stdio::null())
        .output()
        .map_err(toolchain::no_rust)?;
    if !finished.status.success() {
        let log = String::from_utf8_lossy(&finished.stderr);
        return Err(Error::Build(format!("cargo could not build for {arch}:\n{}", log.trim_end())));
    }
    fs::read(&product).map_err(Error::file("read", &product))
}

fn cache_folder() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = set("WAVEBELL_CACHE")
        .or_else(|| set("XDG_CACHE_HOME").map(|cache| cache.join("wavebell")))
        .or_else(|| std::env::home_dir().map(|home| home.join(".cache/wavebell")))
        .ok_or_else(|| Error::Build("no home folder: set WAVEBELL_CACHE".into()))?;
    let step = "create the build cache (WAVEBELL_CACHE chooses another)";
    fs::create_dir_all(&folder)
        .and_then(|()| folder.canonicalize())
        .map_err(Error::file(step, &folder))
}

/// A short name for these contents.
fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..8])
}

/// Replaces a file whole, or leaves it and its time alone, so that cargo does not build again.
fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(folder)?;
        let staged = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&staged, contents)?;
        staged.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(Error::file("write", path))
}
