//! Repeats one collective in each block.

use bytemuck::{Pod, Zeroable};
use wavebell_core::{Net, Nic, Result, Sym, Team, kernel};

pub const BARRIER: u32 = 0;
pub const BROADCAST: u32 = 1;
pub const ALL_GATHER: u32 = 2;
pub const ALL_TO_ALL: u32 = 3;
pub const REDUCE_SCATTER: u32 = 4;
pub const ALL_REDUCE: u32 = 5;

/// Each block has its share of every array.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Args {
    pub team: Team,
    pub to: Sym<f32>,
    pub from: Sym<f32>,
    pub received: Sym<u64>,
    pub sent: Sym<u64>,
    pub op: u32,
    pub root: u32,
    pub calls: u64,
}

/// It rounds, and neither commutes nor associates.
#[inline(always)]
pub fn blend(a: f32, b: f32) -> f32 {
    0.3 * a + 0.7 * b + 1.0
}

#[inline(always)]
fn share<N: Nic, T: Pod>(net: &Net<'_, N>, array: Sym<T>) -> Result<Sym<T>> {
    let len = array.len() / u64::from(net.blocks().max(1));
    array.part(u64::from(net.block()) * len, len)
}

#[inline(always)]
fn collective<N: Nic>(net: Net<'_, N>, args: Args) -> Result<()> {
    let (to, from) = (share(&net, args.to)?, share(&net, args.from)?);
    let (received, sent) = (share(&net, args.received)?, share(&net, args.sent)?);
    let channel = net.channel(args.team)?;
    for _ in 0..args.calls {
        match args.op {
            BARRIER => channel.barrier()?,
            BROADCAST => channel.broadcast(to, from, args.root)?,
            ALL_GATHER => channel.all_gather(to, from)?,
            ALL_TO_ALL => channel.all_to_all(to, received, from, sent)?,
            REDUCE_SCATTER => channel.reduce_scatter(to, from, blend)?,
            _ => channel.all_reduce(to, from, blend)?,
        }
    }
    Ok(())
}
kernel!(pub Collective = collective(Args));

/// It uses both halves of its operands, and neither commutes nor associates.
#[inline(always)]
pub fn mix(a: u64, b: u64) -> u64 {
    a.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ b.rotate_left(7)
}

/// Each call's value depends on the last one's result. Every thread stores its own two results in
/// `received`.
#[inline(always)]
fn values<N: Nic>(net: Net<'_, N>, args: Args) -> Result<()> {
    let (channel, rank) = (net.channel(args.team)?, net.rank().0);
    let (mut narrow, mut wide) = (0.0, 0);
    for _ in 0..args.calls {
        narrow = channel.all_reduce_value(narrow + rank as f32, blend)?;
        wide = channel.all_reduce_value(wide ^ u64::from(rank + 1), mix)?;
    }
    let thread = net.block() * net.threads() + net.thread();
    net.view(args.received.cast())?.store(thread.into(), [narrow.to_bits().into(), wide])
}
kernel!(pub Values = values(Args));
