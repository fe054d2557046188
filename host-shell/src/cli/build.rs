//! `wavebell build`.

use super::options::family;
use super::problem::{Result, print};
use clap::Args;
use indicatif::ProgressBar;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use wavebell::Family;
use wavebell::build::{self, Arch, Source};

#[derive(Args)]
#[command(after_help = "Example:\n  wavebell build --arch gfx942 --out code")]
pub struct Arguments {
    /// The GPU: gfx942, gfx950, gfx90a, gfx1100, gfx1201, sm_90, ... Several may be given
    #[arg(long, required = true, value_delimiter = ',')]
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
    #[arg(long)]
    trace: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let source = arguments.manifest_path.as_ref().map_or(Source::shipped(), Source::manifest);
    let source = arguments.nic.into_iter().fold(source, Source::only);
    let source = if arguments.trace { source.traced() } else { source };
    for arch in &arguments.arch {
        let spinner = ProgressBar::new_spinner().with_message(format!("building for {arch}"));
        spinner.enable_steady_tick(Duration::from_millis(120));
        let built = build::build(&source, arch, &arguments.out);
        spinner.finish_and_clear();
        print(built?.display())?;
    }
    Ok(ExitCode::SUCCESS)
}
