//! Giving a context's kernels queues on the copy engines.

use super::Context;
use crate::sdma::SdmaQueue;
use crate::{Rank, Result, SdmaEngine};

impl Context {
    fn sdma_queue(&self, engine: SdmaEngine, depth: u32, peer: Option<&str>) -> Result<SdmaQueue> {
        SdmaQueue::open(&self.gpu, &self.config, self.timeouts.words(), engine, depth, peer)
    }

    /// Gives this rank's kernels a queue on a copy engine, as [`Net::sdma`](crate::Net::sdma), in
    /// place of any that it had. It is not collective, and waits as [`free`](Self::free) does.
    ///
    /// `depth` is the number of packets in the ring, up to 2^20. It is rounded up to a power of two
    /// and to 128. From now on a launch ends only when the packets that it posted are done.
    pub fn open_sdma(&self, engine: SdmaEngine, depth: u32) -> Result<()> {
        let (allocator, _launches) = (self.allocator(), self.quiesce()?);
        self.queues.set_sdma(self.sdma_queue(engine, depth, None)?);
        allocator.publish()
    }

    /// [`open_sdma`](Self::open_sdma), together with all ranks, and with a further queue for each peer
    /// whose memory is mapped. Collectives use those. Each is on the engine that the driver recommends
    /// for the link to that peer's GPU, so that all links are busy at once.
    pub fn open_sdma_links(&self, engine: SdmaEngine, depth: u32) -> Result<()> {
        let (allocator, _launches) = (self.allocator(), self.quiesce()?);
        let own = self.gpu.pci_address().unwrap_or_default();
        let addresses = self.job.all_gather(format!("{own:32.32}").as_bytes())?;
        let open = |peer: Option<Rank>| {
            let address =
                peer.map(|peer| String::from_utf8_lossy(&addresses[32 * peer.index()..][..32]));
            self.sdma_queue(engine, depth, address.as_deref().map(str::trim))
        };
        let open_all = || {
            let peers = allocator.state.peers.near().iter().filter(|&&peer| peer != self.rank());
            let links = peers.map(|&peer| Ok((peer, open(Some(peer))?))).collect::<Result<_>>()?;
            open(None)?.with_links(self.ranks(), links)
        };
        self.queues.set_sdma(self.job.together(open_all())?);
        allocator.publish()
    }
}
