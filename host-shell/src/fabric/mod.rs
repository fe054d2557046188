//! A rank's connected queues and registered memory, on which it launches kernels.

mod buffer;
mod failure;
mod heap;
mod launch;
mod loan;
mod peers;
mod queues;
mod recovery;
mod regions;
mod register;
mod sdma;
mod trace;

pub use buffer::{Access, Buffer};
pub use failure::{FailedRequest, Failure, Operation, QueueCounters, likely_cause};
pub use heap::{Heap, Held, MoeShape, Symmetric};
pub use launch::Running;
pub use loan::Loan;
pub use peers::platform_copy;

use crate::gpu::{DeviceMemory, Gpu, Memory, Run};
use crate::job::Job;
use crate::limits::{self, MAX_BUFFER_BYTES};
use crate::sdma::SdmaQueue;
use crate::transport::{self, Counts, Transport, TransportKind};
use crate::{Config, Error, Rank, Region, Result};
use heap::HeapState;
use peers::PeerMemory;
use queues::Queues;
use recovery::Recovery;
use regions::Regions;
use std::fmt;
use std::sync::{Arc, Mutex};
use trace::Trace;

/// One rank's queue pairs and buffers.
///
/// Connecting, allocating, freeing and closing are collective: every rank makes the same calls in
/// the same order. Launches are not.
///
/// A peer's requests fail once this rank's fabric is gone. So [`close`](Self::close) waits for all
/// ranks, and a fabric that is merely dropped leaves at once, as a rank that has failed.
pub struct Fabric {
    // Kernels end before anything that they use goes, even if their `Running` was leaked.
    run: Mutex<Option<Run>>,
    // The trace is written before peers see this rank go, and perhaps have it ended.
    trace: Option<Mutex<Trace>>,
    // The NIC stops before the memory that it may be using goes.
    transport: Arc<dyn Transport>,
    sdma: Option<Mutex<SdmaQueue>>,
    queues: Queues,
    recovery: Recovery,
    regions: Regions,
    heap: HeapState,
    peer_memory: PeerMemory,
    _sink: Arc<Memory>,
    /// The first error that a thread of the launch returned.
    status: DeviceMemory,
    /// What the handle of a loan names.
    loan: DeviceMemory,
    config: Config,
    gpu: Gpu,
    job: Arc<Job>,
}

/// The region of the words that take unwanted results. It lies beyond those that kernels can name.
const SINK: Region = Region(limits::MAX_BUFFERS as u64);

/// Fails on every rank if they differ in a setting.
fn agree(job: &Job, settings: &[(&'static str, u64)]) -> Result<()> {
    let mine: Vec<u64> = settings.iter().map(|(_, value)| *value).collect();
    let all: Vec<u64> = bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::cast_slice(&mine))?);
    let Some(at) = (0..all.len()).find(|&at| all[at] != all[at % mine.len()]) else {
        return Ok(());
    };
    Err(Error::setting(
        settings[at % mine.len()].0,
        format!("ranks 0 and {} differ in it", at / mine.len()),
    ))
}

/// The ranks that this one names, or that name it, in order.
fn peers(job: &Job, config: &Config) -> Result<Vec<Rank>> {
    let mut named = vec![u8::from(config.peers.is_none()); job.size() as usize];
    config.peers.iter().flatten().for_each(|peer| named[peer.index()] = 1);
    let naming = job.all_to_all(&named)?;
    Ok((0..job.size())
        .map(Rank)
        .filter(|peer| named[peer.index()] | naming[peer.index()] != 0)
        .collect())
}

impl Fabric {
    /// Makes this rank's queue pairs and connects them, together with all ranks.
    pub fn connect(job: impl Into<Arc<Job>>, gpu: &Gpu, config: &Config) -> Result<Self> {
        let (job, config) = (job.into(), &config.resolved()?);
        config.check(job.size())?;
        agree(&job, &config.common())?;
        let peers = peers(&job, config)?;
        let transport = transport::connect(&job, gpu, config, &peers)?;
        let peer_memory = PeerMemory::new(&job, gpu, config, &peers, &*transport)?;
        let sink = Arc::new(transport.alloc(gpu, 8)?);
        let sinks = transport.register(&job, SINK, &sink, Access::Full)?;
        let trace = Trace::open(&job, gpu, config)?;
        let log = trace.as_ref().map_or(0, Trace::address);
        let queues = Queues::new(gpu, config, &*transport, job.rank(), &sinks, log)?;
        let status = DeviceMemory::new(gpu, &[0u64])?;
        let loan = DeviceMemory::uninitialised(gpu, size_of::<wavebell_core::raw::LoanRecord>())?;
        job.barrier()?;
        Ok(Self {
            run: Mutex::default(),
            trace: trace.map(Mutex::new),
            transport,
            sdma: None,
            queues,
            recovery: Recovery::new(job.channel()),
            regions: Regions::new(sinks.len()),
            heap: HeapState::default(),
            peer_memory,
            _sink: sink,
            status,
            loan,
            config: config.clone(),
            gpu: gpu.clone(),
            job,
        })
    }

    /// The job, for its collectives on the host.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.job.rank()
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.job.size()
    }

    /// Where kernels run.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// How requests travel.
    pub fn transport(&self) -> TransportKind {
        self.transport.kind()
    }

    /// The entries in each send queue's ring: the least that the NIC allows for what was asked.
    pub fn queue_depth(&self) -> u32 {
        self.config.send_ring().0
    }

    /// What this rank's NICs have done, once they have finished what has been rung, if the
    /// transport counts it.
    pub fn counts(&self) -> Option<Counts> {
        self.transport.settle();
        self.transport.counts()
    }

    /// Allocates and registers `len` zeroed bytes, together with all ranks. Their sizes may differ.
    pub fn alloc(&mut self, len: u64) -> Result<Buffer> {
        self.alloc_with(len, Access::Full)
    }

    /// [`Self::alloc`], with limits on what NICs may do with this rank's part.
    pub fn alloc_with(&mut self, len: u64, access: Access) -> Result<Buffer> {
        // Too large a request is too large for the machine too, and so is refused on every rank.
        let shared = self.regions.all().filter_map(|(_, memory)| memory.host());
        let held = shared.filter(|memory| memory.allocated).map(|memory| memory.len() as u64).sum();
        limits::check_more_memory(&self.job, "size", "buffers", len.min(MAX_BUFFER_BYTES), held)?;
        if len > MAX_BUFFER_BYTES {
            return Err(Error::setting(
                "size",
                format!("a buffer has at most {MAX_BUFFER_BYTES} bytes"),
            ));
        }
        self.adopt(self.new_memory(len as usize), access)
    }

    /// Zeroed bytes where this rank's NICs and mapped peers can reach them.
    fn new_memory(&self, len: usize) -> Result<Memory> {
        let allocate = self.peer_memory.allocator();
        allocate.map_or_else(|| self.transport.alloc(&self.gpu, len), |it| it(&self.gpu, len))
    }

    /// Registers `memory` as a buffer, together with all ranks, if all have theirs.
    fn adopt(&mut self, memory: Result<Memory>, access: Access) -> Result<Buffer> {
        let memory = Arc::new(transport::together(&self.job, memory)?);
        let region = self.regions.vacancy()?;
        let mut records = self.transport.register(&self.job, region, &memory, access)?;
        let mapped = self.peer_memory.map(&self.job, region, &memory, access, &mut records);
        mapped.inspect_err(|_| self.transport.deregister(region))?;
        self.regions.set(region, Some((Arc::clone(&memory), records)));
        Ok(Buffer { region, memory })
    }

    /// Frees a buffer, together with all ranks, once their NICs have finished what has been rung.
    pub fn free(&mut self, buffer: Buffer) -> Result<()> {
        if !self.regions.holds(buffer.region, &buffer.memory) {
            return Err(Error::setting("buffer", "it is of another fabric"));
        }
        self.end_run();
        self.transport.settle();
        agree(&self.job, &[("buffer", buffer.region.0)])?;
        self.release(&[buffer.region])
    }

    /// Lets go of all ranks' parts of `regions`, which no rank uses any more.
    fn release(&mut self, regions: &[Region]) -> Result<()> {
        for &region in regions {
            self.transport.deregister(region);
            self.peer_memory.unmap(region);
        }
        // A GPU's memory may not be freed while another process has it open.
        let closed = self.job.barrier();
        regions.iter().for_each(|&region| self.regions.set(region, None));
        Ok(closed?)
    }

    /// Waits for all ranks, whose NICs have settled, and lets go of all buffers.
    fn leave(&mut self) -> Result<()> {
        self.end_run();
        self.trace.iter().try_for_each(|trace| crate::sync::lock(trace).finish())?;
        self.job.barrier()?;
        self.release(&self.regions.all().map(|(region, _)| region).collect::<Vec<_>>())
    }

    /// Waits until the NICs of all ranks have finished what has been rung, and disconnects. It
    /// returns the failure of a queue pair, if there is one, without waiting.
    pub fn close(mut self) -> Result<()> {
        Failure::check(self.failures()?)?;
        self.leave()
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Fabric(rank {} of {}, {} on {})",
            self.rank(),
            self.ranks(),
            self.config.nic,
            self.transport()
        )
    }
}

/// Runs `work` on `ranks` ranks that are threads of this process, each with a connected fabric, and
/// returns what each gave, in rank order.
///
/// The fabrics are closed together at the end. If ranks fail, the error is that of the rank where
/// the failure began.
pub fn run_threads<T: Send>(
    ranks: u32,
    gpu: &Gpu,
    config: &Config,
    work: impl Fn(&mut Fabric) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    config.check(ranks)?;
    let rank = |job: Job| {
        let mut fabric = Fabric::connect(job, gpu, config)?;
        let value = work(&mut fabric)?;
        fabric.transport.settle();
        fabric.leave().map(|()| value)
    };
    let jobs = Job::threads(ranks, &crate::job::Options::default())?;
    let mut results: Vec<Result<T>> = std::thread::scope(|scope| {
        let start = |job| std::thread::Builder::new().spawn_scoped(scope, || rank(job));
        let threads: Vec<_> = jobs.into_iter().map(start).collect();
        let finish = |thread: std::io::Result<std::thread::ScopedJoinHandle<'_, _>>| {
            let ended = thread.map_err(Error::os("start a rank's thread"))?.join();
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(finish).collect()
    });
    let is_cause =
        |result: &Result<T>| result.as_ref().is_err_and(|error| error.echo_of().is_none());
    if let Some(cause) = results.iter().position(is_cause) {
        results.swap(0, cause);
    }
    results.into_iter().collect()
}
