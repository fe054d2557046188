//! One send queue in the soft NIC: it notices doorbells, fetches and checks entries, carries them
//! out, and reports them in order.

use super::Fault;
use super::engine::Card;
use super::execute::{Path, Refusal};
use super::port::{MTU, Port, first_psn};
use crate::transport::wire::{Flaw, Operation, Report, Work};
use crate::transport::{NicFault, QpId};
use std::collections::VecDeque;
use std::time::Instant;
use wavebell_core::Status;

/// The most requests between fetch and report.
const WINDOW: usize = 32;
/// The longest payload that is read as early as its entry.
const EARLY_PAYLOAD: u32 = 64 << 10;

/// A request between fetch and report.
struct Flight {
    position: u64,
    end: u64,
    work: Work,
    flaw: Option<Flaw>,
    payload: Option<Vec<u8>>,
    status: Option<Status>,
}

pub(super) struct Sender {
    pub id: QpId,
    nic: u32,
    pub near: Port,
    far: Port,
    /// The doorbell as last seen.
    pub register: u64,
    rung: u64,
    fetched: u64,
    /// Software has been sent a CQE that covers all before this.
    reported: u64,
    psn: u32,
    window: VecDeque<Flight>,
    /// Since when the oldest request has been waiting for the peer.
    retrying: Option<Instant>,
    resting: Option<Instant>,
    /// Whether the queue pair is in the error state, and so flushes all.
    pub broken: bool,
}

impl Sender {
    pub fn new(id: QpId, nic: u32, near: Port, far: Port, start: u64) -> Self {
        Self {
            id,
            nic,
            register: near.send.register(),
            near,
            far,
            rung: start,
            fetched: start,
            reported: start,
            psn: first_psn(start).0,
            window: VecDeque::new(),
            retrying: None,
            resting: None,
            broken: false,
        }
    }

    pub fn restart(&mut self, start: u64) {
        self.near.initialise(start);
        *self = Self::new(self.id, self.nic, self.near.clone(), self.far.clone(), start);
    }

    /// Whether anything that has been rung is still to be reported.
    pub fn has_work(&self) -> bool {
        self.window.front().map_or(self.fetched, |flight| flight.position) < self.rung
    }

    pub fn is_retrying(&self) -> bool {
        self.retrying.is_some()
    }

    /// Takes a step in each stage, and returns whether anything moved.
    pub fn serve(&mut self, card: &mut Card) -> bool {
        if self.resting.is_some_and(|until| Instant::now() < until) {
            return false;
        }
        let before = (self.rung, self.fetched, self.window.len(), card.served);
        if !self.broken && self.near.is_broken() {
            let detail = "it refused a request of the peer, and went into the error state".into();
            self.fail(card, Some(Status::WrFlushErr), detail, true);
        }
        self.listen(card);
        self.fetch(card);
        self.execute(card);
        self.report(card);
        if self.broken {
            self.flush_receives();
        }
        let moved = before != (self.rung, self.fetched, self.window.len(), card.served);
        self.resting = if moved { card.jitter.rest() } else { None };
        moved
    }

    fn fail(&mut self, card: &mut Card, status: Option<Status>, detail: String, echo: bool) {
        if !self.broken {
            (self.broken, self.retrying) = (true, None);
            self.near.set_broken();
            card.faults.push(NicFault {
                qp: self.id,
                status,
                syndrome: None,
                detail: Some(detail),
                echo,
            });
        }
    }

    /// Fails the queue pair for no request's sake, with a CQE that every poller will find.
    pub fn abort(&mut self, card: &mut Card, status: Status, detail: String) {
        // A flush follows from something else, whoever asks for it.
        self.fail(card, Some(status), detail, status == Status::WrFlushErr);
        let (queue, work) = (&self.near.send, Work::new(Operation::Nothing, 0));
        let report = Report { ring: queue.ring, position: self.reported, status, work };
        // A CQ with no room for it has errors in it already.
        let _ = queue.complete(|odd_lap| Some(queue.wire.completion(&report, odd_lap)));
    }

    fn listen(&mut self, card: &mut Card) {
        let register = self.near.send.register();
        if register == self.register {
            return;
        }
        self.register = register;
        card.counts.doorbells += 1;
        match self.near.send.announced(register, self.rung, self.reported) {
            Ok(end) => (self.rung, card.counts.end_index) = (end, end.max(card.counts.end_index)),
            Err(flaw) if !self.broken => self.abort(card, Status::LocQpOpErr, flaw),
            Err(_) => {}
        }
    }

    fn path<'a>(&'a self, card: &'a Card, last_word_first: bool) -> Path<'a> {
        let (rank, peer) = (card.rank, self.id.peer);
        Path { keys: &card.keys, rank, peer, nic: self.nic, far: &self.far, last_word_first }
    }

    fn fetch(&mut self, card: &mut Card) {
        let early = card.jitter.is_on();
        for _ in 0..card.jitter.steps(WINDOW - self.window.len()) {
            let (queue, position) = (&self.near.send, self.fetched);
            let announced = position < self.rung;
            if !announced && (!early || position - self.reported >= queue.ring.depth.into()) {
                return;
            }
            let (entry, entries) = queue.entry(position);
            if !announced && !queue.wire.looks_new(queue.ring, position, &entry) {
                return;
            }
            let end = position + u64::from(entries);
            let parsed = queue.wire.check_place(queue.ring, position, &entry).and_then(|()| {
                if announced && end > self.rung {
                    return Err("the doorbell ends in its middle".into());
                }
                if end == self.rung {
                    queue.wire.check_doorbell(self.register, &entry)?;
                }
                let work = queue.wire.parse_send(&entry)?;
                let next = (self.psn + work.len.div_ceil(MTU).max(1)) & 0xff_ffff;
                queue.wire.check_packets(
                    queue.ring,
                    position,
                    queue.table_word(position),
                    [self.psn, next],
                )?;
                Ok((work, next))
            });
            let (work, flaw) = match parsed {
                Ok((work, next)) => {
                    self.psn = next;
                    (work, None)
                }
                Err(flaw) => (Work::new(Operation::Nothing, 0), Some(flaw)),
            };
            // A fence on this request or on one before it holds its payload back too.
            let held = || {
                work.fenced
                    || self
                        .window
                        .iter()
                        .any(|flight| flight.work.fenced && flight.status.is_none())
            };
            let read_now = early && !held() && work.len <= EARLY_PAYLOAD && card.jitter.one_in(2);
            let payload = read_now.then(|| self.path(card, false).read_early(&work)).flatten();
            self.fetched = if announced { end.min(self.rung) } else { end };
            self.window.push_back(Flight {
                position,
                end: self.fetched,
                work,
                flaw,
                payload,
                status: None,
            });
        }
    }

    /// The request to carry out next. An unfenced write or atomic may overtake reads.
    fn next(&self, card: &mut Card, from: usize) -> Option<usize> {
        let mut due = (from..self.window.len())
            .filter(|&i| self.window[i].status.is_none() && self.window[i].end <= self.rung);
        let first = due.next()?;
        if self.window[first].work.operation != Operation::Read || !card.jitter.one_in(2) {
            return Some(first);
        }
        let overtakes = |&i: &usize| {
            let Flight { work, flaw, .. } = &self.window[i];
            let changes = matches!(work.operation, Operation::Write | Operation::Atomic(_));
            changes && !work.fenced && work.immediate.is_none() && flaw.is_none()
        };
        Some(due.next().filter(overtakes).unwrap_or(first))
    }

    fn execute(&mut self, card: &mut Card) {
        let mut done = 0;
        for _ in 0..card.jitter.steps(WINDOW) {
            while self.window.get(done).is_some_and(|flight| flight.status.is_some()) {
                done += 1;
            }
            let Some(index) = self.next(card, done) else { return };
            let Some(status) = self.attempt(card, index) else { return };
            self.window[index].status = Some(status);
            if status != Status::Success {
                // A read that it overtook is cut short, and is the first to be reported.
                self.window[done].status = Some(status);
            }
            // A long request is reported at once, as it may be what a wait takes for progress.
            if self.window[index].work.len > EARLY_PAYLOAD {
                return;
            }
        }
    }

    /// Returns the request's status, or `None` if it is to be tried again.
    fn attempt(&mut self, card: &mut Card, index: usize) -> Option<Status> {
        if self.broken {
            return Some(Status::WrFlushErr);
        }
        let last_word_first = card.jitter.one_in(2);
        let injected = card.due_fault();
        let Flight { position, work, flaw, payload, .. } = &self.window[index];
        let refusal = |status, why: &str| Err(Refusal { status, why: why.into(), retry: false });
        let outcome = match (injected, flaw) {
            (Some(Fault::Status { status, .. }), _) => refusal(status, "the fault was injected"),
            (Some(stop), _) => {
                card.stop(stop, self.id);
                return None;
            }
            (None, Some(flaw)) => refusal(Status::LocQpOpErr, flaw),
            (None, None) => self.path(card, last_word_first).execute(work, payload.as_deref()),
        };
        match outcome {
            Ok(()) => {
                self.retrying = None;
                card.served += 1;
                card.counts.wqes_by_nic[self.nic as usize] += 1;
                card.counts.bytes += u64::from(work.len);
                Some(Status::Success)
            }
            Err(Refusal { retry: true, status, .. })
                if self.retrying.get_or_insert_with(Instant::now).elapsed()
                    < card.patience(status) =>
            {
                None
            }
            Err(Refusal { status, why, .. }) => {
                let detail = match flaw {
                    Some(_) => format!("entry {position} is malformed: {why}"),
                    // The CQE is then for a read that this request has overtaken.
                    None if self.window.range(..index).any(|flight| flight.status.is_none()) => {
                        format!("the later request {position}, a {work}: {why}")
                    }
                    None => why,
                };
                self.fail(
                    card,
                    Some(status),
                    detail,
                    status == Status::RetryExcErr && injected.is_none(),
                );
                Some(status)
            }
        }
    }

    fn report(&mut self, card: &mut Card) {
        for _ in 0..card.jitter.steps(WINDOW) {
            let Some(&Flight { position, end, work, status: Some(status), .. }) =
                self.window.front()
            else {
                return;
            };
            self.window.pop_front();
            if !work.signaled && status == Status::Success {
                continue;
            }
            let queue = &self.near.send;
            let report = Report { ring: queue.ring, position, status, work };
            let mut written = Ok(());
            if status == Status::Success && card.jitter.one_in(2) {
                written = queue.complete(|odd_lap| queue.wire.local_progress(&report, odd_lap));
            }
            match written.and_then(|()| {
                queue.complete(|odd_lap| Some(queue.wire.completion(&report, odd_lap)))
            }) {
                Ok(()) => self.reported = end,
                Err(flaw) => self.fail(card, None, flaw, false),
            }
        }
    }

    fn flush_receives(&self) {
        let (queue, work) = (&self.near.receive, Work::new(Operation::Nothing, 0));
        let flush = |next: Result<Option<u64>, Flaw>| {
            let report = Report {
                ring: queue.ring,
                position: next.ok()??,
                status: Status::WrFlushErr,
                work,
            };
            queue.complete(|odd_lap| Some(queue.wire.completion(&report, odd_lap))).ok()
        };
        while queue.with_receive(flush).is_some() {}
    }
}
