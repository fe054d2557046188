//! A fabric's SDMA queue, and its part in a launch.

use super::Fabric;
use crate::Result;
use crate::sdma::{SdmaEngine, SdmaQueue};
use crate::sync::lock;
use std::sync::Mutex;

impl Fabric {
    /// Gives this rank's kernels a queue on a copy engine, as [`Net::sdma`](crate::Net::sdma), in
    /// place of any that it had. It is not collective.
    ///
    /// `depth` is the packets in the ring, up to 2^20; it is rounded up to a power of two and to
    /// 128. From now on a launch ends only when the packets that it posted are done.
    pub fn open_sdma(&mut self, engine: SdmaEngine, depth: u32) -> Result<()> {
        self.sdma = Some(Mutex::new(SdmaQueue::open(&self.gpu, &self.config, engine, depth)?));
        Ok(())
    }

    /// The address of the queue's record for a launch, or 0.
    pub(super) fn begin_sdma(&self) -> Result<u64> {
        let reach = || self.peer_memory.targets(self.regions.all().map(|(_, memory)| memory));
        self.sdma.as_ref().map_or(Ok(0), |queue| lock(queue).begin(reach()))
    }

    pub(super) fn cancel_sdma(&self) {
        self.sdma.iter().for_each(|queue| lock(queue).cancel());
    }

    pub(super) fn end_sdma(&self) -> Result<()> {
        self.sdma.as_ref().map_or(Ok(()), |queue| lock(queue).end())
    }
}
