//! Dispatch and combine.

use super::record;
use crate::records::{ExchangeRecord, array};
use crate::types::*;
use bytemuck::Pod;
use wavebell_core::moe::{Grouped, Tokens};
use wavebell_core::{Net, Nic, Sym};

/// The items from `at` to the end of its buffer, for an array whose length the exchange works out.
#[inline(always)]
fn rest<T: Pod, N: Nic>(net: &Net<'_, N>, at: wavebell_addr) -> Sym<T> {
    let start = array::<u8>(at, 0);
    let end = net.memory(start.region()).map_or(0, |memory| memory.len());
    array::<u8>(at, end.saturating_sub(start.byte_range().start)).cast()
}

/// No scales are an empty array, which must lie in some buffer: that of the exchange's record.
#[inline(always)]
fn rows<N: Nic>(
    net: &Net<'_, N>,
    exchange: wavebell_exchange,
    values: wavebell_addr,
    scales: wavebell_addr,
) -> Tokens {
    let scales = if scales == 0 { array(exchange, 0) } else { rest(net, scales) };
    Tokens { values: rest(net, values), scales }
}

/// Sends this rank's `tokens` tokens on their way, and waits for no other rank. `values` has a row
/// of bf16 or fp8 for each. For fp8, `scales` has a float for each 128 values of a row, or part of
/// that; for bf16 it is 0. `experts` has top-k int32_t for each token: an expert, or -1 to drop.
///
/// Every rank calls the four halves in this order, round after round, in one launch or in several.
/// All threads of the launch make each call, with the same arguments. Any error but that of a half
/// out of turn sticks to the exchange.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_dispatch_send(
    net: *const wavebell_net,
    exchange: wavebell_exchange,
    values: wavebell_addr,
    scales: wavebell_addr,
    experts: wavebell_addr,
    tokens: u32,
) -> wavebell_status {
    call!(net, |net| {
        let record: ExchangeRecord = record(&net, exchange)?;
        let experts = array(experts, u64::from(tokens) * record.top_k);
        record.exchange.dispatch_send(&net, rows(&net, exchange, values, scales), experts)
    })
}

/// Waits for the tokens of all ranks. `values` and `scales`, with room for the exchange's capacity,
/// get a row for each choice of an expert here: by expert, then by rank, then by token. `counts` gets
/// a uint32_t for each local expert, and `offsets` the first row of each and then the number of rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_dispatch_receive(
    net: *const wavebell_net,
    exchange: wavebell_exchange,
    values: wavebell_addr,
    scales: wavebell_addr,
    counts: wavebell_addr,
    offsets: wavebell_addr,
) -> wavebell_status {
    call!(net, |net| {
        let record: ExchangeRecord = record(&net, exchange)?;
        let local = u64::from(record.exchange.local_experts());
        let (counts, offsets) = (array(counts, local), array(offsets, local + 1));
        let rows = rows(&net, exchange, values, scales);
        record.exchange.dispatch_receive(&net, Grouped { rows, counts, offsets })
    })
}

/// Sends the experts' `outputs` back: a row of bf16 for each that dispatch left, in that order. It
/// waits for no other rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_combine_send(
    net: *const wavebell_net,
    exchange: wavebell_exchange,
    outputs: wavebell_addr,
) -> wavebell_status {
    call!(net, |net| {
        let record: ExchangeRecord = record(&net, exchange)?;
        record.exchange.combine_send(&net, rest(&net, outputs))
    })
}

/// Waits for the outputs of all ranks. Each token's bf16 row of `to` becomes the sum of its experts'
/// outputs times `weights`, which has top-k floats for each of the `tokens` that were dispatched.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_combine_receive(
    net: *const wavebell_net,
    exchange: wavebell_exchange,
    to: wavebell_addr,
    weights: wavebell_addr,
    tokens: u32,
) -> wavebell_status {
    call!(net, |net| {
        let record: ExchangeRecord = record(&net, exchange)?;
        let weights = array(weights, u64::from(tokens) * record.top_k);
        record.exchange.combine_receive(&net, rest(&net, to), weights)
    })
}
