//! All-gather and all-to-all by the copy engines, within a host.

use super::{Channel, Collective};
use crate::sdma::packet::Entry;
use crate::{Nic, Refusal, Result, Scope, Sym};

impl<N: Nic> Channel<'_, N> {
    /// [`call`](Self::call) for an all-gather or an all-to-all, in which the
    /// [SDMA](crate::Sdma) engines move the data, so that one wave is enough for any size.
    ///
    /// All members must map each other's arrays. After the host's `open_sdma_links` each peer has a
    /// queue of its own. A single thread cannot make this call.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn call_by_sdma(&self, collective: Collective, to: Sym<u8>, from: Sym<u8>) -> Result<()> {
        let is_gather = collective == Collective::AllGather;
        if !(is_gather | (collective == Collective::AllToAll)) | (self.scope == Scope::Thread) {
            return Err(Refusal::BadArgument.into());
        }
        let members = u64::from(self.team.size.max(1));
        let len = if is_gather { from.len() } else { from.len() / members };
        let to =
            to.part(0, len.saturating_mul(members))?.clip(u64::from(self.team.index) * len, len);
        // The first barrier says that all members are ready for the data, and the second that it is there.
        for has_copied in [false, true] {
            self.barrier()?;
            if !has_copied {
                self.scope.lead(
                    &self.net,
                    #[inline(always)]
                    || self.copy_on_links(to, from, if is_gather { 0 } else { len }),
                )?;
            }
        }
        Ok(())
    }

    /// Posts a copy for each member, and then waits for all. Their sources lie `stride` bytes apart.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn copy_on_links(&self, to: Sym<u8>, from: Sym<u8>, stride: u64) -> Result<()> {
        for member in 0..self.team.size {
            let (rank, mut done) = (self.rank_of(member), 0);
            let from = from.clip(u64::from(member) * stride, to.len());
            let sdma = self.net.sdma_to(rank)?;
            let is_in_place = (member == self.team.index) & (to == from);
            while (done < to.len()) & !is_in_place {
                let buffer = |array: Sym<u8>, rank| {
                    sdma.buffer(array.region(), rank)?
                        .slice(array.clip(done, Entry::MAX_COPY).byte_range())
                };
                sdma.copy(buffer(to, rank)?, buffer(from, self.net.rank())?)?;
                done += Entry::MAX_COPY;
            }
        }
        for member in 0..self.team.size {
            self.net.sdma_to(self.rank_of(member))?.quiet()?;
        }
        Ok(())
    }
}
