//! What can go wrong on the host.

use crate::limits::machine::{advice, limit_behind};
use crate::{Rank, job};
use std::io;
use std::path::{Path, PathBuf};

/// The result of a call on the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure on the host, or one that a launch brought back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument was refused, and nothing was done.
    #[error("{name}: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting. Where the command has a flag for it, this is the flag without its dashes.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A file could not be used.
    #[error("cannot {step} {}: {source}", path.display())]
    #[non_exhaustive]
    File {
        /// What was tried.
        step: &'static str,
        /// The file.
        path: PathBuf,
        /// Why it failed.
        source: io::Error,
        /// Whether the caller's choice of file is at fault.
        bad_input: bool,
    },
    /// The operating system refused a step.
    #[error("cannot {step}: {source}{}", advice(source))]
    #[non_exhaustive]
    Os {
        /// What was tried.
        step: &'static str,
        /// Why it failed.
        source: io::Error,
    },
    /// The ranks could not meet or agree.
    #[error(transparent)]
    Job(#[from] job::Error),
    /// A layout, or a transfer with one, was refused.
    #[error("layout: {0}")]
    Layout(#[from] crate::layout::LayoutError),
    /// A GPU or its runtime is missing, or refused a call.
    #[error("{0}")]
    Gpu(String),
    /// The transport is missing, or refused a call.
    #[error("{0}")]
    Transport(String),
    /// Kernels could not be compiled.
    #[error("{0}")]
    Build(String),
    /// A kernel returned an error, or one of its queue pairs failed.
    #[error(transparent)]
    Kernel(#[from] Box<crate::Failure>),
}

impl From<wavebell_core::Error> for Error {
    fn from(error: wavebell_core::Error) -> Self {
        Box::new(crate::Failure::of_kernel(error, None)).into()
    }
}

impl Error {
    /// Whether the input or the settings are at fault, rather than the run. So they are if the job
    /// needs more memory, descriptors or threads than the system allows.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Setting { .. } | Self::Layout(_) => true,
            Self::File { bad_input, .. } => *bad_input,
            Self::Job(job::Error::Io { source, .. }) | Self::Os { source, .. } => {
                limit_behind(source).is_some()
            }
            Self::Job(error) => error.is_usage(),
            _ => false,
        }
    }

    /// The other rank of whose failure this error is an echo, if it is one.
    pub fn echo_of(&self) -> Option<Rank> {
        match self {
            Self::Job(error) => error.rank(),
            Self::Kernel(failure) => failure.echo_of(),
            _ => None,
        }
    }

    pub(crate) fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }

    pub(crate) fn os<E: Into<io::Error>>(step: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::Os { step, source: source.into() }
    }

    pub(crate) fn file(step: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { step, path: path.into(), source, bad_input: false }
    }

    pub(crate) fn bad_file(step: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { step, path: path.into(), source, bad_input: true }
    }
}
