//! Who sends what to whom. There are no sockets and no payloads here.
//!
//! Within a host, each rank sends one message to the host's leader and gets one back. In between,
//! the leaders run ceil(log2 hosts) rounds: in round k, host h sends to h - 2^k and hears from
//! h + 2^k, modulo the number of hosts. Without a payload that is the dissemination barrier, and
//! with one it is Bruck's all-gather or all-to-all. Since every collective has this one shape,
//! ranks that make different calls still meet, and find out.

use crate::Rank;
use crate::job::{Host, Placement};
use std::collections::BTreeSet;
use std::ops::Range;

/// One round among the leaders, as one of them sees it. A leader keeps a slot for each host.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub to: Host,
    pub from: Host,
    distance: usize,
    hosts: usize,
}

impl Round {
    /// The slots that an all-gather sends. Slot s holds the block of host h + s.
    pub fn gather_sends(&self) -> Range<usize> {
        0..self.distance.min(self.hosts - self.distance)
    }

    /// The slots that an all-gather fills with what it receives.
    pub fn gather_fills(&self) -> Range<usize> {
        self.distance..self.distance + self.gather_sends().len()
    }

    /// The slots that an all-to-all sends and fills again. Slot s starts with the parcel for host
    /// h - s, and ends with the parcel from host h + s.
    pub fn exchanges(&self) -> impl Iterator<Item = usize> + use<> {
        let distance = self.distance;
        (0..self.hosts).filter(move |slot| slot & distance != 0)
    }
}

/// The rounds of `host`, among `hosts` hosts.
pub fn rounds(host: Host, hosts: u32) -> impl Iterator<Item = Round> {
    let (here, hosts) = (host.index(), hosts as usize);
    let distances = std::iter::successors(Some(1usize), |distance| distance.checked_mul(2));
    distances
        .take_while(move |&distance| distance < hosts)
        .map(move |distance| Round {
            to: Host(((here + hosts - distance) % hosts) as u32),
            from: Host(((here + distance) % hosts) as u32),
            distance,
            hosts,
        })
}

/// The ranks to which `rank` holds a connection.
pub fn peers(placement: &Placement, rank: Rank) -> BTreeSet<Rank> {
    let host = placement.host_of(rank);
    if rank != placement.leader_of(host) {
        return [placement.leader_of(host)].into();
    }
    let leaders = rounds(host, placement.host_count())
        .flat_map(|round| [round.to, round.from])
        .map(|host| placement.leader_of(host));
    placement.ranks_of(host)[1..]
        .iter()
        .copied()
        .chain(leaders)
        .collect()
}
