//! Ordering and completion.

use super::Peer;
use crate::net::Paths;
use crate::queue::Phase;
use crate::{Net, Nic, Rank, Result, Scope, arch};

impl<N: Nic> Peer<'_, N> {
    /// Makes the caller's earlier calls to this peer, on this queue pair, take effect there before
    /// its later ones. Without peer memory it waits for nothing.
    #[doc(alias = "shmem_fence")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn fence(&self) -> Result<()> {
        if self.net.record.paths != Paths::QUEUES {
            // Later stores would overtake what is still in the queue.
            return self.quiet();
        }
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || self.qp().fence(),
        )
    }

    /// Waits until the caller's earlier calls to this peer, on this queue pair, are complete: puts
    /// have arrived, what was fetched is visible, and their arrays may be reused.
    #[doc(alias = "shmem_pe_quiet")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn quiet(&self) -> Result<()> {
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || {
                release_stores(&self.net);
                self.qp().quiet()
            },
        )
    }
}

#[inline(always)]
fn release_stores<N: Nic>(net: &Net<'_, N>) {
    if net.record.paths != Paths::QUEUES {
        // The scope's stores to mapped peers come before whatever it does next, for all ranks.
        arch::release_to_nic();
    }
}

impl<N: Nic> Net<'_, N> {
    /// [`Peer::quiet`] for every connected peer and queue pair, divided among the threads of
    /// `scope`. It takes one round trip however many those are. If one has failed, the others are
    /// still waited for.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    #[doc(alias = "shmem_quiet")]
    pub fn quiet(&self, scope: Scope) -> Result<()> {
        scope.sync(self);
        release_stores(self);
        let (qps, mut phase, mut result) = (self.qps().max(1), Phase::Post, Ok(()));
        loop {
            let mut has_posted = false;
            for number in scope.across_waves(&self.here(), self.ranks() * qps) {
                let qp = self.nearest_peer(Rank(number / qps), number % qps).qp();
                if qp.needs_quiet() {
                    result = result.and(qp.quiet_phase::<false>(phase));
                    has_posted = true;
                }
                if phase == Phase::Wait {
                    qp.clear_quiet_hint();
                }
            }
            if (phase == Phase::Wait) | !has_posted {
                break;
            }
            phase = Phase::Wait;
        }
        let acquired = self.nearest_peer(self.rank(), 0).qp().acquire_completed();
        scope.agree(self, result.and(acquired))
    }
}
