//! The owned [`Context`]: a rank's queue pairs and memory, and the kernels that use them.

mod buffer;
pub mod cause;
mod check;
mod diagnostics;
mod drain;
mod handle;
mod heap;
mod launch;
mod memory;
mod peers;
mod queues;
mod recovery;
mod regions;
mod rings;
mod sdma;
mod status;
mod stream;
mod timeouts;
mod topology;
mod trace;
mod watchdog;

pub use buffer::Buffer;
pub use cause::Cause;
pub use heap::{Heap, Held, MoeShape, Symmetric};
pub use peers::platform_copy;
pub use stream::StreamCalls;
pub(crate) use topology::Topology;

use crate::error::Origin;
use crate::gpu::Gpu;
use crate::job::Job;
use crate::os::{Ticker, lock};
use crate::transport::{self, Counts, Loopback, QpId};
use crate::{Config, Error, Failure, LinkOptions, NicHandler, Rank, Result, TransportKind};
use diagnostics::Status;
use handle::Published;
use launch::Launches;
use memory::Memories;
use queues::{Queues, TableInputs};
use recovery::Recovery;
use std::fmt;
use std::sync::{Arc, Mutex};
use timeouts::Timeouts;
use topology::Peers;
use trace::Trace;

/// One rank's queue pairs and symmetric memory, as a value that any thread may use.
///
/// Connecting, allocating, freeing and closing are collective: every rank makes the same calls in
/// the same order. No other call is. A launch returns at once, and [`wait`](Self::wait) gives its
/// result. Kernels that the caller launches itself get the context through [`handle`](Self::handle).
///
/// ```
/// use wavebell::job::{Job, Options};
/// use wavebell::{Config, Context, Gpu, Net, Nic, Rank, Shape, Sym, kernel};
///
/// fn greet<N: Nic>(net: Net<N>, word: Sym<u64>) -> wavebell_core::Result<()> {
///     net.peer(Rank(0))?.put_value(word, 7)
/// }
/// kernel!(Greet = greet(Sym<u64>));
///
/// // Without a launcher, the job has one rank.
/// let context = Context::connect(Job::join(&Options::default())?, &Gpu::cpu(), &Config::default())?;
/// let word = context.heap().alloc::<u64>(1)?;
/// context.launch(Greet, Shape::new(1, 1), word.sym(), None)?;
/// context.drain()?;
/// assert_eq!(word.to_vec()?, [7]);
/// context.close()?;
/// # Ok::<(), wavebell::Error>(())
/// ```
///
/// A peer's requests fail once this rank's context is gone. So [`close`](Self::close) waits for all
/// ranks. Dropping a context instead aborts its kernels and leaves at once, like a failed rank.
#[doc(alias = "shmem_ctx_t")]
pub struct Context {
    // Fields are dropped in this order. Kernels end before anything that they use goes. The trace
    // is written before peers see this rank go. The NIC stops before the memory that it may use.
    //
    // Locks are taken in this order: `memories`, `recovery`, `launches`, then any other.
    watchdog: Option<Ticker>,
    launches: Mutex<Launches>,
    published: Mutex<Published>,
    trace: Option<Mutex<Trace>>,
    queues: Arc<Queues>,
    recovery: Recovery,
    memories: Mutex<Memories>,
    status: Status,
    timeouts: Timeouts,
    peers: Peers,
    interface: Interface,
    config: Config,
    gpu: Gpu,
    job: Arc<Job>,
}

/// The interface through which a context is used. The two older ones keep what they have promised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    /// [`Context`] itself.
    Context,
    /// [`Fabric`](crate::Fabric), whose transport errors are text.
    Fabric,
    /// The C ABI, whose addresses have room for short region tags only.
    C,
}

impl Interface {
    fn adapt(self, error: Error) -> Error {
        if self == Self::Fabric { error.untyped() } else { error }
    }
}

/// The family is that of the NICs that this machine's GPUs get, or else mlx5.
impl Default for Config {
    fn default() -> Self {
        Self::for_family(crate::discover::local_family(&LinkOptions::default()).unwrap_or_default())
    }
}

impl Context {
    /// Creates this rank's queue pairs and connects them, together with all ranks.
    #[doc(alias = "shmem_init")]
    pub fn connect(job: impl Into<Arc<Job>>, gpu: &Gpu, config: &Config) -> Result<Self> {
        Self::connect_for(Interface::Context, job.into(), gpu, config)
    }

    #[doc(hidden)]
    pub fn connect_for(
        interface: Interface,
        job: Arc<Job>,
        gpu: &Gpu,
        config: &Config,
    ) -> Result<Self> {
        let mut config = config.resolved(job.size())?;
        job.agree(&config.common())?;
        let peers = Peers::new(&job, &config)?;
        config.connections = peers.connections;
        let timeouts = Timeouts::start(gpu, config.timeout)?;
        let check = |qp: &Loopback<'_>| check::put_and_get(gpu, &config, timeouts.words(), qp);
        let check = check::is_in_code(gpu, &config).then_some(&check as _);
        let transport = transport::connect(&job, gpu, &config, &peers.by_nic(), check)?;
        let (memories, sinks) = Memories::new(&job, gpu, &config, &peers, &*transport, interface)?;
        let trace = Trace::open(&job, gpu, &config)?;
        let inputs = TableInputs {
            rank: job.rank(),
            by_memory_only: &peers.by_memory_only,
            sinks: &sinks,
            trace: trace.as_ref().map_or(0, Trace::address),
            timeout_words: timeouts.words(),
        };
        let queues = Arc::new(Queues::new(gpu, &config, transport, inputs)?);
        let mut context = Self {
            watchdog: None,
            launches: Mutex::default(),
            published: Mutex::new(Published::new(gpu)?),
            trace: trace.map(Mutex::new),
            queues,
            recovery: Recovery::new(job.channel()),
            memories: Mutex::new(memories),
            status: Status::new(gpu)?,
            timeouts,
            peers,
            interface,
            config,
            gpu: gpu.clone(),
            job,
        };
        context.allocator().publish()?;
        // A fabric allocates its scratch memory with the heap's first array.
        if interface != Interface::Fabric {
            context.allocator().reserve_scratch()?;
        }
        if context.config.abort_on_rank_failure.unwrap_or(interface == Interface::Context) {
            context.watchdog = Some(watchdog::start(&context.job, &context.queues)?);
        }
        context.job.barrier()?;
        Ok(context)
    }

    /// The job, for its collectives on the host.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// This rank, which OpenSHMEM calls the PE.
    #[doc(alias = "shmem_my_pe")]
    pub fn rank(&self) -> Rank {
        self.job.rank()
    }

    /// The number of ranks.
    #[doc(alias = "shmem_n_pes")]
    pub fn ranks(&self) -> u32 {
        self.job.size()
    }

    /// Where kernels run.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The settings, with those from the environment filled in, and the `connections` that apply.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How requests travel.
    pub fn transport(&self) -> TransportKind {
        self.queues.transport.kind()
    }

    /// Who passes this rank's doorbells to the NIC. It is the GPU only on the direct transport.
    pub fn nic_handler(&self) -> NicHandler {
        self.queues.transport.nic_handler()
    }

    /// The number of entries in each send queue: what was asked for, rounded up for the NIC.
    pub fn queue_depth(&self) -> u32 {
        let of_peer = |peer| self.queues.transport.resources(QpId { peer: Rank(peer), index: 0 });
        (0..self.ranks()).find_map(of_peer).map_or(self.config.send_ring(), |qp| qp.send.depth).0
    }

    /// What this rank's NICs have done, once they have finished all that has been posted. The
    /// direct transport does not count.
    pub fn counts(&self) -> Option<Counts> {
        self.queues.transport.drain();
        self.queues.transport.counts()
    }

    /// [Drains](Self::drain) this rank's queues, waits for all ranks to do so, and disconnects. If
    /// draining fails, it returns that error without waiting.
    #[doc(alias = "shmem_finalize")]
    pub fn close(self) -> Result<()> {
        self.disconnect(|_| true)
    }

    /// [`Self::close`] for a caller that may have handled errors. A failure does not count if the
    /// caller has been told of it, nor does a flush, which follows from a failure elsewhere.
    pub(crate) fn close_after_errors(self) -> Result<()> {
        self.disconnect(|it| it.origin != Origin::Flushed && !self.queues.was_reported(it))
    }

    fn disconnect(&self, is_error: impl Fn(&Failure) -> bool) -> Result<()> {
        self.quiesce()?.result()?;
        let mut failures = self.all_failures(true)?;
        failures.extend(self.awaited_reconnections(&failures));
        failures.retain(&is_error);
        Failure::check(failures)?;
        self.trace.iter().try_for_each(|trace| lock(trace).finish())?;
        self.job.barrier()?;
        // No rank posts a receive any more, so a request that still waits for its peer is lost.
        let mut lost = self.stuck_requests()?;
        lost.retain(&is_error);
        self.allocator().release_all()?;
        Failure::check(lost)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_done().is_ok_and(|is_done| !is_done) {
            self.abort();
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, ranks, nic) = (self.rank(), self.ranks(), self.config.nic);
        write!(f, "Context(rank {rank} of {ranks}, {nic} on {})", self.transport())
    }
}
