//! Calls on single values and words, which SHMEM's interfaces are built on.

use bytemuck::{Pod, Zeroable};
use wavebell_core::{Error, Net, Nic, Rank, Refusal, Result, Sym, kernel};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Args {
    /// Four words that start as zero.
    pub words: Sym<i16>,
    pub sum: Sym<f32>,
    pub pair: Sym<[u64; 2]>,
    /// What the calls gave, in their order.
    pub results: Sym<u64>,
}

/// One thread changes two of the next rank's words, and waits for the same of its own.
fn words<N: Nic>(net: Net<'_, N>, args: Args) -> Result<()> {
    let (next, own) = (net.peer(Rank((net.rank().0 + 1) % net.ranks()))?, net.view(args.words)?);
    for index in [1, 3] {
        next.put_value(net.sym_at(own.as_ptr().wrapping_add(index), 1)?, -5)?;
    }
    net.wait_until_all(own, |index, word| word == if index % 2 == 1 { -5 } else { 0 })?;
    let (first, mut some) = (net.wait_until_any(own, |_, word| word < 0)?, 0);
    net.wait_until_some(own, |_, word| word < 0, |index| some |= 1 << index)?;
    let is_refused = net.sym_at(core::ptr::null::<i16>(), 1) == Err(Refusal::NotSymmetric.into());
    net.peer(Rank(0))?.atomic_fetch_update(args.sum, |sum| sum + 0.25)?;
    let [low, high] = next.get_value(args.pair)?;
    net.view(args.results.cast())?.store(0, [first, some, is_refused.into(), low, high])
}
kernel!(pub Words = words(Args));

/// Block 0 waits for a word that nobody changes, and block 1 gives up.
fn give_up<N: Nic>(net: Net<'_, N>, word: Sym<u32>) -> Result<()> {
    if net.block() == 0 {
        return net.wait_until_any(net.view(word)?, |_, word| word != 0).map(drop);
    }
    net.abort(Error::custom(7));
    Ok(())
}
kernel!(pub GiveUp = give_up(Sym<u32>));
