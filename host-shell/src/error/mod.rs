//! What can go wrong on the host.

mod failure;
pub(crate) mod job;
pub(crate) mod layout;

pub use failure::{FailedRequest, Failure, Operation, QueueCounters, likely_cause};
pub(crate) use failure::{KernelPlace, Origin};

use std::io;
use std::path::{Path, PathBuf};
use wavebell_core::Rank;

/// The result of a call on the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure on the host, or one that a launch brought back.
#[derive(thiserror::Error)]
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
        /// The other rank that the problem concerns: one that differs from rank 0 in the setting,
        /// or one whose own argument to a collective call was refused.
        rank: Option<Rank>,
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
    Layout(#[from] layout::LayoutError),
    /// A GPU or its runtime is missing, or refused a call.
    #[error("{0}")]
    Gpu(String),
    /// The transport is missing, or refused a call.
    #[error("{0}")]
    Transport(String),
    /// A call of libibverbs or of a NIC vendor's library failed.
    ///
    /// A [`Context`](crate::Context) returns this variant and the next three. A
    /// [`Fabric`](crate::Fabric) returns their text as [`Error::Transport`].
    #[error("{call} failed: {source}; {}", verbs_advice(source))]
    #[non_exhaustive]
    Verbs {
        /// The function or the firmware command.
        call: String,
        /// Its error number.
        source: io::Error,
    },
    /// A shared library could not be loaded, or lacks a function.
    #[error("{source}; {fix}")]
    #[non_exhaustive]
    Library {
        /// What to install.
        fix: &'static str,
        /// The dynamic loader's error, which names the library.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// A queue pair could not be connected to another rank, or that rank's memory not mapped.
    #[error("cannot {step}: {source}")]
    #[non_exhaustive]
    Unreachable {
        /// The other rank.
        rank: Rank,
        /// What was tried.
        step: String,
        /// Why it failed.
        source: Box<Error>,
    },
    /// A collective call failed here because one of its steps failed on another rank.
    #[error("on rank {rank}, {message}")]
    #[non_exhaustive]
    OnRank {
        /// The first rank on which the step failed.
        rank: Rank,
        /// The text of that rank's error.
        message: String,
    },
    /// Kernels could not be compiled.
    #[error("{0}")]
    Build(String),
    /// A kernel returned an error, or one of its queue pairs failed.
    #[error(transparent)]
    Kernel(#[from] Box<Failure>),
}

/// `main` and `unwrap` show an error in this form, so it is the same sentence.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl From<wavebell_core::Error> for Error {
    fn from(error: wavebell_core::Error) -> Self {
        Box::new(Failure::of_kernel(error, None)).into()
    }
}

impl Error {
    /// Whether the input or the settings are at fault, rather than the run. That includes a job
    /// that needs more memory, descriptors or threads than the system allows.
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

    /// If this error only follows from another rank's failure, that rank.
    pub fn echo_of(&self) -> Option<Rank> {
        match self {
            Self::Job(error) => error.rank(),
            Self::Kernel(failure) => failure.echo_of(),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into(), rank: None }
    }

    /// Wraps an error in reaching `rank`, unless it comes from a limit that the user must raise.
    pub(crate) fn unreachable(rank: Rank, step: String) -> impl FnOnce(Self) -> Self {
        move |source| match source.is_usage() {
            true => source,
            false => Self::Unreachable { rank, step, source: Box::new(source) },
        }
    }

    /// Turns the transports' typed errors into [`Error::Transport`], and leaves others as they are.
    pub(crate) fn untyped(self) -> Self {
        match self {
            Self::Verbs { .. }
            | Self::Library { .. }
            | Self::Unreachable { .. }
            | Self::OnRank { .. } => Self::Transport(self.to_string()),
            other => other,
        }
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

/// The resource limit that causes this error, if one does.
pub(crate) fn limit_behind(error: &io::Error) -> Option<&'static str> {
    match error.raw_os_error()? {
        libc::EMFILE | libc::ENFILE => Some("file descriptors (ulimit -n)"),
        libc::ENOMEM => Some("memory or address space (ulimit -v)"),
        libc::EAGAIN => Some("threads (ulimit -u) or address space (ulimit -v)"),
        _ => None,
    }
}

/// The advice to add to the text of such an error.
fn advice(error: &io::Error) -> String {
    limit_behind(error).map_or(String::new(), |limit| format!("; the job needs more {limit}"))
}

/// The usual fix for a verbs call that has failed with `error`.
fn verbs_advice(error: &io::Error) -> &'static str {
    match error.raw_os_error().unwrap_or(0) {
        libc::ENOMEM => "raise the locked-memory limit (`ulimit -l unlimited`), or ask for less",
        libc::EACCES | libc::EPERM => {
            "give this user, or the container, /dev/infiniband and the capability IPC_LOCK"
        }
        libc::EFAULT => "GPU memory needs dma-buf, or a peer-memory module such as nvidia_peermem",
        libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH => {
            "the peer's GID cannot be reached from this one: choose another device or GID index"
        }
        _ => "`wavebell doctor` may say why",
    }
}
