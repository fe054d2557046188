//! Puts and gets.

use super::{give, target};
use crate::records::array;
use crate::types::*;
use wavebell_core::Refusal;

/// Copies this rank's `from` to the peer's `to`. When it returns, `from` may be changed; only a
/// quiet says that the data has arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_put(
    net: *const wavebell_net,
    scope: wavebell_scope,
    peer: wavebell_peer,
    to: wavebell_addr,
    from: wavebell_addr,
    bytes: u64,
) -> wavebell_status {
    call!(net, |net| { target(&net, scope, peer)?.put::<u8>(array(to, bytes), array(from, bytes)) })
}

/// Starts a put. `from` must not be changed until a quiet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_put_nbi(
    net: *const wavebell_net,
    scope: wavebell_scope,
    peer: wavebell_peer,
    to: wavebell_addr,
    from: wavebell_addr,
    bytes: u64,
) -> wavebell_status {
    call!(net, |net| {
        target(&net, scope, peer)?.put_nbi::<u8>(array(to, bytes), array(from, bytes))
    })
}

/// Copies the peer's `from` to this rank's `to`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_get(
    net: *const wavebell_net,
    scope: wavebell_scope,
    peer: wavebell_peer,
    to: wavebell_addr,
    from: wavebell_addr,
    bytes: u64,
) -> wavebell_status {
    call!(net, |net| { target(&net, scope, peer)?.get::<u8>(array(to, bytes), array(from, bytes)) })
}

/// Starts a get. `to` must not be used until a quiet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_get_nbi(
    net: *const wavebell_net,
    scope: wavebell_scope,
    peer: wavebell_peer,
    to: wavebell_addr,
    from: wavebell_addr,
    bytes: u64,
) -> wavebell_status {
    call!(net, |net| {
        target(&net, scope, peer)?.get_nbi::<u8>(array(to, bytes), array(from, bytes))
    })
}

/// Puts the low `bytes` bytes of `value`, from 1 to 8, as inline data. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_put_value(
    net: *const wavebell_net,
    scope: wavebell_scope,
    peer: wavebell_peer,
    to: wavebell_addr,
    bytes: u32,
    value: u64,
) -> wavebell_status {
    call!(net, |net| {
        let peer = target(&net, scope, peer)?;
        match bytes {
            1..=8 => peer.put_bytes(array(to, bytes.into()), value.into()),
            _ => Err(Refusal::BadArgument.into()),
        }
    })
}

/// Sets `*value` to the peer's `bytes` bytes, from 1 to 8. A word of 4 or 8 must be aligned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wavebell_get_value(
    net: *const wavebell_net,
    scope: wavebell_scope,
    peer: wavebell_peer,
    from: wavebell_addr,
    bytes: u32,
    value: *mut u64,
) -> wavebell_status {
    call!(net, |net| {
        let peer = target(&net, scope, peer)?;
        if !(1..=8).contains(&bytes) {
            return Err(Refusal::BadArgument.into());
        }
        if matches!(bytes, 4 | 8) && from & u64::from(bytes - 1) != 0 {
            return Err(Refusal::Misaligned.into());
        }
        give(value, peer.get_bytes(array(from, bytes.into()))? as u64);
        Ok(())
    })
}
