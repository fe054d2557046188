//! A PE's context, and the memory that the library keeps on its heap.

use crate::failure::{Watched, Watcher};
use crate::pe::{Pe, Runtime};
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wavebell::inspect::HostFlag;
use wavebell::{Code, Context, Error, Gpu, GpuKind, Result, Symmetric, Team};
use wavebell_shmem_device::State;

/// The bytes through which the host's own memory and the results of its calls pass.
pub const STAGING_BYTES: u64 = 1 << 20;

pub struct Connection {
    pub watched: Arc<Watched>,
    watcher: Watcher,
    pub runtime: Runtime,
    pub state: State,
    /// A copy of the state, for the host's kernel.
    pub state_on_gpu: Symmetric<State>,
    pub staging: Symmetric<u8>,
    pub result: Symmetric<u64>,
    pub teams: Symmetric<Team>,
    pub team_memory: BTreeMap<usize, Symmetric<u8>>,
    /// The program's arrays, by the address that it has been given.
    pub arrays: BTreeMap<u64, Symmetric<u8>>,
}

/// The folder of this library, where `wavebell cc` has put the host's kernel too.
fn own_folder() -> Result<PathBuf> {
    // SAFETY: zero is valid for the record, and the name that the call leaves there lasts as long as
    // this library is loaded.
    let path = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(own_folder as *const _, &mut found) != 0;
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()))
    };
    let folder = path.and_then(|path| Path::new(path).parent());
    folder.map(PathBuf::from).ok_or_else(|| Error::Gpu("the library cannot find its folder".into()))
}

impl Connection {
    pub fn new(pe: &Pe) -> Result<Self> {
        let kind = if pe.runtime.is_nvidia != 0 { GpuKind::Nvidia } else { GpuKind::Amd };
        let gpu = Gpu::open(kind, pe.runtime.device()?.0, &Code::Folder(own_folder()?))?;
        let context = Context::connect(Arc::clone(&pe.job), &gpu, &pe.settings.config)?;
        let (mut heap, failed) = (context.heap(), HostFlag::new(&gpu)?);
        let heap_len = pe.settings.heap_size.max(2 * STAGING_BYTES);
        heap.use_for_pointers(heap_len)?;
        // It is never freed, so the first segment stays.
        let staging = heap.alloc::<u8>(STAGING_BYTES)?;
        let (result, state_on_gpu) = (heap.alloc(1)?, heap.alloc(1)?);
        let (teams, slots) = (heap.alloc(State::TEAMS)?, heap.alloc::<u32>(State::SLOT_WORDS)?);
        let state = State {
            my_pe: context.rank().0,
            n_pes: context.ranks(),
            handle: context.handle()?,
            net: context.net_record(),
            heap: staging.as_ptr() as u64,
            region: staging.sym().region(),
            family: context.config().nic as u64 + 1,
            heap_len,
            teams: teams.as_ptr() as u64,
            slots: slots.as_ptr() as u64,
            failed: failed.address(),
        };
        state_on_gpu.write(0, &[state])?;
        let watched = Arc::new(Watched::new(context, failed));
        let mut this = Self {
            watcher: Watcher::start(Arc::clone(&watched)),
            watched,
            runtime: pe.runtime,
            state,
            state_on_gpu,
            staging,
            result,
            teams,
            team_memory: BTreeMap::new(),
            arrays: BTreeMap::new(),
        };
        // This fails now if the program was built for another NIC family.
        this.barrier()?;
        pe.members.all().try_for_each(|(number, members)| this.make_team(number, Some(members)))?;
        Ok(this)
    }

    pub fn context(&self) -> &Context {
        &self.watched.context
    }

    /// Waits for the program's kernels, and for all that they have sent.
    pub fn synchronize(&mut self) -> Result<()> {
        Runtime::check((self.runtime.synchronize)(), "finish the program's kernels")?;
        self.barrier()
    }

    /// Waits for all PEs, and disconnects.
    pub fn close(self) -> Result<()> {
        self.watcher.stop();
        self.watched.context.revoke_handle()?;
        Arc::into_inner(self.watched).map_or(Ok(()), |watched| watched.context.close())
    }
}
