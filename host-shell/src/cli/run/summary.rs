//! What a job ran on, and what its NICs counted.

use crate::cli::problem::{Result, note};
use serde::Serialize;
use std::fmt;
use wavebell::{Config, Fabric, Fault, Rank};

/// The end of every job's results.
#[derive(Serialize)]
pub struct Summary {
    ranks: u32,
    nic: &'static str,
    transport: String,
    gpu: String,
    gpu_name: String,
    queue_depth: u32,
    #[serde(flatten)]
    counts: Option<Totals>,
}

/// Sums over all ranks, but for the highest index.
#[derive(Serialize)]
struct Totals {
    wqes: u64,
    doorbells: u64,
    end_index: u64,
    wqes_by_nic: Vec<u64>,
}

/// A job that passes under a fault that never fired shows nothing about its error paths.
fn note_idle_faults(faults: &[Fault], me: Rank, requests: u64) {
    for (rank, after) in faults.iter().filter_map(|fault| fault.trigger()) {
        if rank == me && requests <= after {
            note(format_args!(
                "warning: --fault never fired: it waits for {after} requests of rank {rank} to \
                 succeed and one to follow, and that rank made {requests}"
            ));
        }
    }
}

impl Summary {
    /// All ranks call this together.
    pub fn gather(fabric: &Fabric, config: &Config) -> Result<Self> {
        let counts = fabric.counts().map(|counts| {
            note_idle_faults(&config.faults, fabric.rank(), counts.wqes_by_nic.iter().sum());
            let mine =
                [&[counts.doorbells, counts.end_index], counts.wqes_by_nic.as_slice()].concat();
            let all: Vec<u64> = bytemuck::pod_collect_to_vec(
                &fabric.job().all_gather(bytemuck::cast_slice(&mine))?,
            );
            let column = |at: usize| all.iter().skip(at).step_by(mine.len()).copied();
            let wqes_by_nic: Vec<u64> = (2..mine.len()).map(|at| column(at).sum()).collect();
            let end_index = column(1).max().unwrap_or_default();
            Result::<_>::Ok(Totals {
                wqes: wqes_by_nic.iter().sum(),
                doorbells: column(0).sum(),
                end_index,
                wqes_by_nic,
            })
        });
        Ok(Self {
            ranks: fabric.ranks(),
            nic: config.nic.name(),
            transport: fabric.transport().to_string(),
            gpu: fabric.gpu().kind().to_string(),
            gpu_name: fabric.gpu().name().into(),
            queue_depth: fabric.queue_depth(),
            counts: counts.transpose()?,
        })
    }

    /// The WQEs and the doorbells of all ranks, if they were counted.
    pub fn posts(&self) -> Option<(u64, u64)> {
        self.counts.as_ref().map(|counts| (counts.wqes, counts.doorbells))
    }

    /// One line of JSON: the fields of `results`, then the summary's.
    pub fn json(&self, results: impl Serialize) -> String {
        #[derive(Serialize)]
        struct Line<'a, T> {
            #[serde(flatten)]
            results: T,
            #[serde(flatten)]
            summary: &'a Summary,
        }
        crate::cli::json::line(Line { results, summary: self })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nic, transport, gpu_name, queue_depth, .. } = self;
        write!(f, "kernels on {gpu_name}; {transport} {nic} queues of depth {queue_depth}")?;
        self.counts.iter().try_for_each(|counts| {
            write!(f, "; {} WQEs, {} doorbells", counts.wqes, counts.doorbells)
        })
    }
}
