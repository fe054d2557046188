//! A rank's soft NICs at work: which queue pairs to look at, and what they all share.

use super::Fault;
use super::jitter::Jitter;
use super::keys::Keys;
use super::port::{Health, Segment};
use super::sender::Sender;
use crate::sync::AWAKE_TURNS;
use crate::transport::{Counts, NicFault, QpId};
use crate::{Config, Rank};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpid, kill_process};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};
use wavebell_core::{QpNumber, Status};

/// How many idle queue pairs a pass looks at while others are busy.
const GLANCES: usize = 16;
/// A queue pair stays among the busy ones for this many passes without work.
const LINGER: u32 = 256;
/// How often the peers' processes are checked for life.
const VIGIL: Duration = Duration::from_millis(20);

/// What a rank's queue pairs share.
pub(super) struct Card {
    pub rank: Rank,
    pub keys: Keys,
    pub jitter: Jitter,
    pub counts: Counts,
    pub faults: Vec<NicFault>,
    /// The requests that have succeeded.
    pub served: u64,
    segment: Segment,
    /// The faults still to come, the next one last.
    injections: Vec<(u64, Fault)>,
    timeout: Duration,
    shares_process: bool,
}

impl Card {
    pub fn new(rank: Rank, segment: Segment, config: &Config, shares_process: bool) -> Self {
        let seed = config.faults.iter().find_map(|fault| match fault {
            Fault::Jitter { seed } => Some(seed ^ u64::from(rank.0) << 32),
            _ => None,
        });
        let mine = |fault: &Fault| {
            fault.trigger().filter(|(who, _)| *who == rank).map(|(_, after)| (after, *fault))
        };
        let mut injections: Vec<_> = config.faults.iter().filter_map(mine).collect();
        injections.sort_by_key(|(after, _)| std::cmp::Reverse(*after));
        Self {
            rank,
            keys: Keys::default(),
            jitter: Jitter::new(seed),
            counts: Counts {
                wqes_by_nic: vec![0; config.nics as usize],
                end_index: config.start_index,
                ..Counts::default()
            },
            faults: Vec::new(),
            served: 0,
            segment,
            injections,
            timeout: config.timeout,
            shares_process,
        }
    }

    /// How long a request is retried before it fails with `status`. The NIC gives up before the
    /// kernel does, so that the status is what the kernel reports.
    pub fn patience(&self, status: Status) -> Duration {
        let half = self.timeout / 2;
        if status == Status::RetryExcErr { half.min(Duration::from_millis(500)) } else { half }
    }

    /// The fault that the next request is to meet.
    pub fn due_fault(&mut self) -> Option<Fault> {
        self.injections.pop_if(|(after, _)| *after <= self.served).map(|(_, fault)| fault)
    }

    /// Stalls or kills this rank, at a request on `qp`.
    pub fn stop(&mut self, fault: Fault, qp: QpId) {
        let (health, what) = match fault {
            Fault::Kill { .. } => (Health::Gone, "was killed"),
            _ => (Health::Stalled, "stalled"),
        };
        if health == Health::Gone && !self.shares_process {
            let _ = kill_process(getpid(), Signal::KILL);
        }
        self.segment.set_health(health);
        let detail =
            format!("its NIC {what} after {} requests: the fault was injected", self.served);
        self.faults.push(NicFault {
            qp,
            status: None,
            syndrome: None,
            detail: Some(detail),
            echo: false,
        });
    }

    fn is_running(&self) -> bool {
        self.segment.health() == Health::Running
    }
}

pub(super) struct Engine {
    pub card: Card,
    senders: Vec<Sender>,
    /// The busy queue pairs, each with the passes since it last had work.
    busy: Vec<(usize, u32)>,
    is_busy: Vec<bool>,
    /// Each doorbell as last seen, side by side like the doorbells.
    heard: Vec<u64>,
    next_glance: usize,
    breakages: u64,
    /// The other processes, each with the queues of one of its ranks.
    watched: Vec<(OwnedFd, Segment)>,
    last_vigil: Instant,
    passes: u32,
}

impl Engine {
    pub fn new(card: Card, senders: Vec<Sender>, watched: Vec<(OwnedFd, Segment)>) -> Self {
        Self {
            card,
            busy: Vec::new(),
            is_busy: vec![false; senders.len()],
            heard: senders.iter().map(|sender| sender.register).collect(),
            senders,
            next_glance: 0,
            breakages: 0,
            watched,
            last_vigil: Instant::now(),
            passes: 0,
        }
    }

    fn wake(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.is_busy[slot], true) {
            self.busy.push((slot, 0));
        }
    }

    /// Looks at `count` doorbells, from where the last look ended.
    fn glance(&mut self, count: usize) {
        let mut left = count.min(self.senders.len());
        while left > 0 {
            let (first, end) = (self.next_glance, (self.next_glance + left).min(self.heard.len()));
            let doorbells = &self.card.segment.send_doorbells()[first..end];
            let mut pairs = doorbells.iter().zip(&self.heard[first..end]);
            let rung = pairs.position(|(doorbell, &heard)| doorbell.load(Relaxed) != heard);
            let next = rung.map_or(end, |ahead| first + ahead + 1);
            rung.inspect(|ahead| self.wake(first + ahead));
            (left, self.next_glance) = (left - (next - first), next % self.heard.len());
        }
        let breakages = self.card.segment.breakages().load(Acquire);
        if std::mem::replace(&mut self.breakages, breakages) != breakages {
            for slot in 0..self.senders.len() {
                if self.senders[slot].near.is_broken() {
                    self.wake(slot);
                }
            }
        }
    }

    /// Marks the NICs of processes that have ended, which could not do so themselves.
    fn keep_vigil(&mut self) {
        if self.watched.is_empty() || self.last_vigil.elapsed() < VIGIL {
            return;
        }
        self.last_vigil = Instant::now();
        let mut ended: Vec<_> =
            self.watched.iter().map(|(process, _)| PollFd::new(process, PollFlags::IN)).collect();
        if poll(&mut ended, Some(&Timespec::default())).is_ok_and(|count| count > 0) {
            for (_, (_, segment)) in
                ended.iter().zip(&self.watched).filter(|(fd, _)| !fd.revents().is_empty())
            {
                segment.set_health(Health::Gone);
            }
        }
    }

    /// Serves the busy queue pairs, and looks for more. It looks at a few, so that idle ones cost a
    /// busy one nothing, and at twice as many for each of the `vain` passes just before. Returns
    /// whether anything moved.
    pub fn pass(&mut self, vain: u32) -> bool {
        self.passes = self.passes.wrapping_add(1);
        if vain >= AWAKE_TURNS || self.passes.is_multiple_of(64) {
            self.keep_vigil();
        }
        self.glance(GLANCES << vain.min(24));
        let Self { card, senders, busy, is_busy, heard, .. } = self;
        let mut moved = false;
        busy.retain_mut(|(slot, idle)| {
            let sender = &mut senders[*slot];
            let served = card.is_running() && sender.serve(card);
            moved |= served;
            *idle = if served || sender.has_work() { 0 } else { idle.saturating_add(1) };
            heard[*slot] = sender.register;
            // A broken queue pair has receives to flush, which ring no doorbell here.
            is_busy[*slot] = *idle < LINGER || sender.broken;
            is_busy[*slot]
        });
        moved
    }

    /// Whether all that has been rung is done or waiting for a peer, as of a pass over all.
    pub fn is_settled(&self) -> bool {
        let settled = |&(slot, _): &(usize, u32)| {
            let sender = &self.senders[slot];
            sender.is_retrying()
                || !sender.has_work() && sender.register == sender.near.send.register()
        };
        !self.card.is_running() || self.busy.iter().all(settled)
    }

    /// Puts a queue pair into the error state, and returns its number.
    pub fn stop(&mut self, slot: usize) -> QpNumber {
        let sender = &mut self.senders[slot];
        sender.abort(&mut self.card, Status::WrFlushErr, "the host stopped it".into());
        sender.near.send.ring.qp
    }

    pub fn cancel(&mut self) {
        for slot in 0..self.senders.len() {
            self.stop(slot);
        }
    }

    /// Makes a queue pair as new, once both its ends have been stopped.
    pub fn restart(&mut self, slot: usize, start: u64) {
        let (sender, stalled) = (&mut self.senders[slot], !self.card.is_running());
        sender.restart(start);
        self.heard[slot] = sender.register;
        // A NIC that has stopped stays so, and stays the cause of what follows.
        self.card.faults.retain(|fault| fault.qp != sender.id || stalled && fault.status.is_none());
    }
}
