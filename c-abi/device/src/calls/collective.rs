//! Collectives inside a kernel.

use super::{record, uniform};
use crate::records::{TeamRecord, array};
use crate::types::*;
use wavebell_core::layout::{Element, Op};
use wavebell_core::{Channel, Collective, Net, Nic, Refusal, Result};

/// The ABI's numbers are those of [`Element`] and [`Op`].
const _: () = {
    assert!(WAVEBELL_U16 == Element::U16 as u32);
    assert!(WAVEBELL_I16 == Element::I16 as u32);
    assert!(WAVEBELL_U32 == Element::U32 as u32);
    assert!(WAVEBELL_I32 == Element::I32 as u32);
    assert!(WAVEBELL_U64 == Element::U64 as u32);
    assert!(WAVEBELL_I64 == Element::I64 as u32);
    assert!(WAVEBELL_F16 == Element::F16 as u32);
    assert!(WAVEBELL_BF16 == Element::Bf16 as u32);
    assert!(WAVEBELL_F32 == Element::F32 as u32);
    assert!(WAVEBELL_F64 == Element::F64 as u32);
    assert!(WAVEBELL_SUM == Op::Sum as u32);
    assert!(WAVEBELL_PRODUCT == Op::Product as u32);
    assert!(WAVEBELL_MIN == Op::Min as u32);
    assert!(WAVEBELL_MAX == Op::Max as u32);
    assert!(WAVEBELL_BIT_AND == Op::BitAnd as u32);
    assert!(WAVEBELL_BIT_OR == Op::BitOr as u32);
    assert!(WAVEBELL_BIT_XOR == Op::BitXor as u32);
};

/// The calling block's channel, and the number of members.
#[inline(always)]
fn join<'k, N: Nic>(net: &Net<'k, N>, team: wavebell_team) -> Result<(Channel<'k, N>, u64)> {
    let team = record::<TeamRecord, N>(net, team)?.team;
    Ok((net.channel(team)?, team.size().into()))
}

#[inline(always)]
fn reduction(item: wavebell_type, op: wavebell_reduce_op) -> Result<(Element, Op)> {
    let (item, op) = (uniform(item), uniform(op));
    let known = matches!(item, WAVEBELL_U16..=WAVEBELL_F64)
        && matches!(op, WAVEBELL_SUM..=WAVEBELL_MAX | WAVEBELL_BIT_AND..=WAVEBELL_BIT_XOR);
    match (Element::numbered(item as u8), Op::numbered(op as u8)) {
        (Some(element), Some(op)) if known && op.supports(element) => Ok((element, op)),
        _ => Err(Refusal::NoSuchOp.into()),
    }
}

/// Reduces `from` into `to`, which have these many items. Floats are rounded at each step.
#[inline(always)]
fn reduce<N: Nic>(
    channel: Channel<'_, N>,
    collective: impl Fn(Op, Element) -> Collective,
    [to, from]: [(wavebell_addr, u64); 2],
    (element, op): (Element, Op),
) -> Result<()> {
    let bytes = |(address, count): (_, u64)| array(address, count.saturating_mul(element.size()));
    channel.rounding_each_term().call(collective(op, element), bytes(to), bytes(from))
}

/// Waits until every member has called it. It does not complete the caller's own puts.
///
/// All threads of a block make each collective call, with the same arguments, and meet the block of
/// the same number on every member. When it returns, its result is visible to the block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_barrier(
    net: *const wavebell_net,
    team: wavebell_team,
) -> wavebell_status {
    call!(net, |net| join(&net, team)?.0.barrier())
}

/// Copies `from` of member number `root` to `to` on every member. They may be the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_broadcast(
    net: *const wavebell_net,
    team: wavebell_team,
    to: wavebell_addr,
    from: wavebell_addr,
    bytes: u64,
    root: u32,
) -> wavebell_status {
    call!(net, |net| {
        join(&net, team)?.0.broadcast::<u8>(array(to, bytes), array(from, bytes), root)
    })
}

/// Gathers every member's `bytes` bytes of `from` into `to`, in the members' order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_all_gather(
    net: *const wavebell_net,
    team: wavebell_team,
    to: wavebell_addr,
    from: wavebell_addr,
    bytes: u64,
) -> wavebell_status {
    call!(net, |net| {
        let (channel, size) = join(&net, team)?;
        channel.all_gather::<u8>(array(to, bytes.saturating_mul(size)), array(from, bytes))
    })
}

/// Sends each member its own number of bytes. `sent` and `received` are a uint64_t for each member:
/// `from` has sent[m] bytes for member m, one after the other, and `to` gets received[m] likewise.
///
/// If any member's counts exceed `from_bytes` or `to_bytes`, every member gets
/// WAVEBELL_OVER_CAPACITY, nothing is moved, and the team goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_all_to_all(
    net: *const wavebell_net,
    team: wavebell_team,
    to: wavebell_addr,
    to_bytes: u64,
    received: wavebell_addr,
    from: wavebell_addr,
    from_bytes: u64,
    sent: wavebell_addr,
) -> wavebell_status {
    call!(net, |net| {
        let (channel, size) = join(&net, team)?;
        let (to, from) = (array::<u8>(to, to_bytes), array(from, from_bytes));
        channel.all_to_all(to, array(received, size), from, array(sent, size))
    })
}

/// Reduces the `count` items of `from` of all members into `to`, in the members' order. `to` and
/// `from` may be the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_all_reduce(
    net: *const wavebell_net,
    team: wavebell_team,
    to: wavebell_addr,
    from: wavebell_addr,
    count: u64,
    item: wavebell_type,
    op: wavebell_reduce_op,
) -> wavebell_status {
    call!(net, |net| {
        let channel = join(&net, team)?.0;
        reduce(channel, Collective::AllReduce, [(to, count), (from, count)], reduction(item, op)?)
    })
}

/// `from` has `count` items for each member. Reduces all members' items for this member into `to`,
/// in the members' order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_reduce_scatter(
    net: *const wavebell_net,
    team: wavebell_team,
    to: wavebell_addr,
    from: wavebell_addr,
    count: u64,
    item: wavebell_type,
    op: wavebell_reduce_op,
) -> wavebell_status {
    call!(net, |net| {
        let (channel, size) = join(&net, team)?;
        let all = count.saturating_mul(size);
        reduce(channel, Collective::ReduceScatter, [(to, count), (from, all)], reduction(item, op)?)
    })
}
