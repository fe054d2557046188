//! `wavebell launch`.

use super::options::{number, seconds};
use super::problem::{Problem, Result, note};
use clap::Args;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;
use wavebell::job::{Launch, MAX_LOCAL_RANKS};

#[derive(Args)]
#[command(after_help = "The exit status is that of the rank where a failure began.\n\n\
    Example:\n  wavebell launch -n 4 -- wavebell run allgather --input FILE --output DIR")]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = number::<u32>, allow_negative_numbers = true)]
    ranks: u32,
    /// How long the other ranks may go on when one has failed
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds, allow_negative_numbers = true)]
    grace: Duration,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { ranks, grace, command } = arguments;
    if !(1..=MAX_LOCAL_RANKS).contains(ranks) {
        return Err(Problem::usage(format_args!(
            "-n, --ranks: must be from 1 to {MAX_LOCAL_RANKS}, not {ranks}"
        )));
    }
    let (program, args) =
        command.split_first().ok_or_else(|| Problem::usage("PROGRAM is missing"))?;
    let outcome = Launch::new(*ranks, program).args(args).grace(*grace).run()?;
    match (outcome.interrupted(), outcome.first_failure()) {
        (Some(signal), _) => note(format_args!("launch: interrupted by signal {signal}")),
        (None, Some(rank)) => {
            note(format_args!("launch: rank {rank} failed ({})", outcome.statuses()[rank.index()]))
        }
        (None, None) => {}
    }
    Ok(outcome.exit_code().into())
}
