//! Proving the path to each peer before a kernel depends on it.
//!
//! A wrong GID, or a switch with a smaller MTU than the ports', lets a queue pair connect and then
//! drops its packets. So full packets go to each peer and back, on queue pairs made for that.

use super::qp::HostQp;
use super::{Registered, Site};
use crate::transport::choice::Attempt;
use crate::transport::wire::{Keyed, Operation, Work};
use crate::{Error, Result};
use std::net::Ipv6Addr;
use std::time::Duration;
use wavebell_core::{Address, QpNumber};

/// More than two of the largest packets. The probe's memory has three such parts: what is sent,
/// where peers write, and what comes back.
const LEN: usize = 2 * 4096 + 8;

fn there_and_back(
    qp: &HostQp,
    own: &Registered,
    nic: usize,
    remote: Keyed,
    timeout: Duration,
) -> Result<()> {
    let sent: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
    let mut back = vec![0; LEN];
    own.memory.write(0, &sent)?;
    own.memory.write(2 * LEN, &back)?;
    let work = |operation, offset| Work {
        len: LEN as u32,
        local: own.local(nic, offset),
        remote,
        ..Work::new(operation, 0)
    };
    qp.carry_out(&[work(Operation::Write, 0), work(Operation::Read, 2 * LEN)], timeout)?;
    own.memory.read(2 * LEN, &mut back)?;
    if back == sent { Ok(()) } else { Err(Error::Transport("other bytes came back".into())) }
}

impl Site {
    pub(super) fn prove_paths(&self, attempt: &Attempt<'_>) -> Result<()> {
        let nics = self.cards.len();
        let own = attempt.agree(self.scratch(3 * LEN))?;
        let records = own.share(attempt.job)?;
        let qps =
            self.connect(attempt, nics as u32, |nic| HostQp::new(&self.cards[nic], [2, 1]))?;
        // The NIC gives up first, unless a kernel's timeout is shorter than this thread may stall.
        let timeout = attempt.config.timeout.max(Duration::from_secs(2));
        attempt.agree(self.ids(nics as u32).zip(&qps).try_for_each(|(id, qp)| {
            let (nic, peer) = (id.index as usize, id.peer);
            let theirs = records[peer.index() * nics + nic];
            let landing =
                Keyed { address: Address(theirs.address.0 + LEN as u64), key: theirs.remote_key.0 };
            there_and_back(qp, &own, nic, landing, timeout).map_err(|error| {
                let route = self.route(nic, peer, QpNumber(0));
                let (device, mtu) = (&route.card.endpoint.device, 128 << route.mtu());
                let at = match route.card.endpoint.gid {
                    Some(_) => Ipv6Addr::from(route.theirs.gid).to_canonical().to_string(),
                    None => format!("LID {}", route.theirs.lid),
                };
                Error::Transport(format!(
                    "{device} cannot exchange {LEN} bytes with rank {peer} at {at}: {error}; check \
                     the GID index, and that every switch passes an MTU of {mtu}"
                ))
            })
        }))?;
        // A peer may still be proving its path to this rank.
        Ok(attempt.job.barrier()?)
    }
}
