//! One-sided calls and collectives that the host puts on a stream.

use super::Context;
use crate::{Collective, Error, GpuKind, GpuStream, Rank, Result, Shape, Signal, Sym, Team};
use bytemuck::Pod;
use wavebell_kernels::stream::{
    CollectiveArgs, StreamCollective, StreamSdma, StreamTransfer, TransferArgs,
};

/// The fewest bytes that are worth a block, and the most blocks that share a put or a get.
const BLOCK_BYTES: u64 = 64 << 10;
const TRANSFER_BLOCKS: u32 = 32;
const THREADS: u32 = 512;

/// Calls that each launch one of wavebell's own kernels on a stream, from [`Context::stream_calls`].
///
/// They return as [`Context::launch`] does, and [`Context::wait`] gives their errors. Each call is
/// complete before the stream goes on. On a GPU the code must have those kernels: it is
/// [`Source::shipped`](crate::build::Source::shipped), or a crate with `use wavebell_kernels as _`.
///
/// ```
/// use wavebell::layout::{Element, Op};
/// use wavebell::{Collective, Config, Gpu, Rank, Reduce};
///
/// let sums = wavebell::run_threads(3, &Gpu::cpu(), &Config::default(), |fabric| {
///     let team = fabric.heap().team_with(&[0, 1, 2].map(Rank), 1, Reduce::Early)?.handle();
///     let values = fabric.heap().alloc::<f32>(2)?;
///     values.write(0, &[1.0, fabric.rank().0 as f32])?;
///     let sum = Collective::AllReduce(Op::Sum, Element::F32);
///     fabric.context().stream_calls(None).collective(team, sum, values.sym(), values.sym())?;
///     fabric.context().wait()?;
///     values.to_vec()
/// })?;
/// assert_eq!(sums, [[3.0, 3.0]; 3]);
/// # Ok::<(), wavebell::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct StreamCalls<'c> {
    context: &'c Context,
    stream: Option<GpuStream>,
}

impl Context {
    /// The calls that go on `stream`, or without one on the context's own.
    #[doc(alias = "on_stream")]
    pub fn stream_calls(&self, stream: Option<GpuStream>) -> StreamCalls<'_> {
        StreamCalls { context: self, stream }
    }
}

impl StreamCalls<'_> {
    /// A launch for this many bytes. The CPU gains nothing from more than one thread.
    fn shape(&self, bytes: u64, most_blocks: u32) -> Shape {
        if self.context.gpu.kind() == GpuKind::Cpu {
            return Shape::new(1, 1);
        }
        Shape::new((bytes / BLOCK_BYTES).min(most_blocks.into()).max(1) as u32, THREADS)
    }

    fn transfer(
        &self,
        operation: u32,
        peer: Rank,
        to: Sym<u8>,
        from: Sym<u8>,
        value: u64,
    ) -> Result<()> {
        if from.len() > to.len() {
            let problem = format!("{} bytes do not fit in {}", from.len(), to.len());
            return Err(Error::setting("array", problem));
        }
        let shape = self.shape(from.len(), TRANSFER_BLOCKS).independent();
        let args = TransferArgs { to, from, value, peer, operation };
        self.context.launch(StreamTransfer, shape, args, self.stream)
    }

    /// Copies all of this rank's `from` to the start of `to` at `peer`.
    #[doc(alias = "nvshmemx_putmem_on_stream")]
    pub fn put<T: Pod>(&self, peer: Rank, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.transfer(TransferArgs::PUT, peer, to.cast(), from.cast(), 0)
    }

    /// Copies all of `from` at `peer` to the start of this rank's `to`.
    #[doc(alias = "nvshmemx_getmem_on_stream")]
    pub fn get<T: Pod>(&self, peer: Rank, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.transfer(TransferArgs::GET, peer, to.cast(), from.cast(), 0)
    }

    /// Changes `word` at `peer`.
    #[doc(alias = "nvshmemx_signal_op_on_stream")]
    pub fn signal(&self, peer: Rank, word: Sym<u64>, signal: Signal) -> Result<()> {
        let (operation, value) = match signal {
            Signal::Set(value) => (TransferArgs::SIGNAL_SET, value),
            Signal::Add(value) => (TransferArgs::SIGNAL_ADD, value),
            _ => return Err(Error::setting("signal", format!("a stream has no {signal:?}"))),
        };
        self.transfer(operation, peer, word.cast(), word.none().cast(), value)
    }

    /// Makes the stream wait until this rank's `word` is `at_least` that value. A timeout names `peer`.
    #[doc(alias = "nvshmemx_signal_wait_until_on_stream")]
    pub fn wait_signal(&self, peer: Rank, word: Sym<u64>, at_least: u64) -> Result<()> {
        self.transfer(TransferArgs::WAIT, peer, word.cast(), word.none().cast(), at_least)
    }

    /// Makes the call of [`Channel::call`](wavebell_core::Channel::call). Large arrays are shared among as
    /// many blocks as `team` has channels. All members must run on GPUs, or all on the CPU.
    pub fn collective<T: Pod>(
        &self,
        team: Team,
        collective: Collective,
        to: Sym<T>,
        from: Sym<T>,
    ) -> Result<()> {
        let shape = self.shape(to.byte_len().max(from.byte_len()), team.channels());
        let args = CollectiveArgs::new(team, collective, to.cast(), from.cast());
        self.context.launch(StreamCollective, shape, args, self.stream)
    }

    /// Makes the call of [`Channel::call_by_sdma`](wavebell_core::Channel::call_by_sdma), which takes one
    /// wave.
    pub fn collective_by_sdma<T: Pod>(
        &self,
        team: Team,
        collective: Collective,
        to: Sym<T>,
        from: Sym<T>,
    ) -> Result<()> {
        let args = CollectiveArgs::new(team, collective, to.cast(), from.cast());
        self.context.launch(
            StreamSdma,
            Shape::new(1, self.context.gpu.wave_width()),
            args,
            self.stream,
        )
    }
}
