//! The layout of `bench pack` and `bench strided`: runs of bytes, each followed by a gap as long.

use crate::cli::problem::{Problem, Result};
use wavebell::layout::{Datatype, Element, Flat};

pub fn check(runs: &[u64], bytes: u64) -> Result<()> {
    if runs.iter().any(|run| !(1..=bytes).contains(run)) {
        return Err(Problem::usage("--runs: each must be from 1 to --bytes"));
    }
    Ok(())
}

/// As many whole runs of `run` bytes as `bytes` have.
pub fn layout(run: u64, bytes: u64) -> wavebell::Result<Flat> {
    Ok(Datatype::of(Element::U8).vector(bytes / run, run, 2 * run as i64)?.flatten()?)
}
