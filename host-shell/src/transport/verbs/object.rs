//! Objects of libibverbs and of the vendors' libraries, which go in the right order.

use crate::{Error, Result};
use std::any::Any;
use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

/// Something that an object needs for as long as it exists.
pub(crate) type Need = Arc<dyn Any + Send + Sync>;

/// An object that is destroyed on drop, before all that it needs.
pub(crate) struct Object<T> {
    pointer: NonNull<T>,
    destroy: Box<dyn Fn(*mut T) -> c_int + Send + Sync>,
    needs: Vec<Need>,
}

// SAFETY: verbs objects may be used from any thread, and lock where they must.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T: 'static> Object<T> {
    /// Takes over the result of `call`, which has just returned and set `errno` if that is null.
    ///
    /// # Safety
    /// `destroy` is what destroys such an object.
    pub unsafe fn new<const N: usize>(
        call: &str,
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
        needs: [Need; N],
    ) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        Self::with(call, pointer, move |pointer| unsafe { destroy(pointer) }, needs)
    }

    /// [`Self::new`], for an object that is destroyed in some other way.
    pub fn with<const N: usize>(
        call: &str,
        pointer: *mut T,
        destroy: impl Fn(*mut T) -> c_int + Send + Sync + 'static,
        needs: [Need; N],
    ) -> Result<Arc<Self>> {
        let pointer =
            NonNull::new(pointer).ok_or_else(|| refused(call, io::Error::last_os_error()))?;
        Ok(Arc::new(Self { pointer, destroy: Box::new(destroy), needs: needs.into() }))
    }

    pub fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if (self.destroy)(self.pointer.as_ptr()) != 0 {
            // The NIC may still write to the memory behind it.
            std::mem::forget(std::mem::take(&mut self.needs));
        }
    }
}

/// Turns what a call returned into a result: 0, an error number of either sign, or -1 with `errno`.
pub(crate) fn check(call: &str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(refused(call, io::Error::last_os_error())),
        _ => Err(refused(call, io::Error::from_raw_os_error(status.saturating_abs()))),
    }
}

fn refused(call: &str, error: io::Error) -> Error {
    let fix = match error.raw_os_error().unwrap_or(0) {
        libc::ENOMEM => "raise the locked-memory limit (`ulimit -l unlimited`), or ask for less",
        libc::EACCES | libc::EPERM => {
            "give this user, or the container, /dev/infiniband and the capability IPC_LOCK"
        }
        libc::EFAULT => "GPU memory needs dma-buf, or a peer-memory module such as nvidia_peermem",
        libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH => {
            "the peer's GID cannot be reached from this one: choose another device or GID index"
        }
        _ => "`wavebell doctor` may say why",
    };
    Error::Transport(format!("{call} failed: {error}; {fix}"))
}
