//! Compiling kernels for a GPU.
//!
//! A build needs cargo and the `rust-src` component of the same toolchain, and nothing from the
//! GPU's vendor. It runs in a cache folder: `WAVEBELL_CACHE`, or `wavebell` in the user's cache.

mod bitcode;
mod bounds;
#[doc(hidden)]
pub mod c;
mod cache;
#[doc(hidden)]
pub mod carried;
mod compile;
mod finish;
mod llvm;
mod package;
mod project;
mod ptx;
mod script;
mod settings;
#[doc(hidden)]
pub mod shmem;
mod target;
mod toolchain;

pub use script::embed;
pub use settings::cargo_config;
pub use target::Arch;

use crate::{Error, Family, Result};
use compile::{Compiled, compile};
use project::Project;
use std::fs;
use std::path::{Path, PathBuf};
use toolchain::Toolchain;

/// The first line of the compiler's version, if it has all that a build for a GPU needs.
pub(crate) fn toolchain_version() -> Result<String> {
    Ok(Toolchain::find(Path::new("."))?.version().lines().next().unwrap_or_default().into())
}

/// Which kernels to build, and for which NICs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    origin: Origin,
    nic: Option<Family>,
    traced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Origin {
    Ours(Carried),
    Manifest(PathBuf),
}

/// A crate whose source this one carries.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Carried {
    package: &'static str,
    folder: &'static str,
    feature: Option<&'static str>,
    /// Whether it is for another compiler to link, rather than for a GPU to load.
    is_library: bool,
    /// Whether all its `#[cold]` functions must stay out of line. For an AMD GPU rustc ignores
    /// `#[inline(never)]`, so LLVM then inlines nothing by choice until those have been marked.
    keeps_calls: bool,
}

impl Source {
    fn of(origin: Origin) -> Self {
        Self { origin, nic: None, traced: false }
    }

    fn carried(carried: Carried, nic: Option<Family>) -> Self {
        Self { nic, ..Self::of(Origin::Ours(carried)) }
    }

    /// The examples, benchmarks and probes that come with wavebell.
    pub fn shipped() -> Self {
        let (package, folder) = ("wavebell-kernels", "kernels");
        Self::carried(
            Carried { package, folder, feature: None, is_library: false, keeps_calls: false },
            None,
        )
    }

    /// The `no_std` library crate with this `Cargo.toml`, or the one whose folder that file names
    /// as `kernels` under `[package.metadata.wavebell]` or `[workspace.metadata.wavebell]`.
    pub fn manifest(path: impl Into<PathBuf>) -> Self {
        Self::of(Origin::Manifest(path.into()))
    }

    /// Builds for one NIC family, and leaves no code of the others. Otherwise each kernel is built
    /// for every family, and a launch takes that of its fabric.
    #[must_use]
    pub fn only(self, nic: Family) -> Self {
        Self { nic: Some(nic), ..self }
    }

    /// Builds code that logs its posts, doorbells, completions and waits where
    /// [`Config::trace`](crate::Config::trace) is set. Other code has no instruction for that.
    #[must_use]
    pub fn traced(self) -> Self {
        Self { traced: true, ..self }
    }

    /// The compiler's flags for device-core alone, so that `core` need not be built again.
    fn core_flags(&self) -> Vec<String> {
        let nic = self.nic.map(|nic| format!("--cfg=wavebell_nic=\"{nic}\""));
        nic.into_iter().chain(self.traced.then(|| "--cfg=wavebell_trace".into())).collect()
    }
}

/// Builds `source` for `arch`, writes `ARCH.hsaco` or `ARCH.ptx` in `folder`, and returns its path.
pub fn build(source: &Source, arch: &Arch, folder: &Path) -> Result<PathBuf> {
    prepare(folder)?;
    let path = folder.join(arch.file_name());
    cache::write_if_changed(&path, &code(source, arch)?).map(|()| path)
}

/// Makes an output folder.
fn prepare(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::bad_file("create the output folder", folder))?;
    // The folder is tried first, but has no file in it while an interruption is likely.
    tempfile::tempfile_in(folder).map_err(Error::bad_file("write in the output folder", folder))?;
    Ok(())
}

/// The code of `source` for `arch`.
pub(crate) fn code(source: &Source, arch: &Arch) -> Result<Vec<u8>> {
    compiled(source, arch).map(|compiled| compiled.code)
}

/// Our own source is built once and kept, so the shipped kernels then need no toolchain.
fn compiled(source: &Source, arch: &Arch) -> Result<Compiled> {
    let cache = cache::folder()?;
    let project = Project::new(source, &cache)?;
    let is_ours = !matches!(source.origin, Origin::Manifest(_));
    // Ranks that start together wait here for the first to finish.
    let _turn = cache::lock(&project.folder.join("lock"))?;
    if is_ours && let Some(kept) = cache::Kept::read(&project.folder, arch) {
        return Ok(Compiled { code: kept.code, inputs: Vec::new() });
    }
    project.write()?;
    compile(&project, arch, &cache)
}
