//! The functions that the headers call.

use crate::connection::Connection;
use crate::failure::{FAREWELL, end_with, leave, warn};
use crate::pe::{Pe, Publish, Runtime, process};
use crate::settings::Settings;
use crate::teams::{Members, Strided};
use std::ffi::{CStr, c_int, c_void};
use std::sync::{Arc, Mutex, PoisonError};
use wavebell::job::{Job, Options, UniqueId};
use wavebell::{Error, GpuStream, Rank, Result};
use wavebell_shmem_device::Request;

/// How the PEs find each other, if not through their launcher: by an id, or else by an all-gather.
#[repr(C)]
pub struct Bootstrap<'a> {
    rank: u32,
    size: u32,
    id: Option<&'a [u8; UniqueId::LEN]>,
    all_gather: Option<unsafe extern "C" fn(*mut c_void, *const u8, *mut u8, usize) -> c_int>,
    argument: *mut c_void,
}

/// The ids that were made here, whose rendezvous stay open until this process joins with them.
static OPEN_IDS: Mutex<Vec<UniqueId>> = Mutex::new(Vec::new());

impl Bootstrap<'_> {
    /// # Safety
    /// The all-gather takes the argument, and touches only the bytes that it is given.
    unsafe fn join(&self, options: &Options) -> Result<Job> {
        let rank = Rank(self.rank);
        if let Some(bytes) = self.id {
            let mut open = OPEN_IDS.lock().unwrap_or_else(PoisonError::into_inner);
            let ours = open.extract_if(.., |id| id.to_bytes() == *bytes).next();
            let id = ours.map_or_else(|| UniqueId::from_bytes(bytes), Ok)?;
            return Ok(Job::with_id(&id.with_size(self.size)?, rank, options)?);
        }
        let Some(all_gather) = self.all_gather else { return Ok(Job::join(options)?) };
        // SAFETY: the caller guarantees the function, and `all` has as many bytes for each PE.
        let gather = |mine: &[u8], all: &mut [u8]| match unsafe {
            all_gather(self.argument, mine.as_ptr(), all.as_mut_ptr(), mine.len())
        } {
            0 => Ok(()),
            status => Err(format!("error {status}")),
        };
        Ok(Job::with_all_gather(rank, self.size, options, gather)?)
    }
}

fn or_end<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| end_with(|| format!("error: {error}")))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_unique_id(bytes: &mut [u8; UniqueId::LEN]) {
    let id = or_end(UniqueId::for_any_size().map_err(Error::from));
    *bytes = id.to_bytes();
    OPEN_IDS.lock().unwrap_or_else(PoisonError::into_inner).push(id);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavebell_shmem_join(runtime: &Runtime, bootstrap: &Bootstrap<'_>) {
    let mut process = process();
    if process.pe.is_some() {
        return;
    }
    // SAFETY: the header gives a C string, and an all-gather that keeps to its bytes.
    let (settings, job) = unsafe {
        let settings = or_end(Settings::read(&CStr::from_ptr(runtime.settings).to_string_lossy()));
        let job = or_end(bootstrap.join(&settings.options));
        (settings, job)
    };
    let (members, job) = (Members::predefined(&job, settings.config.peer_memory), Arc::new(job));
    process.pe = Some(Pe { job, runtime: *runtime, settings, members, users: 0, connection: None });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_has_joined() -> c_int {
    process().pe.is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_initialize(may_choose_gpu_later: c_int) {
    /// A program that ends without finalising must not hide that a call has failed.
    extern "C" fn at_exit() {
        let process = process();
        process.pe.iter().flat_map(|pe| &pe.connection).for_each(|it| it.watched.check());
    }
    process().call(|pe, modules| {
        pe.users += 1;
        if may_choose_gpu_later == 0 || pe.has_chosen_gpus()? {
            pe.connect(modules)?;
        }
        Ok(())
    });
    // SAFETY: the function has no condition, and a library that is unloaded takes it along.
    unsafe { libc::atexit(at_exit) };
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_finalize() {
    let mut process = process();
    let is_last = process.call(|pe, _| {
        pe.users = pe.users.saturating_sub(1);
        pe.connection.as_mut().map_or_else(|| Ok(pe.job.barrier()?), Connection::synchronize)?;
        Ok(pe.users == 0)
    });
    if let Some(connection) = process.pe.take_if(|_| is_last).and_then(|pe| pe.connection) {
        process.modules.iter().for_each(|publish| publish(&bytemuck::Zeroable::zeroed()));
        or_end(connection.close());
    }
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_exit(status: c_int) -> ! {
    if let Some(Pe { job, .. }) = &process().pe {
        job.abort(job.rank(), &format!("has ended the job with status {status}"));
        std::thread::sleep(FAREWELL);
    }
    leave(status)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavebell_shmem_refuse(why: *const std::ffi::c_char) -> ! {
    // SAFETY: the header gives a C string.
    end_with(|| format!("error: {}", unsafe { CStr::from_ptr(why) }.to_string_lossy()))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_add_module(publish: Publish) {
    let mut process = process();
    process.modules.push(publish);
    process.pe.iter().flat_map(|pe| &pe.connection).for_each(|it| publish(&it.state));
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_remove_module(publish: Publish) {
    process().modules.retain(|&known| !std::ptr::fn_addr_eq(known, publish));
}

/// Memory that cannot be had gives a null pointer, as OpenSHMEM says.
fn or_null(address: Result<u64>) -> Result<u64> {
    match address {
        Err(error) if !matches!(error, Error::Job(_)) => {
            warn(format_args!("no symmetric memory: {error}"));
            Ok(0)
        }
        other => other,
    }
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_allocate(len: u64, alignment: u64) -> u64 {
    process().call(|pe, modules| or_null(pe.connect(modules)?.allocate(len, alignment)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavebell_shmem_register(start: *mut u8, len: u64) -> u64 {
    process().call(|pe, modules| {
        // SAFETY: the program keeps the bytes until it frees them here.
        or_null(unsafe { pe.connect(modules)?.register(start, len) }.map(|()| start as u64))
    })
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_free(address: u64) {
    process()
        .call(|pe, modules| if address == 0 { Ok(()) } else { pe.connect(modules)?.free(address) });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_bytes_from(address: u64) -> u64 {
    process().call(|pe, modules| Ok(pe.connect(modules)?.bytes_from(address)))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_split(
    parent: c_int,
    start: c_int,
    stride: c_int,
    size: c_int,
    most: c_int,
    team: &mut c_int,
) -> c_int {
    let which = (parent, Strided { start, stride, size });
    let made = process().call(|pe, modules| pe.split(modules, which, most as usize));
    *team = made.unwrap_or(-1);
    made.is_none().into()
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_destroy(team: c_int) {
    process().call(|pe, _| {
        pe.destroy(team);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_host_member(team: c_int) -> c_int {
    process().call(|pe, _| Ok(pe.members.number_of(Some(&pe.job.rank()), team)))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_host_members(team: c_int) -> c_int {
    process()
        .call(|pe, _| Ok(Some(pe.members.of(team).len() as c_int).filter(|&n| n > 0).unwrap_or(-1)))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_host_translate(from: c_int, member: c_int, to: c_int) -> c_int {
    process().call(|pe, _| Ok(pe.members.number_of(pe.members.of(from).get(member as usize), to)))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_host_qps() -> u32 {
    process().call(|pe, _| Ok(pe.settings.config.qps))
}

#[unsafe(no_mangle)]
extern "C" fn wavebell_shmem_barrier() {
    process().call(|pe, modules| pe.connect(modules)?.barrier());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavebell_shmem_run(request: &Request) -> u64 {
    // SAFETY: the program's pointers are valid for the call that it has made.
    process().call(|pe, modules| unsafe { pe.connect(modules)?.run(*request) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wavebell_shmem_enqueue(request: &Request, stream: *mut c_void) {
    // SAFETY: the program gives one of its streams, which is used only during this call.
    let stream = unsafe { GpuStream::from_raw(stream) };
    process().call(|pe, modules| pe.connect(modules)?.enqueue(*request, stream));
}
