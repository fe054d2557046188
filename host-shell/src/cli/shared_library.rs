//! Building a shared library from the source that the command carries.

use super::problem::{Problem, Result};
use super::vendor::vendor;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

pub struct SharedLibrary {
    /// Its package's folder in the repository.
    member: &'static str,
    pub file: &'static str,
    has_transports: bool,
}

pub const C_ABI: SharedLibrary =
    SharedLibrary { member: "c-abi/host", file: "libwavebell_c.so", has_transports: true };
pub const SHMEM: SharedLibrary =
    SharedLibrary { member: "shmem/host", file: "libwavebell_shmem.so", has_transports: true };
pub const HIP_STAND_IN: SharedLibrary =
    SharedLibrary { member: "sim/hip-library", file: "libwavebell_hip.so", has_transports: false };

/// A running program may have the old file mapped, so it is replaced rather than written.
pub fn replace(path: &Path, original: &Path) -> io::Result<()> {
    let staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fs::copy(original, &staged)?;
    staged.persist(path).map(drop).map_err(Into::into)
}

impl SharedLibrary {
    fn compile(&self, path: &Path) -> io::Result<()> {
        let source = tempfile::tempdir()?;
        vendor(source.path(), self.member)?;
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.args(["build", "--release", "--quiet", "--target-dir=target"]);
        cargo.args((cfg!(feature = "verbs") && self.has_transports).then_some("--features=verbs"));
        cargo.current_dir(source.path()).env_remove("CARGO_BUILD_TARGET").stdin(Stdio::null());
        let finished = cargo.output().map_err(|why| io::Error::other(format!("cargo: {why}")))?;
        if !finished.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&finished.stderr).trim_end()));
        }
        replace(path, &source.path().join("target/release").join(self.file))
    }

    /// Writes it in `folder`, with the transports that this command has, and returns its path.
    pub fn build(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(self.file);
        let failure = |why| Problem::failed(format_args!("cannot build {}: {why}", self.file));
        self.compile(&path).map_err(failure).map(|()| path)
    }
}
