//! The library's internals that the command and the fuzzers need. Not a stable interface.

mod bare;
pub mod dump;

pub use bare::{BareNic, BareQueue};

pub use crate::config::settings;
pub use crate::error::likely_cause;
pub use crate::gpu::HostFlag;
pub use crate::os::machine;
pub use crate::runtime::cause;
pub use crate::verbs::NO_VERBS;

use crate::transport::RingLayout;
use crate::{Config, Family};
use wavebell_core::raw::{QpRecord, Side, TraceEvent};
use wavebell_wire::{self as wire, WqeBytes};

pub use crate::runtime::{Interface, platform_copy};

/// The bytes of one rank's rings to `peers` of `ranks` ranks, and those of its other state.
pub fn queue_bytes(config: &Config, ranks: u32, peers: u32) -> [u64; 2] {
    let rings = RingLayout::new(config).segment_len(peers as usize * config.qps as usize);
    let records = ranks as usize * config.qps as usize * size_of::<QpRecord>();
    let events = config.trace.as_ref().map_or(0, |_| config.trace_events.next_power_of_two());
    // The host holds a second copy of the records and of the events for a while.
    [rings, 2 * (records + events as usize * size_of::<TraceEvent>())].map(|bytes| bytes as u64)
}

/// The bytes of one entry of a send queue.
pub fn entry_size(nic: Family) -> usize {
    wire::of(nic).entry_size(Side::Send)
}

/// A description of one send WQE.
#[derive(Clone, Debug)]
pub struct Explained {
    /// The WQE's size in bytes. If fewer were given, the request has not been parsed.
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
