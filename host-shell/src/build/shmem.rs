//! The GPU code behind the headers for rocSHMEM, MORI and NVSHMEM.

use super::c::library;
use super::{Arch, Carried, Source, build, cache};
use crate::{Error, Family, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// Writes in `folder` the kernel that makes the host's calls, and the library that kernels link, whose
/// path it returns.
pub fn device_code(arch: &Arch, nic: Option<Family>, folder: &Path) -> Result<PathBuf> {
    let source = |feature, is_library| {
        let (package, folder) = ("wavebell-shmem-device", "shmem/device");
        Source::carried(
            Carried { package, folder, feature: Some(feature), is_library, keeps_calls: true },
            nic,
        )
    };
    let stem = folder.join("wavebell-shmem");
    // Each takes one core for most of its time.
    std::thread::scope(|threads| {
        let kernel = threads.spawn(|| build(&source("kernel", false), arch, folder));
        let files = library(&source("library", true), arch, &stem);
        kernel.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        files.map(|mut files| files.swap_remove(0))
    })
}

/// A short name for these contents.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    cache::digest(parts)
}

/// The folder in the cache that has this name.
pub fn in_cache(name: &str) -> Result<PathBuf> {
    cache::folder().map(|cache| cache.join(name))
}

/// Makes `folder`, waits until no other process is writing it, and keeps others out until the result is
/// dropped.
pub fn take_turn(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder).map_err(Error::bad_file("create the folder", folder))?;
    cache::lock(&folder.join(".lock"))
}
