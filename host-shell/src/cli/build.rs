//! `wavebell build`.

use super::options::family;
use super::problem::{Result, print_and_go_on};
use clap::Args;
use indicatif::ProgressBar;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use wavebell::Family;
use wavebell::build::{self, Arch, Source};

#[derive(Args)]
#[command(after_help = "Example:\n  wavebell build --arch gfx942 --out code")]
pub struct Arguments {
    /// The GPU: gfx942, gfx950, gfx90a, gfx1100, gfx1201, sm_90, ... Several may be given
    #[arg(long, required_unless_present = "c_host", value_delimiter = ',')]
    arch: Vec<Arch>,
    /// Where to write ARCH.hsaco or ARCH.ptx
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The Cargo.toml of a crate with kernels [default: the kernels that come with wavebell]
    #[arg(long, value_name = "FILE")]
    manifest_path: Option<PathBuf>,
    /// Build for this NIC family alone [default: for all, and a launch chooses]
    #[arg(long, value_parser = family())]
    nic: Option<Family>,
    /// Build code that can log its work for `run --trace`, at a cost in instructions
    #[arg(long, conflicts_with_all = ["c_library", "cargo_config"])]
    trace: bool,
    /// Write the library for HIP or CUDA kernels instead, and wavebell.h
    #[arg(long, conflicts_with = "manifest_path", requires = "arch")]
    c_library: bool,
    /// Write libwavebell_c.so, the library for C and C++ on the host, and wavebell.h
    #[arg(long)]
    c_host: bool,
    /// Write ARCH.toml instead: cargo's settings for a crate with its own entry points
    #[arg(long, conflicts_with_all = ["manifest_path", "nic", "c_library", "c_host"])]
    cargo_config: bool,
}

impl Arguments {
    fn build_for(&self, arch: &Arch) -> wavebell::Result<Vec<PathBuf>> {
        if self.c_library {
            return build::c::device_library(arch, self.nic, &self.out);
        }
        if self.cargo_config {
            return Ok(vec![build::cargo_config(arch, &self.out)?]);
        }
        let source = self.manifest_path.as_ref().map_or(Source::shipped(), Source::manifest);
        let source = self.nic.into_iter().fold(source, Source::only);
        let source = if self.trace { source.traced() } else { source };
        Ok(vec![build::build(&source, arch, &self.out)?])
    }
}

pub fn with_spinner<T>(what: impl Display, work: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner().with_message(format!("building for {what}"));
    spinner.enable_steady_tick(Duration::from_millis(120));
    let result = work();
    spinner.finish_and_clear();
    result
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.c_library || arguments.c_host {
        print_and_go_on(
            build::c::write(&arguments.out, "wavebell.h", super::vendor::C_HEADER)?.display(),
        )?;
    }
    for arch in &arguments.arch {
        let files = with_spinner(arch, || arguments.build_for(arch))?;
        files.iter().try_for_each(|file| print_and_go_on(file.display()))?;
        if !arguments.c_library && !arguments.cargo_config {
            let is_shipped = arguments.manifest_path.is_none();
            files.iter().for_each(|file| super::resources::report(arch, file, is_shipped));
        }
    }
    if arguments.c_host {
        print_and_go_on(
            with_spinner("the host", || super::shared_library::C_ABI.build(&arguments.out))?
                .display(),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
