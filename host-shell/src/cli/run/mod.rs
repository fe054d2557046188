//! `wavebell run`: the examples.

mod allgather;
pub mod halo;
mod input;
pub mod moe;
mod output;
mod progress;
pub mod summary;

use super::problem::Result;
use super::ranks;
use clap::Subcommand;
use std::process::ExitCode;

#[derive(Subcommand)]
#[command(after_help = "Example:\n  wavebell run allgather --ranks 4")]
pub enum Example {
    /// Each rank reads its share of a file, and kernels exchange the shares
    #[command(
        after_help = "Example:\n  wavebell run allgather --ranks 4 --input FILE --output DIR"
    )]
    Allgather(allgather::Arguments),
    /// Tokens go to their experts' ranks and come back, as in a mixture-of-experts layer
    #[command(
        after_help = "Example:\n  wavebell run moe --tokens 128 --hidden 7168 --experts 256 --top-k 8"
    )]
    Moe(moe::Arguments),
    /// A stencil on a lattice, whose halo kernels exchange while they compute the interior
    #[command(after_help = "Example:\n  wavebell run halo --grid 2x2x1x2 --lattice 16x16x8x8")]
    Halo(halo::Arguments),
}

pub fn run(example: &Example) -> Result<ExitCode> {
    match example {
        Example::Allgather(arguments) => ranks::run(arguments),
        Example::Moe(arguments) => ranks::run(arguments),
        Example::Halo(arguments) => ranks::run(&arguments.with_ranks_of_grid()?),
    }
}
