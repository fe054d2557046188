//! What a launch brings back when it fails, and which of several errors came first.

use crate::Rank;
use crate::transport::{NicFault, QpId};
use std::fmt;
use wavebell_core::raw::QpRecord;
use wavebell_core::{Error, ErrorKind, Status, Wait};

/// An error of a kernel or of a queue pair, with what the host knows of it.
#[derive(Clone, Debug)]
pub struct Failure {
    error: Error,
    detail: Option<String>,
    standing: Standing,
}

/// How likely an error is to be the cause of the others, most likely first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// The NIC saw it begin here.
    Witnessed,
    Own,
    /// The peer did not answer a request.
    Unanswered,
    /// The peer sent nothing, or broke the connection.
    Silence,
}

impl Failure {
    /// The error as a kernel sees it.
    pub fn error(&self) -> Error {
        self.error
    }

    /// The peer of whose failure this one is an echo, if it is one.
    pub fn echo_of(&self) -> Option<Rank> {
        self.error.peer().filter(|_| self.standing >= Standing::Unanswered)
    }

    pub(crate) fn of_kernel(error: Error) -> Self {
        let standing = match error.kind() {
            ErrorKind::Completion(Status::RetryExcErr) => Standing::Unanswered,
            ErrorKind::Completion(Status::WrFlushErr)
            | ErrorKind::Timeout(Wait::Signal | Wait::Receive) => Standing::Silence,
            _ => Standing::Own,
        };
        Self { error, detail: None, standing }
    }

    /// The failure of a queue pair, from its record and from what its NIC saw.
    pub(super) fn of_qp(record: &QpRecord, faults: &[NicFault]) -> Option<Self> {
        let (peer, index) = (record.peer, record.index);
        let witnessed = faults.iter().find(|fault| fault.qp == QpId { peer, index });
        let reported = |fault: &NicFault| {
            Error::on_qp(
                ErrorKind::Completion(fault.status.unwrap_or(Status::FatalErr)),
                peer,
                index,
            )
        };
        let mut failure =
            Self::of_kernel(Error::from_bits(record.fault).or(witnessed.map(reported))?);
        let mut details = Vec::new();
        if let ErrorKind::Timeout(wait) = failure.error.kind() {
            let receiving = matches!(wait, Wait::Receive | Wait::ReceiveRoom);
            let counters = if receiving { record.receive.counters } else { record.send.counters };
            let (reserved, completed) =
                (counters.reserved.position(), counters.progress.completed());
            details.push(format!(
                "reserved {reserved}, published {}, completed {completed}",
                counters.rung
            ));
        }
        // A flush that the host asked for afterwards says nothing of an earlier error.
        if let Some(fault) =
            witnessed.filter(|fault| fault.status.is_none() || reported(fault) == failure.error)
        {
            details.push(fault.detail.clone());
            failure.standing = if fault.echo { failure.standing } else { Standing::Witnessed };
        }
        failure.detail = (!details.is_empty()).then(|| details.join("; "));
        Some(failure)
    }

    /// The failure that is most likely the cause of the others.
    pub(super) fn first(failures: impl IntoIterator<Item = Self>) -> Option<Self> {
        failures.into_iter().min_by_key(|failure| failure.standing)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)?;
        self.detail.iter().try_for_each(|detail| write!(f, "; {detail}"))
    }
}

impl std::error::Error for Failure {}
