//! Building kernels from a build script, and taking them into the program.

use super::{Arch, Source, cache, compiled};
use crate::{Error, Result};
use std::env;
use std::fmt::Write;
use std::path::PathBuf;

const ARCHES: &str = "WAVEBELL_ARCH";

/// For a `build.rs`: builds `source` for the GPUs that `WAVEBELL_ARCH` names, as in `gfx942,sm_90`,
/// so that [`embedded_code!`](crate::embedded_code!) has their code.
///
/// Where that variable is not set, it builds for `default`. With no GPU named it needs no GPU
/// toolchain, and the program runs on the CPU alone. Cargo runs the script again when the kernels'
/// source changes.
///
/// ```no_run
/// use wavebell::build::{Source, embed};
///
/// fn main() -> wavebell::Result<()> {
///     embed(&Source::manifest("kernel/Cargo.toml"), &[])
/// }
/// ```
#[allow(clippy::needless_doctest_main)]
pub fn embed(source: &Source, default: &[Arch]) -> Result<()> {
    let folder = env::var_os("OUT_DIR").map(PathBuf::from);
    let folder =
        folder.ok_or_else(|| Error::setting("OUT_DIR", "call this from a build script"))?;
    println!("cargo::rerun-if-env-changed={ARCHES}");
    let arches = match env::var_os(ARCHES) {
        None => default.to_vec(),
        Some(names) => {
            let names = names.to_string_lossy();
            let names = names.split([',', ';', ' ']).filter(|name| !name.is_empty());
            names.map(str::parse).collect::<Result<_>>()?
        }
    };
    let mut list = String::new();
    for arch in arches {
        let (built, name) = (compiled(source, &arch)?, arch.file_name());
        for input in built.inputs {
            println!("cargo::rerun-if-changed={}", input.display());
        }
        cache::write_if_changed(&folder.join(&name), &built.code)?;
        let _ = write!(list, "({name:?}, include_bytes!({name:?})), ");
    }
    cache::write_if_changed(&folder.join("wavebell_code.rs"), format!("&[{list}]").as_bytes())
}

/// The [`Code`](crate::Code) that [`build::embed`](crate::build::embed) has built in this
/// package's build script.
#[macro_export]
macro_rules! embedded_code {
    () => {
        $crate::Code::Embedded(include!(concat!(env!("OUT_DIR"), "/wavebell_code.rs")))
    };
}
