//! Connecting a fabric, opening it to kernels, and closing it.

use crate::call::{Problem, Result, guard, required};
use crate::job::{JOBS, wavebell_job};
use crate::registry::{Registry, lock, lock_unpoisoned};
use crate::settings::{self, wavebell_settings};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use wavebell::inspect::Interface;
use wavebell::{Code, Config, Context, Gpu, GpuKind, Symmetric};
use wavebell_c_device::types::*;

/// One rank's queue pairs and symmetric memory. Calls on one fabric run one at a time.
///
/// Its settings are transport, nic, queue-depth, qps, nics, peers, peer-memory (true or false),
/// timeout (in seconds), fault, device, port, gid-index, service-level, traffic-class, receive-depth,
/// max-buffers, start-index, trace, trace-events, connections (full, remote or rail) and
/// abort-on-rank-failure (false unless given).
pub struct wavebell_fabric;

/// The vendor of a GPU.
pub type wavebell_gpu = u32;
/// Through HIP.
pub const WAVEBELL_AMD: wavebell_gpu = 1;
/// Through the primary context of the CUDA driver, which CUDA's runtime uses too.
pub const WAVEBELL_NVIDIA: wavebell_gpu = 2;

/// Something on the heap that the caller holds by its address.
pub(crate) struct Allocation {
    pub(crate) array: Symmetric<u8>,
    /// For the record of a team or an exchange, the memory that the record refers to.
    pub(crate) memory: Option<Symmetric<u8>>,
}

pub(crate) struct State {
    pub(crate) context: Context,
    pub(crate) allocations: BTreeMap<wavebell_addr, Allocation>,
    /// It is set by wavebell_lend and cleared by wavebell_finish.
    is_open_to_kernels: bool,
    _gpu: Arc<Gpu>,
}

/// A call that has waited for the lock finds `None` if the fabric was closed meanwhile.
static FABRICS: Registry<wavebell_fabric, Mutex<Option<State>>> = Registry::new("fabric");

impl State {
    /// Refuses a call unless the fabric is open to kernels, or is not, as the call needs.
    pub(crate) fn require_open(&self, needed: bool) -> Result<()> {
        match (self.is_open_to_kernels, needed) {
            (true, false) => {
                Err(Problem::refused("kernels have the fabric: call wavebell_finish first"))
            }
            (false, true) => {
                Err(Problem::refused("no kernel has the fabric: call wavebell_lend first"))
            }
            _ => Ok(()),
        }
    }
}

/// Runs a call's `work` on a fabric, under its lock.
pub(crate) fn on_fabric(
    fabric: *const wavebell_fabric,
    work: impl FnOnce(&mut State) -> Result<()>,
) -> wavebell_status {
    guard(|| {
        let closed = || Problem::new(WAVEBELL_BAD_HANDLE, "the fabric has been closed");
        let entry = FABRICS.get(fabric)?;
        work(lock_unpoisoned(&entry)?.as_mut().ok_or_else(closed)?)
    })
}

/// The fabrics on a GPU share it, so that none frees memory while another's kernels run.
fn open(gpu: wavebell_gpu, ordinal: u32) -> Result<Arc<Gpu>> {
    static OPEN: Mutex<BTreeMap<(wavebell_gpu, u32), Weak<Gpu>>> = Mutex::new(BTreeMap::new());
    let kind = match gpu {
        WAVEBELL_AMD => GpuKind::Amd,
        WAVEBELL_NVIDIA => GpuKind::Nvidia,
        _ => return Err(Problem::refused("the GPU is neither WAVEBELL_AMD nor WAVEBELL_NVIDIA")),
    };
    let mut open = lock(&OPEN);
    let known = open.entry((gpu, ordinal)).or_default();
    let gpu =
        known.upgrade().map_or_else(|| Gpu::open(kind, ordinal, &Code::None).map(Arc::new), Ok)?;
    *known = Arc::downgrade(&gpu);
    Ok(gpu)
}

/// Makes this rank's queue pairs for GPU number `ordinal`, and connects them, together with all
/// ranks. Calls on the fabric may make that GPU the calling thread's current one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_connect(
    job: *const wavebell_job,
    gpu: wavebell_gpu,
    ordinal: u32,
    settings: wavebell_settings,
    fabric: *mut *mut wavebell_fabric,
) -> wavebell_status {
    // SAFETY: the caller guarantees a valid list of settings, and `fabric` is checked for null.
    guard(|| unsafe {
        let job = Arc::clone(&*JOBS.get(job)?);
        let place = required(fabric, "the place for the fabric")?;
        let (config, gpu) = (settings::read(settings, Config::set)?, open(gpu, ordinal)?);
        let context = Context::connect_for(Interface::C, job, &gpu, &config)?;
        let allocations = BTreeMap::new();
        let state = State { context, allocations, is_open_to_kernels: false, _gpu: gpu };
        place.write(FABRICS.add(Mutex::new(Some(state))));
        Ok(())
    })
}

/// Opens the fabric to the caller's kernels until wavebell_finish, for any number of launches.
/// `*net` is the same every time, so a graph can hold it. It is not collective.
///
/// Meanwhile memory, teams and exchanges can be made, for kernels that start afterwards. They cannot
/// be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_lend(
    fabric: *mut wavebell_fabric,
    net: *mut *const wavebell_net,
) -> wavebell_status {
    on_fabric(fabric, |state| {
        let place = required(net, "the place for the net")?;
        state.require_open(false)?;
        state.context.forget_errors()?;
        let handle = state.context.handle()?;
        state.is_open_to_kernels = true;
        // SAFETY: the caller guarantees that `net` is null or writable, and it is not null.
        unsafe { place.write(std::ptr::without_provenance(bytemuck::cast(handle))) };
        Ok(())
    })
}

/// Fails every queue pair of a fabric that is open to kernels, so that their waits end now.
#[unsafe(no_mangle)]
pub extern "C" fn wavebell_cancel(fabric: *mut wavebell_fabric) -> wavebell_status {
    on_fabric(fabric, |state| state.require_open(true).map(|()| state.context.abort()))
}

/// Undoes wavebell_lend, once the caller has waited for its kernels. It fails if any call of theirs
/// did, or if a queue pair has failed, and wavebell_last_error then names the peer and the cause.
#[unsafe(no_mangle)]
pub extern "C" fn wavebell_finish(fabric: *mut wavebell_fabric) -> wavebell_status {
    on_fabric(fabric, |state| {
        state.require_open(true)?;
        state.is_open_to_kernels = false;
        state.context.revoke_handle()?;
        Ok(state.context.wait()?)
    })
}

/// Waits until the NICs of all ranks have finished, and disconnects; after a failure it does not
/// wait. No kernel may be using the fabric, which is gone with all its memory whatever the status.
#[unsafe(no_mangle)]
pub extern "C" fn wavebell_close(fabric: *mut wavebell_fabric) -> wavebell_status {
    guard(|| {
        let entry = FABRICS.remove(fabric)?;
        let Some(state) = lock(&entry).take() else { return Ok(()) };
        drop(lock_unpoisoned(&entry)?);
        state.context.revoke_handle()?;
        Ok(state.context.close()?)
    })
}
