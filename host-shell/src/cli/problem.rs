//! Why a command ends badly, and how it says so.

use super::cause::Account;
use clap::CommandFactory;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Problem {
    /// Bad usage or input.
    Usage(String),
    Failed(String),
    /// A kernel or a queue pair has failed.
    Launch(Box<Account>),
    /// A failure that follows from that of another rank.
    Echo {
        rank: u32,
        message: String,
    },
    /// A failed job. The text starts with "rank N".
    Cause(String),
    /// The reader of standard output has had enough.
    Closed,
}

impl Problem {
    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Closed => 0,
            Self::Usage(_) => 2,
            _ => 1,
        })
    }

    /// Prints it on standard error, and returns the exit status.
    pub fn report(self) -> ExitCode {
        match &self {
            Self::Closed => {}
            Self::Cause(message) => note(format_args!("cause: {message}")),
            Self::Launch(account) => note(format_args!("error: {}", account.text)),
            Self::Usage(message) | Self::Failed(message) | Self::Echo { message, .. } => {
                note(format_args!("error: {message}"));
            }
        }
        self.exit_code()
    }
}

/// Writes a line to standard error in one piece, so that ranks' lines do not mix.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Writes a line of results.
pub fn print(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Problem::Closed,
        _ => Problem::failed(format_args!("cannot write to standard output: {error}")),
    })
}

fn has_flag(command: &clap::Command, name: &str) -> bool {
    command.get_arguments().any(|argument| argument.get_long() == Some(name))
        || command.get_subcommands().any(|command| has_flag(command, name))
}

impl From<wavebell::Error> for Problem {
    fn from(error: wavebell::Error) -> Self {
        match (&error, error.echo_of()) {
            (wavebell::Error::Setting { name, .. }, _)
                if has_flag(&super::Cli::command(), name) =>
            {
                Self::usage(format_args!("--{error}"))
            }
            (wavebell::Error::Setting { name: "shape", problem, .. }, _) => {
                Self::usage(format_args!("--blocks, --threads or --waves: {problem}"))
            }
            (wavebell::Error::Kernel(failure), _) if failure.rank().is_some() => {
                Self::Launch(Box::new(Account::from(&**failure)))
            }
            _ if error.is_usage() => Self::usage(error),
            (_, Some(rank)) => Self::Echo { rank: rank.0, message: error.to_string() },
            (_, None) => Self::failed(error),
        }
    }
}

impl From<wavebell::job::Error> for Problem {
    fn from(error: wavebell::job::Error) -> Self {
        wavebell::Error::from(error).into()
    }
}
