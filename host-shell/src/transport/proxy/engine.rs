//! The proxy's queue pairs at work: which to look at, and what they share.

use super::relay::Relay;
use crate::Result;
use crate::sync::back_off;
use crate::transport::choice::Attempt;
use crate::transport::verbs::qp::HostQp;
use crate::transport::verbs::route::Connect;
use crate::transport::verbs::{Registered, Site};
use crate::transport::wire::{Operation, Work};
use crate::transport::{Counts, NicFault, QpId};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// How many idle queue pairs a pass looks at while others are busy.
const GLANCES: usize = 16;

pub(super) struct Common {
    /// For each NIC, a queue pair that is connected to itself, if buffers are on a GPU.
    loops: Vec<HostQp>,
    /// A word for each queue pair.
    pub scratch: Registered,
    pub site: Arc<Site>,
    pub counts: Counts,
    pub faults: Vec<NicFault>,
    pub timeout: Duration,
}

impl Common {
    pub fn new(attempt: &Attempt<'_>, site: Arc<Site>, qps: usize) -> Result<Self> {
        let on_gpu = site.device_word.as_ref().is_ok_and(|word| word.memory.host().is_none());
        let looped = |nic| {
            let mut qp = HostQp::new(&site.cards[nic], [1, 1])?;
            qp.connect(&site.route(nic, attempt.job.rank(), qp.number())).map(|()| qp)
        };
        let (nics, end_index) = (site.cards.len(), attempt.config.start_index);
        Ok(Self {
            loops: (0..nics).filter(|_| on_gpu).map(looped).collect::<Result<_>>()?,
            scratch: site.scratch(8 * (qps + 1))?,
            site,
            counts: Counts { wqes_by_nic: vec![0; nics], end_index, ..Counts::default() },
            faults: Vec::new(),
            timeout: attempt.config.timeout,
        })
    }

    /// Orders what `nic` has written to the GPU before the CQEs that the proxy writes next, for
    /// the kernel that reads both. They take different paths, but PCIe lets no read from the NIC
    /// pass its earlier writes.
    pub fn flush(&self, nic: usize) -> Result<()> {
        let (Some(qp), Ok(word)) = (self.loops.get(nic), &self.site.device_word) else {
            return Ok(());
        };
        let local = self.scratch.local(nic, self.scratch.memory.len() - 8);
        let read =
            Work { len: 8, local, remote: word.remote(nic), ..Work::new(Operation::Read, 0) };
        qp.carry_out(&[read], self.timeout)
    }
}

pub(super) struct Engine {
    /// Those with sends under way.
    busy: Vec<Relay>,
    /// The others, in the order in which they will be looked at.
    idle: VecDeque<Relay>,
    pub common: Common,
    pub kernel_runs: bool,
}

impl Engine {
    pub fn new(common: Common, idle: VecDeque<Relay>) -> Self {
        Self { busy: Vec::new(), idle, common, kernel_runs: false }
    }

    /// Serves the busy queue pairs, and all of the idle ones if `thorough`, else a few. Returns
    /// whether anything moved.
    pub fn pass(&mut self, thorough: bool) -> bool {
        let glances = self.idle.len().min(if thorough { usize::MAX } else { GLANCES });
        self.busy.extend(self.idle.drain(..glances));
        let mut moved = false;
        self.idle.extend(self.busy.extract_if(.., |relay| {
            let served = relay.serve(&mut self.common);
            moved |= served;
            !served && !relay.has_work()
        }));
        moved
    }

    /// Whether all that has been rung is done or waiting for a peer, as of a thorough pass.
    pub fn is_settled(&self) -> bool {
        self.busy.iter().all(|relay| !relay.has_work() || relay.waits_for_receive())
    }

    pub fn settle(&mut self) {
        let mut turns = 0u32;
        loop {
            turns = if self.pass(true) { 0 } else { turns.saturating_add(1) };
            if self.is_settled() {
                return;
            }
            back_off(turns);
        }
    }

    /// Takes a queue pair out, with its faults.
    pub fn remove(&mut self, id: QpId) {
        self.busy.retain(|relay| relay.id != id);
        self.idle.retain(|relay| relay.id != id);
        self.common.faults.retain(|fault| fault.qp != id);
    }

    pub fn insert(&mut self, relay: Relay) {
        self.idle.push_back(relay);
    }

    pub fn cancel(&mut self) {
        for relay in self.busy.iter_mut().chain(&mut self.idle) {
            relay.abort(&mut self.common, crate::Status::WrFlushErr, "the host stopped it".into());
        }
    }
}
