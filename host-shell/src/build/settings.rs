//! A GPU's build settings, for a project that runs cargo itself.

use super::toolchain::Toolchain;
use super::{Arch, cache, compile, prepare};
use crate::{Error, Result};
use std::path::{Path, PathBuf};
use toml::{Table, toml};

/// For a device crate with its own entry points and panic handler: writes `ARCH.toml` in `folder`,
/// with the bitcode that it names, and returns its path.
///
/// `RUSTC_BOOTSTRAP=1 cargo build --release --config ARCH.toml` then builds the crate with the
/// target, the flags and the link that device-core needs. The crate is a `cdylib` with `lto = true`,
/// and the toolchain is that of the current folder.
pub fn cargo_config(arch: &Arch, folder: &Path) -> Result<PathBuf> {
    prepare(folder)?;
    let path = folder.join(format!("{arch}.toml"));
    let folder = folder.canonicalize().map_err(Error::bad_file("find", folder))?;
    if folder.to_str().is_none() {
        return Err(Error::setting("out", "cargo takes only paths that are UTF-8"));
    }
    let toolchain = Toolchain::find(Path::new("."))?;
    toolchain.check_knows(arch)?;
    let mut flags = compile::flags(arch, &toolchain, &folder)?;
    // Such a project keeps its linker.
    flags.retain(|flag| !flag.starts_with("-Clinker="));
    let triple = arch.triple();
    let target = Table::from_iter([(triple.into(), toml! { rustflags = flags }.into())]);
    let config = toml! {
        target = target

        [build]
        target = triple

        [unstable]
        build-std = ["core"]
    };
    cache::write_if_changed(&path, config.to_string().as_bytes()).map(|()| path)
}
