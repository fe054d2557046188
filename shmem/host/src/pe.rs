//! This process as a PE: its job, and its connection once it has a GPU.

use crate::connection::Connection;
use crate::failure::end_with;
use crate::settings::Settings;
use crate::teams::Members;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use wavebell::job::Job;
use wavebell::{Error, Result};
use wavebell_shmem_device::State;

/// The calls of the program's own GPU runtime. Those with a status return 0 for success.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Runtime {
    pub is_nvidia: c_int,
    /// The settings that the program was built with.
    pub settings: *const c_char,
    /// Gives the calling thread's device, and the number of devices.
    pub device: extern "C" fn(&mut c_int, &mut c_int) -> c_int,
    pub synchronize: extern "C" fn() -> c_int,
    /// Copies between any memory of the host or the device, and waits for that.
    pub copy: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> c_int,
}

// SAFETY: the text is constant, and any thread may call the runtime.
unsafe impl Send for Runtime {}

impl Runtime {
    pub fn check(status: c_int, step: &str) -> Result<()> {
        let failure = || Error::Gpu(format!("the GPU's runtime could not {step} (error {status})"));
        if status == 0 { Ok(()) } else { Err(failure()) }
    }

    pub fn device(&self) -> Result<(u32, u32)> {
        let (mut current, mut count) = (0, 0);
        Self::check((self.device)(&mut current, &mut count), "name its device")?;
        Ok((current as u32, count as u32))
    }
}

/// Copies a state into one module of the program.
pub type Publish = extern "C" fn(&State);

pub struct Pe {
    pub job: Arc<Job>,
    pub runtime: Runtime,
    pub settings: Settings,
    pub members: Members,
    /// How many of the program's calls to initialise have yet to be finalised.
    pub users: u32,
    pub connection: Option<Connection>,
}

pub struct Process {
    pub pe: Option<Pe>,
    pub modules: Vec<Publish>,
}

/// The host's calls run one at a time.
pub fn process() -> MutexGuard<'static, Process> {
    static PROCESS: Mutex<Process> = Mutex::new(Process { pe: None, modules: Vec::new() });
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    /// Runs a call's `work`, and ends the program if that or any earlier call has failed.
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Pe, &[Publish]) -> Result<T>) -> T {
        let Some(pe) = &mut self.pe else {
            end_with(|| "error: a call came before the library was initialised, or after its end")
        };
        pe.connection.iter().for_each(|connection| connection.watched.check());
        work(pe, &self.modules).unwrap_or_else(|error| match &pe.connection {
            Some(connection) => connection.watched.give_up(&error),
            None => {
                pe.job.abort(pe.job.rank(), &format!("failed: {error}"));
                end_with(|| format!("error: {error}"))
            }
        })
    }
}

impl Pe {
    /// Connects on the calling thread's device, together with all PEs, unless that has been done.
    pub fn connect(&mut self, modules: &[Publish]) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::new(self)
                .inspect(|new| modules.iter().for_each(|publish| publish(&new.state)))?,
        };
        Ok(self.connection.insert(connection))
    }

    /// Whether the program has chosen its GPUs, or has none to choose. Only the first cannot be told
    /// from no choice.
    pub fn has_chosen_gpus(&self) -> Result<bool> {
        let (current, count) = self.runtime.device()?;
        let all = self.job.all_gather(&[u8::from(current != 0), u8::from(count == 1)])?;
        Ok(all.chunks(2).any(|pe| pe[0] == 1) || all.chunks(2).all(|pe| pe[1] == 1))
    }
}
