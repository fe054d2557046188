//! Finding Rust, and saying what to install when a part is missing.

use super::Arch;
use crate::{Error, Result};
use std::env;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) struct Toolchain {
    pub sysroot: PathBuf,
    version: String,
    /// The folder whose toolchain it is.
    home: PathBuf,
    /// The standard library's source, if it is not where cargo looks.
    library: Option<PathBuf>,
}

pub(super) fn no_rust(error: io::Error) -> Error {
    let version = env!("CARGO_PKG_RUST_VERSION");
    Error::Build(format!(
        "cannot run Rust ({error}): install cargo and rustc {version} or later with rustup, \
         or pass kernels that were built elsewhere"
    ))
}

fn tool(variable: &str, name: &str, home: &Path) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or_else(|| OsString::from(name)));
    // GPU targets and `-Zbuild-std` are not stable yet.
    command.env("RUSTC_BOOTSTRAP", "1").current_dir(home);
    command
}

pub(super) fn cargo(home: &Path) -> Command {
    let mut cargo = tool("CARGO", "cargo", home);
    // What an outer build or a linter has set is for the host.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
    cargo
}

fn ask_rustc(home: &Path, arguments: &[&str]) -> Result<String> {
    let answer = tool("RUSTC", "rustc", home).args(arguments).output().map_err(no_rust)?;
    if !answer.status.success() {
        return Err(no_rust(io::Error::other(String::from_utf8_lossy(&answer.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&answer.stdout).trim().into())
}

fn holds_core(library: &Path) -> bool {
    library.join("core/Cargo.toml").is_file()
}

impl Toolchain {
    pub fn find(home: &Path) -> Result<Self> {
        let sysroot = PathBuf::from(ask_rustc(home, &["--print", "sysroot"])?);
        let version = ask_rustc(home, &["--version", "--verbose"])?;
        let mut library = None;
        if !holds_core(&sysroot.join("lib/rustlib/src/rust/library")) {
            let named = ["WAVEBELL_RUST_SRC", "__CARGO_TESTS_ONLY_SRC_ROOT"].map(env::var_os);
            let found =
                named.into_iter().flatten().map(PathBuf::from).find(|path| holds_core(path));
            library = Some(found.and_then(|path| path.canonicalize().ok()).ok_or_else(|| {
                Error::Build(
                    "Rust's library source is missing: run `rustup component add rust-src`, or set \
                     WAVEBELL_RUST_SRC to the `library` folder of rust-src of the same version"
                        .into(),
                )
            })?);
        }
        Ok(Self { sysroot, version, home: home.into(), library })
    }

    pub fn version(&self) -> &String {
        &self.version
    }

    fn fact(&self, name: &str) -> &str {
        self.version.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default()
    }

    /// The major version of rustc's LLVM, whose linker must be able to read our bitcode.
    pub fn llvm_major(&self) -> &str {
        self.fact("LLVM version: ").split('.').next().unwrap_or_default()
    }

    /// The linker for AMD GPUs, where rustc looks for it: among its own tools, then on the path.
    pub fn linker(&self) -> PathBuf {
        let own = self.sysroot.join("lib/rustlib").join(self.fact("host: ")).join("bin/rust-lld");
        if own.exists() { own } else { "rust-lld".into() }
    }

    /// LLVM only warns of a processor that it does not know, and builds for another.
    pub fn check_knows(&self, arch: &Arch) -> Result<()> {
        let known = ask_rustc(&self.home, &["--print", "target-cpus", "--target", arch.triple()])?;
        let name = arch.to_string();
        let mut names = known.lines().filter_map(|line| line.split_whitespace().next());
        if names.any(|known| known == name) { Ok(()) } else { Err(Arch::unknown(&name)) }
    }

    pub fn cargo(&self) -> Command {
        let mut cargo = cargo(&self.home);
        if let Some(library) = &self.library {
            cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
        }
        cargo
    }
}
