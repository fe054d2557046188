//! A rank's context: joining, waiting without the GIL, symmetric arrays, and the ways to end.

use crate::dlpack::{self, Capsule, Device, Tensor};
use crate::errors::{Error, argument, exception};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use wavebell::build::Source;
use wavebell::job::{Job, Options};
use wavebell::{Code, Config, Gpu, GpuKind, Held, Rank, Sym, Symmetric, Team};

/// How often a wait looks for a signal such as Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
const GPUS: [GpuKind; 5] =
    [GpuKind::Cpu, GpuKind::Amd, GpuKind::Nvidia, GpuKind::SimAmd, GpuKind::SimNvidia];

/// The threads that close contexts which the program has let go of, each with its process.
static CLOSING: Mutex<Vec<(u32, JoinHandle<()>)>> = Mutex::new(Vec::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that only the process which made it drops. A forked child has neither its threads nor its
/// GPU, and shares its sockets with the parent.
pub struct OfProcess<T> {
    value: Option<T>,
    process: u32,
}

impl<T> OfProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.process == std::process::id());
        value.ok_or_else(|| Error::new_err("a forked process cannot use its parent's context"))
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

/// Runs `work` without the GIL. If a signal's handler raises meanwhile, it calls `stop`, which makes
/// the work end, and raises that exception.
fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> wavebell::Result<T> + Send,
    stop: impl Fn() + Send,
) -> PyResult<T> {
    py.detach(move || {
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            thread::Builder::new().spawn_scoped(scope, move || drop(sender.send(work())))?;
            loop {
                match receiver.recv_timeout(SIGNAL_INTERVAL) {
                    Ok(result) => return result.map_err(exception),
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(Error::new_err("a wait has panicked"));
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        let signals = Python::try_attach(|py| py.check_signals());
                        signals.unwrap_or(Ok(())).inspect_err(|_| stop())?;
                    }
                }
            }
        })
    })
}

fn give_up(job: &Job) {
    job.abort(job.rank(), "was interrupted");
}

/// What a context has until it is closed.
pub struct Connection {
    pub context: wavebell::Context,
    arrays: Mutex<Vec<Arc<OfProcess<Symmetric<u8>>>>>,
    pub team: Mutex<Option<Held<Team>>>,
}

impl Connection {
    /// Runs a call that may wait. Ctrl-C ends it, and fails this rank.
    pub fn waiting<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&wavebell::Context) -> wavebell::Result<T> + Send,
    ) -> PyResult<T> {
        let stop = || {
            give_up(self.context.job());
            self.context.abort();
        };
        interruptible(py, || work(&self.context), stop)
    }

    /// Makes a launch. On the CPU it also waits for its end with `wait`, as PyTorch's own calls do.
    pub fn launch(
        &self,
        py: Python<'_>,
        launch: impl FnOnce(&wavebell::Context) -> wavebell::Result<()> + Send,
        wait: impl FnOnce(&wavebell::Context) -> wavebell::Result<()> + Send,
    ) -> PyResult<()> {
        match self.context.gpu().kind() {
            GpuKind::Cpu => {
                self.waiting(py, |context| launch(context).and_then(|()| wait(context)))
            }
            _ => py.detach(|| launch(&self.context)).map_err(exception),
        }
    }

    /// The handle of a tensor that lies in one of the context's symmetric arrays.
    pub fn symmetric(&self, name: &str, tensor: Tensor) -> PyResult<Sym<u8>> {
        let within = |array: &Arc<OfProcess<Symmetric<u8>>>| {
            let array = array.get().ok()?;
            let first = tensor.address.checked_sub(array.as_ptr() as u64);
            array.sym().part(if tensor.len == 0 { 0 } else { first? }, tensor.len).ok()
        };
        let found = lock(&self.arrays).iter().find_map(within);
        found.ok_or_else(|| argument(name, "it is not a symmetric tensor of this context"))
    }
}

#[pyclass(frozen, module = "wavebell._native")]
pub struct Context {
    connection: OfProcess<Mutex<Option<Arc<Connection>>>>,
    pub device: Device,
    #[pyo3(get)]
    transport: String,
}

impl Context {
    pub fn connection(&self) -> PyResult<Arc<Connection>> {
        lock(self.connection.get()?).clone().ok_or_else(|| Error::new_err("the context is closed"))
    }

    /// Takes the connection, unless that has been done.
    fn take(&self) -> PyResult<Option<Connection>> {
        let mut slot = lock(self.connection.get()?);
        slot.take().map(Arc::try_unwrap).transpose().map_err(|shared| {
            *slot = Some(shared);
            Error::new_err("another thread is in a call on this context")
        })
    }
}

#[pymethods]
impl Context {
    #[new]
    fn new(
        py: Python<'_>,
        rank_and_size: (u32, u32),
        all_gather: Py<PyAny>,
        gpu: (String, u32),
        code: Option<PathBuf>,
        settings: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let ((rank, size), (gpu, ordinal)) = (rank_and_size, gpu);
        let kind = GPUS.into_iter().find(|kind| kind.to_string() == gpu);
        let kind = kind.ok_or_else(|| argument("device", format!("there is no GPU {gpu:?}")))?;
        let (mut options, mut config) = (Options::default(), Config::default());
        for (name, value) in &settings {
            match &name[..] {
                "hosts" => options.set(name, value).map_err(|it| argument(name, it.to_string()))?,
                _ => config.set(name, value).map_err(exception)?,
            }
        }
        let mut raised = None;
        let gather = |mine: &[u8], all: &mut [u8]| {
            let call =
                |py: Python<'_>| all_gather.call1(py, (PyBytes::new(py, mine),))?.extract(py);
            let gathered: Vec<u8> =
                Python::attach(call).map_err(|error: PyErr| raised.insert(error).to_string())?;
            all.iter_mut().zip(gathered).for_each(|(to, from)| *to = from);
            Ok::<_, String>(())
        };
        let job = py.detach(|| Job::with_all_gather(Rank(rank), size, &options, gather));
        let job = Arc::new(job.map_err(|error| raised.unwrap_or_else(|| exception(error)))?);
        let connect = || {
            let code =
                code.map_or_else(|| Code::Build(Source::shipped().only(config.nic)), Code::Folder);
            let gpu = Gpu::open(kind, ordinal, &code)
                .inspect_err(|error| job.abort(job.rank(), &format!("has no GPU: {error}")))?;
            let context = wavebell::Context::connect(Arc::clone(&job), &gpu, &config)?;
            if kind != GpuKind::Cpu {
                // While it has given out its handle, a context lets graphs be replayed at any time.
                context.handle()?;
            }
            Ok(context)
        };
        let context = interruptible(py, connect, || give_up(&job))?;
        Ok(Self {
            device: Device::new(kind, ordinal),
            transport: context.transport().to_string(),
            connection: OfProcess::new(Mutex::new(Some(Arc::new(Connection {
                context,
                arrays: Mutex::default(),
                team: Mutex::default(),
            })))),
        })
    }

    /// A capsule of `len` symmetric bytes, which start as zero.
    fn alloc<'py>(&self, py: Python<'py>, len: u64) -> PyResult<Bound<'py, PyAny>> {
        let connection = self.connection()?;
        let array = connection.waiting(py, |context| context.heap().alloc::<u8>(len))?;
        let (address, array) = (array.as_ptr() as u64, Arc::new(OfProcess::new(array)));
        lock(&connection.arrays).push(Arc::clone(&array));
        dlpack::export(py, self.device, (address, len), array)
    }

    /// Copies `new` to the start of what `alloc` has given, and returns all its bytes. PyTorch cannot
    /// reach the memory of a simulated GPU.
    fn write_and_read(&self, capsule: Capsule<'_>, new: &[u8]) -> PyResult<Vec<u8>> {
        let (connection, tensor) =
            (self.connection()?, Tensor::new("array", &capsule, self.device)?);
        let arrays = lock(&connection.arrays);
        let mut arrays = arrays.iter().filter_map(|array| array.get().ok());
        let array = arrays.find(|array| array.as_ptr() as u64 == tensor.address);
        let array = array.ok_or_else(|| argument("array", "it is not from `alloc`"))?;
        array.write(0, new).and_then(|()| array.to_vec()).map_err(exception)
    }

    /// The bytes of every rank, through the hosts' own links.
    fn all_gather_host<'py>(&self, py: Python<'py>, mine: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
        let all =
            self.connection()?.waiting(py, |context| Ok(context.job().all_gather(mine)?))?;
        Ok(PyBytes::new(py, &all))
    }

    /// Launches a one-sided call or a collective. `rank` is its peer or its root.
    fn launch(
        &self,
        py: Python<'_>,
        operation: &str,
        to_and_from: (Capsule<'_>, Capsule<'_>),
        rank_and_value: (u32, u64),
        stream: usize,
    ) -> PyResult<()> {
        let connection = self.connection()?;
        let ((to, from), (rank, value)) = (to_and_from, rank_and_value);
        let handle =
            |name, capsule| connection.symmetric(name, Tensor::new(name, capsule, self.device)?);
        let arrays = [handle("dest", &to)?, handle("source", &from)?];
        crate::stream::launch(py, &connection, operation, arrays, (Rank(rank), value), stream)
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        self.connection()?.waiting(py, wavebell::Context::wait)
    }

    /// Raises any error so far, and waits for no kernel unless there is one.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        let connection = self.connection()?;
        py.detach(|| connection.context.check()).or_else(|error| {
            // Waiting clears a kernel's error, so that it is raised only once.
            self.synchronize(py).and(Err(exception(error)))
        })
    }

    /// Waits for all ranks, and disconnects.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if lock(self.connection.get()?).is_none() {
            return Ok(());
        }
        let met = self.connection()?.waiting(py, |context| {
            context.drain()?;
            Ok(context.job().barrier()?)
        });
        let Some(connection) = self.take()? else { return met };
        py.detach(move || met.and_then(|()| connection.context.close().map_err(exception)))
    }

    /// Closes on another thread, since ranks let go of their contexts in any order.
    fn release(&self) {
        if let Ok(Some(connection)) = self.take()
            && let Ok(thread) = thread::Builder::new().spawn(|| drop(connection.context.close()))
        {
            let mut closing = lock(&CLOSING);
            closing.retain(|(_, thread)| !thread.is_finished());
            closing.push((std::process::id(), thread));
        }
    }

    /// Leaves at once, as a failed rank does.
    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        let connection = self.take()?;
        py.detach(|| drop(connection));
        Ok(())
    }
}

/// Waits at most `seconds` until every released context of this process has closed.
#[pyfunction]
pub fn finish_closing(py: Python<'_>, seconds: f64) {
    let is_done = |(process, thread): &(u32, JoinHandle<()>)| {
        *process != std::process::id() || thread.is_finished()
    };
    let start = Instant::now();
    while !lock(&CLOSING).iter().all(is_done) && start.elapsed().as_secs_f64() < seconds {
        py.detach(|| thread::sleep(SIGNAL_INTERVAL / 10));
    }
}
