//! Launching kernels on a context, and waiting for their end.

use super::Context;
use crate::gpu::{Dispatch, Run};
use crate::os::lock;
use crate::{Error, Family, GpuStream, Kernel, Result, Shape};
use std::collections::HashMap;
use std::sync::MutexGuard;
use wavebell_core::raw::{NetRecord, Parameters, Signature, Thread, enter};
use wavebell_core::with_nic;

/// The most bytes of a kernel's arguments.
const MAX_ARGS: usize = Parameters::MAX_ARGS;

/// A [`Kernel`] without its type.
#[derive(Clone, Copy)]
struct Entry<'a> {
    on_cpu: unsafe fn(&Parameters, Thread<'_>),
    signature: Signature<'a>,
}

impl Entry<'_> {
    fn of<K: Kernel>(nic: Family) -> Self {
        Self { on_cpu: with_nic!(nic, N => enter::<K, N>), signature: Signature::of::<K>() }
    }
}

#[derive(Default)]
pub(super) struct Launches {
    /// The context's own launches, until their end has been waited for.
    pub own: Option<Run>,
    /// Stands for the caller's kernels, while the handle is valid.
    pub external: Option<Run>,
    /// What went wrong in waiting for launches, until it has been returned.
    error: Option<Error>,
    by_name: HashMap<&'static str, Entry<'static>>,
}

impl Launches {
    pub fn result(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Context {
    /// Launches `kernel` after the earlier launches on the same stream. On a GPU it returns at once,
    /// and on the CPU when the kernel starts. An error of an earlier kernel does not stop it.
    ///
    /// With no `stream` it takes the context's own. On the caller's stream it makes no call but the
    /// launch, so the stream may be captured, and the graph replayed until the next
    /// [`wait`](Self::wait). The stream must live until then. Launches on different streams that
    /// overlap must fit on the GPU together, which is not checked.
    pub fn launch<K: Kernel>(
        &self,
        _kernel: K,
        shape: Shape,
        args: K::Args,
        stream: Option<GpuStream>,
    ) -> Result<()> {
        const { assert!(size_of::<K::Args>() <= MAX_ARGS, "arguments take at most 448 bytes") };
        self.push(Entry::of::<K>(self.config.nic), shape, bytemuck::bytes_of(&args), stream)
    }

    /// Makes `kernel` known to [`launch_by_name`](Self::launch_by_name). The CPU needs that, since it
    /// has no loaded code in which to look a name up.
    pub fn add_kernel<K: Kernel>(&self, _kernel: K) {
        lock(&self.launches).by_name.insert(K::NAME, Entry::of::<K>(self.config.nic));
    }

    /// [`launch`](Self::launch) for a caller that does not have the kernel's type. `name` is that of
    /// the kernel's function, and `args` are the bytes of its arguments.
    pub fn launch_by_name(
        &self,
        name: &str,
        shape: Shape,
        args: &[u8],
        stream: Option<GpuStream>,
    ) -> Result<()> {
        self.push(self.entry(name)?, shape, args, stream)
    }

    /// [`launch_by_name`](Self::launch_by_name) as one of the caller's own kernels: the
    /// [handle](Self::handle) must be valid, and no wait covers the stream.
    #[doc(hidden)]
    pub fn launch_for_caller(
        &self,
        name: &str,
        shape: Shape,
        args: &[u8],
        stream: GpuStream,
    ) -> Result<()> {
        self.gpu.launch_on(stream, self.dispatch(self.entry(name)?, shape, args)?)
    }

    fn entry(&self, name: &str) -> Result<Entry<'_>> {
        let added = lock(&self.launches).by_name.get(name).copied();
        let in_code = || Some(Entry { on_cpu: |_, _| {}, signature: self.gpu.signature(name)? });
        added.or_else(in_code).ok_or_else(|| {
            let problem = format!("none named {name:?} has been added or is in the GPU's code");
            Error::setting("kernel", problem)
        })
    }

    fn push(
        &self,
        entry: Entry<'_>,
        shape: Shape,
        args: &[u8],
        stream: Option<GpuStream>,
    ) -> Result<()> {
        let mut launches = lock(&self.launches);
        let dispatch = self.dispatch(entry, shape, args)?;
        let run = self.open_stream(&mut launches, stream)?;
        self.trace.iter().for_each(|trace| lock(trace).name(entry.signature.name));
        run.push(stream, dispatch)
    }

    fn dispatch(
        &self,
        Entry { on_cpu, signature }: Entry<'_>,
        shape: Shape,
        args: &[u8],
    ) -> Result<Dispatch> {
        let Signature { name, args_len, max_threads, .. } = signature;
        let symbol = format!("{name}_{}", self.config.nic);
        self.gpu.check_signature(&symbol, signature)?;
        if args.len() != args_len as usize || args.len() > MAX_ARGS {
            let problem = format!("{name} takes {args_len} bytes, not {}", args.len());
            return Err(Error::setting("args", problem));
        }
        if shape.threads > max_threads {
            let threads = shape.threads;
            let problem =
                format!("a block of {name} has 1 to {max_threads} threads, not {threads}");
            return Err(Error::setting("shape", problem));
        }
        let mut padded = [0; MAX_ARGS];
        padded[..args.len()].copy_from_slice(args);
        let net = lock(&self.published).net();
        let net = NetRecord { blocks: shape.blocks, threads: shape.threads, ..net };
        let parameters =
            Parameters::new(&net, &padded).with_launch(self.status.launch_record(name, shape));
        Ok(Dispatch { symbol, entry: on_cpu, parameters, shape })
    }

    /// Readies the context for a launch on `stream`, which the next wait then covers.
    fn open_stream<'a>(
        &self,
        launches: &'a mut Launches,
        stream: Option<GpuStream>,
    ) -> Result<&'a mut Run> {
        if self.queues.has_pending_rewrites() {
            launches.own.as_mut().map_or(Ok(()), Run::wait)?;
            self.queues.apply_rewrites()?;
        }
        if launches.own.is_none() {
            self.begin(launches)?;
            self.queues.set_busy(true);
        }
        let run = launches.own.get_or_insert_with(|| self.gpu.run());
        run.add_stream(stream).map(|_| run)
    }

    /// Starts a span of the trace, unless kernels may be running already.
    pub(super) fn begin(&self, launches: &Launches) -> Result<()> {
        self.queues.sdma().map_or(Ok(()), |sdma| sdma.check())?;
        if launches.own.is_none() && launches.external.is_none() {
            self.trace.iter().for_each(|trace| lock(trace).begin());
        }
        Ok(())
    }

    /// Waits for the context's own kernels and their SDMA copies. Every step is taken whichever
    /// fails, and the first error is kept for [`Launches::result`].
    pub(super) fn end(&self, launches: &mut Launches) {
        let mut result = launches.own.take().map_or(Ok(()), |mut run| run.wait());
        result = result.and(self.queues.apply_rewrites());
        if launches.external.is_none() && self.queues.is_busy() {
            result = result.and(self.queues.sdma().map_or(Ok(()), |sdma| sdma.drain()));
            self.queues.set_busy(false);
            result = result.and(self.trace.iter().try_for_each(|trace| lock(trace).end()));
        }
        launches.error = launches.error.take().or(result.err());
    }

    /// Waits for the context's kernels and for all that any kernel has posted. No kernel starts
    /// while the result is held.
    pub(super) fn quiesce(&self) -> Result<MutexGuard<'_, Launches>> {
        let mut launches = lock(&self.launches);
        self.end(&mut launches);
        if launches.external.is_some() {
            self.queues.sdma().map_or(Ok(()), |sdma| sdma.drain())?;
        }
        self.queues.drain().map(|_| launches)
    }

    /// Whether all kernels that the context has launched have ended.
    pub fn is_done(&self) -> Result<bool> {
        lock(&self.launches).own.as_mut().map_or(Ok(true), Run::is_done)
    }

    /// Waits for the context's kernels, and keeps their errors for a later call.
    pub(crate) fn join_kernels(&self) {
        self.end(&mut lock(&self.launches));
    }

    /// Waits for the context's kernels, and forgets the errors that they have returned.
    #[doc(hidden)]
    pub fn forget_errors(&self) -> Result<()> {
        self.join_kernels();
        lock(&self.launches).error = None;
        self.status.take(self.rank()).map(drop)
    }

    /// Makes the next wait cover all of `stream`.
    pub(crate) fn add_stream(&self, stream: Option<GpuStream>) -> Result<()> {
        self.open_stream(&mut lock(&self.launches), stream).map(drop)
    }
}
