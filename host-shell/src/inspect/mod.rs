//! What `wavebell decode` and the fuzzers need of the library's insides. Not a stable interface.

mod bare;
pub mod dump;

pub use bare::{BareNic, BareQueue};

pub use crate::fabric::likely_cause;

use crate::Family;
use crate::transport::wire::{self, WqeBytes};
use wavebell_core::raw::Side;

pub use crate::fabric::platform_copy;

/// The bytes of one entry of a send queue.
pub fn entry_size(nic: Family) -> usize {
    wire::of(nic).entry_size(Side::Send)
}

/// What a send queue's entry asks for.
#[derive(Clone, Debug)]
pub struct Explained {
    /// The bytes that it takes. If fewer were given, the request has not been read.
    pub size: usize,
    /// The request in words, or why a NIC would refuse it.
    pub request: Result<String, String>,
}

/// Explains the request at the start of `bytes`.
pub fn explain_send(nic: Family, bytes: &[u8]) -> Explained {
    let mut entry: WqeBytes = [0; _];
    entry.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    let size = wire::of(nic).entries(&entry) as usize * entry_size(nic);
    if bytes.len() < size {
        return Explained { size, request: Err("it goes on past the end of the dump".into()) };
    }
    let request = wire::of(nic).parse_send(&entry).map(|work| {
        let signaled = if work.signaled { ", signalled" } else { "" };
        format!("{work}{signaled}{}", if work.fenced { ", fenced" } else { "" })
    });
    Explained { size, request }
}
