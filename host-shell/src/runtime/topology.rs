//! Which ranks share a host's memory, and which are connected to each other.

use super::Context;
use crate::job::Job;
use crate::{Config, Connections, Error, Rank, Result};

/// What algorithms that know of hosts need to know of a job. It is the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Topology {
    pub ranks: u32,
    /// The ranks of a host, if they map each other's memory and every host has as many, with
    /// consecutive numbers. Otherwise it is 1.
    pub host_ranks: u32,
    /// Whether some ranks lack a queue pair to a rank of another host, other than to the one with the
    /// same number there.
    pub rails_only: bool,
}

impl Topology {
    /// Whether any rank is reached only through the NIC.
    pub fn has_network(&self) -> bool {
        self.host_ranks < self.ranks
    }
}

/// The ranks that this one can reach. Each list is in ascending order.
pub(super) struct Peers {
    /// Those that it names or that name it, as far as `connections` keeps them.
    pub all: Vec<Rank>,
    /// Those of them that get no queue pair on a NIC.
    pub by_memory_only: Vec<Rank>,
    /// What the configuration's setting comes to in this job.
    pub connections: Connections,
    host_ranks: u32,
}

/// Whether `rank` is on the host of `me`, or has the same number on another.
fn is_on_host_or_rail(me: Rank, rank: Rank, host_ranks: u32) -> bool {
    rank.0 / host_ranks == me.0 / host_ranks || rank.0 % host_ranks == me.0 % host_ranks
}

impl Peers {
    /// All ranks call this together.
    pub fn new(job: &Job, config: &Config) -> Result<Self> {
        let (me, ranks) = (job.rank(), job.size());
        let size = job.placement().ranks_of(job.host_of(Rank(0))).len() as u32;
        let is_regular = |rank: u32| {
            let host = job.placement().ranks_of(job.host_of(Rank(rank)));
            host.len() as u32 == size && host[0] == Rank(rank - rank % size)
        };
        // Only requests trigger an injected fault, so with one, a job of one host still uses its NICs.
        let is_sound = job.holds_everywhere(!config.injects_failures())?;
        let has_hosts =
            config.peer_memory && (is_sound || size < ranks) && (0..ranks).all(is_regular);
        let host_ranks = if has_hosts { size } else { 1 };
        let connections = if has_hosts { config.connections } else { Connections::Full };

        let mut named = vec![u8::from(config.peers.is_none()); ranks as usize];
        config.peers.iter().flatten().for_each(|peer| named[peer.index()] = 1);
        let naming = job.all_to_all(&named)?;
        let is_peer = |&peer: &Rank| {
            named[peer.index()] | naming[peer.index()] != 0
                && (connections != Connections::Rail || is_on_host_or_rail(me, peer, size))
        };
        let all: Vec<Rank> = (0..ranks).map(Rank).filter(is_peer).collect();
        let spares_host = is_sound && connections != Connections::Full;
        let is_spared = |&peer: &Rank| spares_host && job.host_of(peer) == job.host();
        let by_memory_only = all.iter().copied().filter(is_spared).collect();
        Ok(Self { all, by_memory_only, connections, host_ranks })
    }

    /// Those that get queue pairs on a NIC.
    pub fn by_nic(&self) -> Vec<Rank> {
        self.all.iter().copied().filter(|peer| !self.by_memory_only.contains(peer)).collect()
    }
}

impl Context {
    /// All ranks call this together. It refuses a job that is connected neither fully nor by rails.
    pub(crate) fn topology(&self) -> Result<Topology> {
        let (job, me, ranks, host_ranks) =
            (&self.job, self.rank(), self.ranks(), self.peers.host_ranks);
        let missing =
            || (0..ranks).map(Rank).filter(|rank| self.peers.all.binary_search(rank).is_err());
        let lacking = missing().find(|&rank| is_on_host_or_rail(me, rank, host_ranks)).map(|rank| {
            let problem = format!(
                "rank {me} is not connected to rank {rank}: connect all ranks or, with peer memory and \
                 hosts of equal size, those of a host and those with the same number on each host"
            );
            Error::setting("peers", problem)
        });
        job.together(lacking.map_or(Ok(()), Err))?;
        Ok(Topology { ranks, host_ranks, rails_only: job.sum(missing().count() as u64)? != 0 })
    }
}
