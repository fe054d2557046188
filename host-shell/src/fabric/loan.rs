//! Lending a fabric to kernels that the caller launches.

use super::{Fabric, Running};
use crate::gpu::DeviceMemory;
use crate::job::Job;
use crate::{Error, GpuKind, Rank, Result};
use std::fmt;
use wavebell_core::Handle;
use wavebell_core::raw::{LoanRecord, handle_at};

/// A time in which the caller's own kernels may use a fabric, from [`Fabric::lend`].
///
/// Any number of launches may run in it, of any shapes and on any streams. They must have ended
/// before the loan does. Calls that take an exchange, a team or a block's scope, and those that wait
/// for a fetched value, use memory that belongs to the fabric: only one launch at a time may make
/// them. Blocks that wait for each other, or for other ranks, must all be resident.
#[must_use = "the kernels' errors come from `finish`"]
pub struct Loan<'a> {
    record: Lent<'a>,
    running: Running<'a>,
}

/// The record behind the handle, which kernels accept until this is dropped.
struct Lent<'a>(&'a DeviceMemory);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        // It fails only on a device that is lost, where no kernel can run.
        let _ = self.0.write(std::mem::offset_of!(LoanRecord, version), &[0u32]);
    }
}

impl Fabric {
    /// Lets the caller's own kernels use this fabric, through [`Loan::handle`]. It is not collective.
    /// The CPU has no launcher but [`Fabric::launch`], so it is refused there.
    pub fn lend(&mut self) -> Result<Loan<'_>> {
        if self.gpu.kind() == GpuKind::Cpu {
            return Err(Error::setting("gpu", "only a GPU runs kernels that the caller launches"));
        }
        let net = self.begin()?;
        let (version, family) = (LoanRecord::VERSION, self.config.nic as u32);
        self.loan.write(0, &[LoanRecord { version, family, status: net.status, net }])?;
        Ok(Loan { record: Lent(&self.loan), running: self.running(self.gpu.occupy(), net) })
    }
}

impl Loan<'_> {
    /// What to pass to the kernels. It is the same in every loan of this fabric, and kernels refuse
    /// it between loans.
    pub fn handle(&self) -> Handle {
        handle_at(self.record.0.address())
    }

    /// See [`Running::job`].
    pub fn job(&self) -> &Job {
        self.running.job()
    }

    /// See [`Running::cancel`].
    pub fn cancel(&self) {
        self.running.cancel();
    }

    /// [`Fabric::reconnect`], while kernels go on with other queue pairs. Those that are running
    /// must not use these at any time; later launches may.
    pub fn reconnect(&mut self, qps: impl IntoIterator<Item = (Rank, u32)>) -> Result<()> {
        self.running.reconnect(qps)
    }

    /// Ends the loan, once the caller has waited for its kernels. The result is as that of
    /// [`Running::wait`], with the first error that a thread gave to [`Handle::report`].
    pub fn finish(self) -> Result<()> {
        self.running.wait()
    }
}

impl fmt::Debug for Loan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loan({:?})", self.handle())
    }
}
