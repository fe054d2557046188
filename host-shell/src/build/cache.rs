//! The folder in which builds run and are kept.

use super::Arch;
use crate::{Error, Result};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub(super) fn folder() -> Result<PathBuf> {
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

/// Waits until no other build holds `path`, and holds it until the file is dropped.
pub(super) fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).map_err(Error::file("create", path))?;
    file.lock().map(|()| file).map_err(Error::file("lock", path))
}

/// A short name for these contents.
pub(super) fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..8])
}

/// A project's last code for a GPU. Cargo keeps the steps before that.
pub(super) struct Kept {
    /// The digest of the bitcode that it was made from.
    pub stamp: String,
    pub code: Vec<u8>,
}

impl Kept {
    fn path(folder: &Path, arch: &Arch) -> PathBuf {
        folder.join(format!("{arch}.last"))
    }

    pub fn read(folder: &Path, arch: &Arch) -> Option<Self> {
        let mut stamp = fs::read(Self::path(folder, arch)).ok()?;
        let code = stamp.split_off(stamp.iter().position(|&byte| byte == b'\n')? + 1);
        Some(Self { stamp: str::from_utf8(&stamp).ok()?.trim_end().into(), code })
    }

    pub fn write(&self, folder: &Path, arch: &Arch) -> Result<()> {
        let contents = [self.stamp.as_bytes(), b"\n", &self.code].concat();
        write_if_changed(&Self::path(folder, arch), &contents)
    }
}

/// Replaces a file whole, or leaves it and its time alone, so that cargo does not build again.
pub(super) fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(folder)?;
        let staged = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        fs::write(&staged, contents)?;
        staged.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(Error::file("write", path))
}
