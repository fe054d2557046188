//! Ending the program when a call has failed, here or on another PE.

use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use wavebell::inspect::HostFlag;
use wavebell::{Context, Error};

/// How long the job's own thread gets to tell the other PEs why this one ends.
pub const FAREWELL: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_millis(20);

/// Ends the process at once. The GPU's runtime would wait at exit for kernels that may never end.
pub fn leave(status: i32) -> ! {
    // SAFETY: a null stream flushes all of them, and neither call has another condition.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

pub fn warn(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("wavebell: {text}\n").as_bytes());
}

/// Only the first thread that gets here prints its `line`.
pub fn end_with<T: Display>(line: impl FnOnce() -> T) -> ! {
    static FIRST: Mutex<()> = Mutex::new(());
    let _first = FIRST.lock();
    warn(line());
    std::thread::sleep(FAREWELL);
    leave(1)
}

/// A context, and the flag that its kernels set when a call of theirs fails.
pub struct Watched {
    pub context: Context,
    failed: HostFlag,
    /// A wait takes the first error away, so no check may look between that and the end.
    looking: Mutex<()>,
}

impl Watched {
    pub fn new(context: Context, failed: HostFlag) -> Self {
        Self { context, failed, looking: Mutex::new(()) }
    }

    /// Waits for the library's own kernel, and ends the program if any call has failed.
    pub fn wait(&self) {
        let _turn = self.looking.lock();
        self.context.wait().unwrap_or_else(|error| self.give_up(&error));
    }

    /// Tells the other PEs, and ends with the cause that `error` follows from.
    pub fn give_up(&self, error: &Error) -> ! {
        end_with(|| format!("cause: {}", self.context.give_up(error)))
    }

    /// Ends the program if a kernel's call or another PE has failed. Otherwise it does not use the GPU.
    pub fn check(&self) {
        if self.failed.is_set() || self.context.job().check().is_err() {
            let _turn = self.looking.lock();
            self.context.check().unwrap_or_else(|error| self.give_up(&error));
        }
    }
}

/// A thread that checks meanwhile, since the program may be waiting for a kernel that spins on a word
/// which a failed put will never set.
pub struct Watcher(mpsc::Sender<()>, JoinHandle<()>);

impl Watcher {
    pub fn start(watched: Arc<Watched>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            while stopped.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                watched.check();
            }
        };
        Self(stop, thread::spawn(watch))
    }

    pub fn stop(self) {
        drop(self.0);
        let _ = self.1.join();
    }
}
