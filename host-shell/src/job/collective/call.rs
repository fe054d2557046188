//! What a rank has called, so that its peers can compare it with their own call.

use crate::Rank;
use crate::job::Fault;
use crate::job::error::Failure;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

/// A collective, with the arguments on which all ranks must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Join,
    Barrier,
    AllGather {
        len: usize,
    },
    AllToAll {
        len: usize,
    },
    Broadcast {
        root: u32,
        len: usize,
    },
    Sum,
    HostBarrier,
    HostSum,
    /// Gathers every rank's call, after it has turned out that they differ.
    Inquest,
}

impl Operation {
    pub fn is_job_wide(self) -> bool {
        !matches!(self, Self::HostBarrier | Self::HostSum)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Join => write!(f, "the start of the job"),
            Self::Barrier => write!(f, "barrier"),
            Self::AllGather { len } => write!(f, "all_gather of {len} bytes"),
            Self::AllToAll { len } => write!(f, "all_to_all of {len} bytes"),
            Self::Broadcast { root, len } => write!(f, "broadcast of {len} bytes from rank {root}"),
            Self::Sum => write!(f, "sum"),
            Self::HostBarrier => write!(f, "host_barrier"),
            Self::HostSum => write!(f, "host_sum"),
            Self::Inquest => write!(f, "the comparison of calls"),
        }
    }
}

/// Stands in every message, so that calls which follow each other cannot mix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// The job-wide collectives before this one.
    pub number: u64,
    pub operation: Operation,
}

impl Call {
    pub fn is_job_wide(&self) -> bool {
        self.operation.is_job_wide()
    }
}

/// Finds the first rank whose value is not the commonest, and the first whose value is. Of values
/// that are equally common, the one that comes first counts as right.
pub fn odd_one_out<T: Copy + Eq + std::hash::Hash>(values: &[(Rank, T)]) -> Option<[(Rank, T); 2]> {
    let mut counts = HashMap::new();
    for (_, value) in values {
        *counts.entry(value).or_insert(0usize) += 1;
    }
    let usual = values.iter().min_by_key(|(_, value)| Reverse(counts[value]))?;
    let odd = values.iter().find(|(_, value)| *value != usual.1)?;
    Some([*odd, *usual])
}

/// The failure, if these ranks have made different calls.
pub fn mismatch(calls: &[(Rank, Call)]) -> Option<Failure> {
    let [(rank, odd), (witness, usual)] = odd_one_out(calls)?;
    let detail =
        format!("called {} while rank {witness} called {}", odd.operation, usual.operation);
    Some(Failure::new(rank, Fault::Mismatch, detail))
}
