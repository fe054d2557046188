//! The kernel of `wavebell bench peer-copy`.

use bytemuck::{Pod, Zeroable};
use wavebell_core::{Net, Nic, Rank, Region, Result, Scope, Sym, kernel};

/// The arrays of a benchmark. Each block takes its share of them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Work {
    /// What is written.
    pub to: Sym<f32>,
    /// What is read.
    pub from: Sym<f32>,
    /// Two 64-bit words for each block: the clock before its first call and after its last.
    pub times: Region,
    /// How many calls each block makes.
    pub calls: u64,
}

/// Puts `from` into `to` of the next rank, and waits for that.
#[inline(always)]
fn bench_peer_copy<N: Nic>(net: Net<'_, N>, work: Work) -> Result<()> {
    let peer = net.peer(Rank((net.rank().0 + 1) % net.ranks().max(1)))?.by(Scope::Block);
    let (len, block) = (work.from.len(), u64::from(net.block()));
    let share = len.div_ceil(net.blocks().max(1).into()).next_multiple_of(64);
    let mine = || len.min(block * share)..len.min((block + 1) * share);
    let (to, from, start) = (work.to.slice(mine())?, work.from.slice(mine())?, net.clock());
    for _ in 0..work.calls {
        peer.put_nbi(to, from)?;
        peer.quiet()?;
    }
    crate::bench::record(&net, work.times, start)
}
kernel!(pub PeerCopy = bench_peer_copy(Work));
