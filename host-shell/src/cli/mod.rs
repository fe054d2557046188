//! The command line.

mod bench;
mod build;
mod cause;
mod cc;
mod completions;
mod decode;
mod demand;
mod devices;
mod doctor;
mod encode;
mod grid;
mod json;
mod launch;
mod launch_size;
mod new;
mod options;
mod problem;
mod ranks;
mod resources;
mod run;
mod selftest;
mod shared_library;
mod text;
mod vendor;

use clap::{CommandFactory, Parser, Subcommand};
use problem::Result;
use std::process::ExitCode;

/// GPU-initiated RDMA: kernels that drive NIC queues themselves.
///
/// Exit status: 0 done and verified, 1 failed, 2 bad usage or input.
#[derive(Parser)]
#[command(name = "wavebell", version, after_help = "Example:\n  wavebell run allgather --ranks 4")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an example on several ranks, and verify it
    #[command(subcommand)]
    Run(run::Example),
    /// Measure rates, bandwidth or latency, and verify the data
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// Start a program as the ranks of a job on this host
    Launch(launch::Arguments),
    /// Map ranks onto a process grid, and check the map
    Grid(grid::Arguments),
    /// Write a small project: one kernel, one host program, one test
    New(new::Arguments),
    /// Compile kernels for a GPU
    Build(build::Arguments),
    /// Compile and link a program that was written for rocSHMEM, MORI or NVSHMEM
    Cc(cc::Arguments),
    /// Show the bytes that requests must produce
    Encode(encode::Arguments),
    /// Explain dumped CQEs or WQEs
    Decode(decode::Arguments),
    /// List NICs and GPUs, and the nearest NIC for each GPU
    Devices(devices::Arguments),
    /// Check what would stop a job on this machine
    Doctor(doctor::Arguments),
    /// Try the guarantees, the examples and the main benchmarks, and print a table
    Selftest(selftest::Arguments),
    /// Print a script that completes this command in a shell
    Completions(completions::Arguments),
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(example) => run::run(&example),
        Command::Bench(benchmark) => bench::run(&benchmark),
        Command::Launch(arguments) => launch::run(&arguments),
        Command::Grid(arguments) => grid::run(&arguments),
        Command::New(arguments) => new::run(&arguments),
        Command::Build(arguments) => build::run(&arguments),
        Command::Cc(arguments) => cc::run(arguments),
        Command::Encode(arguments) => encode::run(&arguments),
        Command::Decode(arguments) => decode::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Selftest(arguments) => selftest::run(&arguments),
        Command::Completions(arguments) => completions::run(&arguments, Cli::command()),
    }
}

pub fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(|problem| problem.report(&Cli::command()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_examples(command: &clap::Command, path: &str) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let (_, example) = help.split_once("Example:").unwrap_or_else(|| panic!("{path} has none"));
        let start = example.find(path).unwrap_or_else(|| panic!("{example} is not of {path}"));
        let words = example[start..].trim_end_matches(')').split(' ');
        let parsed = Cli::try_parse_from(words.take_while(|&word| word != "&&"));
        parsed.unwrap_or_else(|error| panic!("{example}: {error}"));
        for below in command.get_subcommands() {
            check_examples(below, &format!("{path} {}", below.get_name()));
        }
    }

    #[test]
    fn every_help_has_an_example_that_parses() {
        check_examples(&Cli::command(), "wavebell");
    }
}
