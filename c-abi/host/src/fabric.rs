//! Connecting a fabric, lending it to kernels, and closing it.

use crate::call::{Problem, Result, guard, required};
use crate::heap::Arrays;
use crate::job::{JOBS, wavebell_job};
use crate::registry::{Registry, lock, take_turn};
use crate::settings::{self, wavebell_settings};
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use wavebell::{Code, Fabric, Gpu, GpuKind, Loan};
use wavebell_c_device::types::*;

/// One rank's queue pairs and symmetric memory. Calls on one fabric take turns.
///
/// Its settings are transport, nic, queue-depth, qps, nics, peers, peer-memory (true or false),
/// timeout (in seconds), fault, device, port, gid-index, service-level and traffic-class.
pub struct wavebell_fabric;

/// The maker of a GPU.
pub type wavebell_gpu = u32;
/// Through HIP.
pub const WAVEBELL_AMD: wavebell_gpu = 1;
/// Through the primary context of the CUDA driver, which CUDA's runtime uses too.
pub const WAVEBELL_NVIDIA: wavebell_gpu = 2;

/// A fabric with what C holds of it. It stays in its box, since the loan borrows from it.
pub(crate) struct State {
    /// It is dropped before the fabric, which nothing else touches while it lasts.
    loan: Option<Loan<'static>>,
    pub(crate) arrays: Arrays,
    fabric: UnsafeCell<Fabric>,
    _gpu: Arc<Gpu>,
}

/// A call that has waited for its turn finds nothing if the fabric was closed meanwhile.
static FABRICS: Registry<wavebell_fabric, Mutex<Option<Box<State>>>> = Registry::new("fabric");

impl State {
    pub(crate) fn fabric(&mut self) -> Result<&mut Fabric> {
        match self.loan {
            Some(_) => Err(Problem::refused("the fabric is lent: call wavebell_finish first")),
            None => Ok(self.fabric.get_mut()),
        }
    }
}

/// Runs a call's `work` on a fabric, in its turn.
pub(crate) fn on_fabric(
    fabric: *const wavebell_fabric,
    work: impl FnOnce(&mut State) -> Result<()>,
) -> wavebell_status {
    guard(|| {
        let closed = || Problem::new(WAVEBELL_BAD_HANDLE, "the fabric has been closed");
        let entry = FABRICS.get(fabric)?;
        work(take_turn(&entry)?.as_mut().ok_or_else(closed)?)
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
    // SAFETY: the contract of every call.
    guard(|| unsafe {
        let job = Arc::clone(&*JOBS.get(job)?);
        let place = required(fabric, "the place for the fabric")?;
        let (config, gpu) = (settings::of_fabric(settings)?, open(gpu, ordinal)?);
        let mut fabric = Fabric::connect(job, &gpu, &config)?;
        // The heap's first array brings the scratch memory that calls of a block need.
        let arrays = Arrays::new(&mut fabric)?;
        let state = State { loan: None, arrays, fabric: fabric.into(), _gpu: gpu };
        place.write(FABRICS.add(Mutex::new(Some(Box::new(state)))));
        Ok(())
    })
}

/// Lets the caller's kernels use the fabric until wavebell_finish, in any number of launches of one
/// dimension. `*net` is the same in every loan, so a graph can hold it. It is not collective.
///
/// Meanwhile memory, teams and exchanges can be neither made nor freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_lend(
    fabric: *mut wavebell_fabric,
    net: *mut *const wavebell_net,
) -> wavebell_status {
    // SAFETY: the contract of every call. The fabric outlives the loan without moving, and
    // `State::fabric` gives it to nobody else meanwhile.
    on_fabric(fabric, |state| unsafe {
        let place = required(net, "the place for the net")?;
        state.fabric()?;
        let loan = state.loan.insert((*state.fabric.get()).lend()?);
        place.write(std::ptr::without_provenance(bytemuck::cast(loan.handle())));
        Ok(())
    })
}

fn not_lent() -> Problem {
    Problem::refused("the fabric is not lent")
}

/// Fails every queue pair of a fabric that is lent, so that its kernels' waits end now.
#[unsafe(no_mangle)]
pub extern "C" fn wavebell_cancel(fabric: *mut wavebell_fabric) -> wavebell_status {
    on_fabric(fabric, |state| state.loan.as_ref().map(Loan::cancel).ok_or_else(not_lent))
}

/// Ends the loan, once the caller has waited for its kernels. It fails if any call of theirs did, or
/// if a queue pair has failed, and wavebell_last_error then names the peer and the cause.
#[unsafe(no_mangle)]
pub extern "C" fn wavebell_finish(fabric: *mut wavebell_fabric) -> wavebell_status {
    on_fabric(fabric, |state| Ok(state.loan.take().ok_or_else(not_lent)?.finish()?))
}

/// Waits until the NICs of all ranks have finished, and disconnects; after a failure it does not
/// wait. No kernel may be using the fabric, which is gone with all its memory whatever the status.
#[unsafe(no_mangle)]
pub extern "C" fn wavebell_close(fabric: *mut wavebell_fabric) -> wavebell_status {
    guard(|| {
        let entry = FABRICS.remove(fabric)?;
        let Some(mut state) = lock(&entry).take() else { return Ok(()) };
        drop(take_turn(&entry)?);
        state.loan.take().map_or(Ok(()), Loan::finish)?;
        Ok(state.fabric.into_inner().close()?)
    })
}
