//! One queue pair in the proxy, between the kernel's rings and those of verbs.

use super::emulate::Emulation;
use super::engine::Common;
use crate::Status;
use crate::transport::soft::port::{Port, Queue};
use crate::transport::verbs::qp::{Done, HostQp, can_express};
use crate::transport::wire::{Flaw, Operation, Report, Work};
use crate::transport::{NicFault, QpId};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A request's id is its position, with this bit for a receive.
const RECEIVE: u64 = 1 << 63;
/// A request that needs a receive and takes this long is taken to be waiting for one.
const RECEIVE_WAIT: Duration = Duration::from_millis(200);

/// A send that has been fetched and not yet reported.
struct Flight {
    position: u64,
    end: u64,
    work: Work,
}

/// Why a queue pair fails.
type Trouble = (Status, String);

fn trouble<E: ToString>(status: Status) -> impl FnOnce(E) -> Trouble {
    move |why| (status, why.to_string())
}

fn complete(queue: &Queue, position: u64, status: Status, work: Work) -> Result<(), Flaw> {
    let report = Report { ring: queue.ring, position, status, work };
    queue.complete(|odd_lap| Some(queue.wire.completion(&report, odd_lap)))
}

pub(super) struct Relay {
    pub id: QpId,
    nic: usize,
    /// The offset of its word in the scratch memory.
    scratch: usize,
    port: Port,
    qp: HostQp,
    /// The doorbell as last seen.
    register: u64,
    rung: u64,
    fetched: u64,
    /// The kernel has been sent a CQE that covers all before this.
    reported: u64,
    flights: VecDeque<Flight>,
    /// While there is one, it is the only flight.
    emulation: Option<Emulation>,
    /// When the oldest flight became so.
    since: Instant,
    receives_posted: u64,
    receives_done: u64,
    /// The NIC's own code for the first error that it reported.
    syndrome: Option<u32>,
    broken: bool,
}

impl Relay {
    pub fn new(id: QpId, nic: usize, slot: usize, port: Port, qp: HostQp, start: u64) -> Self {
        port.initialise(start);
        Self {
            id,
            nic,
            scratch: 8 * slot,
            register: port.send.register(),
            port,
            qp,
            rung: start,
            fetched: start,
            reported: start,
            flights: VecDeque::new(),
            emulation: None,
            since: Instant::now(),
            receives_posted: start,
            receives_done: start,
            syndrome: None,
            broken: false,
        }
    }

    pub fn has_work(&self) -> bool {
        !self.flights.is_empty() || self.fetched < self.rung
    }

    pub fn waits_for_receive(&self) -> bool {
        let needs = |Flight { work, .. }: &Flight| {
            work.operation == Operation::Send || work.immediate.is_some()
        };
        self.flights.iter().any(needs) && self.since.elapsed() > RECEIVE_WAIT
    }

    /// Returns whether anything moved.
    pub fn serve(&mut self, common: &mut Common) -> bool {
        let state = |relay: &Self| {
            (
                relay.fetched,
                relay.flights.len(),
                relay.since,
                relay.receives_posted,
                relay.receives_done,
            )
        };
        let before = state(self);
        let served = self.listen(common).and_then(|()| match self.broken {
            true => Ok(()),
            false => self.relay(common),
        });
        if let Some((status, detail)) = served.err().filter(|_| !self.broken) {
            self.abort(common, status, detail);
        }
        if self.broken {
            self.flush(common);
        }
        before != state(self)
    }

    fn relay(&mut self, common: &mut Common) -> Result<(), Trouble> {
        if !self.flights.is_empty() || self.receives_done < self.receives_posted {
            self.poll(common)?;
        }
        if self.broken {
            return Ok(());
        }
        // A send may tell the peer that a receive is there, so receives go first.
        self.post_receives()?;
        self.post_sends(common)
    }

    fn fail(&mut self, common: &mut Common, status: Status, detail: Option<String>) {
        if !std::mem::replace(&mut self.broken, true) {
            self.qp.stop();
            let echo = matches!(status, Status::WrFlushErr | Status::RetryExcErr);
            common.faults.push(NicFault {
                qp: self.id,
                status: Some(status),
                syndrome: self.syndrome,
                detail,
                echo,
            });
        }
    }

    /// Fails the queue pair for no request's sake, with a CQE that every poller will find.
    pub fn abort(&mut self, common: &mut Common, status: Status, detail: String) {
        self.fail(common, status, Some(detail));
        // A CQ with no room for it has errors in it already.
        let _ = complete(&self.port.send, self.reported, status, Work::new(Operation::Nothing, 0));
    }

    fn listen(&mut self, common: &mut Common) -> Result<(), Trouble> {
        let register = self.port.send.register();
        if std::mem::replace(&mut self.register, register) != register {
            common.counts.doorbells += 1;
            let end = self.port.send.announced(register, self.rung, self.reported);
            self.rung = end.map_err(trouble(Status::LocQpOpErr))?;
            common.counts.end_index = common.counts.end_index.max(self.rung);
        }
        Ok(())
    }

    /// The next send that has been rung, and its flaw if it has one.
    fn peek(&self) -> Option<(Flight, Option<Flaw>)> {
        let (queue, position) = (&self.port.send, self.fetched);
        let (entry, entries) = (position < self.rung).then(|| queue.entry(position))?;
        let placed = queue.wire.check_place(queue.ring, position, &entry);
        let parsed = placed.and_then(|()| queue.wire.parse_send(&entry));
        let work = *parsed.as_ref().unwrap_or(&Work::new(Operation::Nothing, 0));
        let end = self.rung.min(position + u64::from(entries));
        Some((Flight { position, end, work }, parsed.err()))
    }

    fn take(&mut self, flight: Flight) {
        if self.flights.is_empty() {
            self.since = Instant::now();
        }
        self.fetched = flight.end;
        self.flights.push_back(flight);
    }

    /// Posts all that has been rung and fits, with one call. A request that verbs cannot express
    /// waits for those before it, and holds up those after it.
    fn post_sends(&mut self, common: &mut Common) -> Result<(), Trouble> {
        let posted = self.flights.len();
        while self.emulation.is_none() && self.flights.len() < self.qp.depths[0] as usize {
            let Some((flight, flaw)) = self.peek() else { break };
            if can_express(&flight.work) {
                self.take(flight);
            } else if self.flights.is_empty() {
                return self.improvise(common, flight, flaw);
            } else {
                break;
            }
        }
        let batch = self.flights.range(posted..).map(|flight| (flight.position, &flight.work));
        self.qp.post(batch).map_err(trouble(Status::LocQpOpErr))
    }

    fn improvise(
        &mut self,
        common: &mut Common,
        flight: Flight,
        flaw: Option<Flaw>,
    ) -> Result<(), Trouble> {
        let Flight { position, work, .. } = flight;
        self.take(flight);
        let status = match (flaw, work.operation) {
            (Some(flaw), _) => {
                self.fail(
                    common,
                    Status::LocQpOpErr,
                    Some(format!("entry {position} is malformed: {flaw}")),
                );
                Status::LocQpOpErr
            }
            (None, Operation::Nothing) => Status::Success,
            (None, Operation::Atomic(atomic)) => match common
                .site
                .writable(self.nic, work.local, work.len)
            {
                Some(_) => return self.try_atomic(common, position, Emulation::new(atomic, &work)),
                None => Status::LocProtErr,
            },
            (None, _) => Status::LocLenErr,
        };
        self.retire(common, status);
        Ok(())
    }

    fn try_atomic(
        &mut self,
        common: &Common,
        position: u64,
        emulation: Emulation,
    ) -> Result<(), Trouble> {
        (self.emulation, self.since) = (Some(emulation), Instant::now());
        let request = emulation.request(common.scratch.local(self.nic, self.scratch));
        self.qp.post([(position, &request)].into_iter()).map_err(trouble(Status::LocQpOpErr))
    }

    /// Reports the oldest flight.
    fn retire(&mut self, common: &mut Common, status: Status) {
        let Some(Flight { position, end, work }) = self.flights.pop_front() else { return };
        if status == Status::Success {
            common.counts.wqes_by_nic[self.nic] += 1;
            common.counts.bytes += u64::from(work.len);
        } else {
            self.fail(common, status, None);
        }
        if work.signaled || status != Status::Success {
            match complete(&self.port.send, position, status, work) {
                Ok(()) => self.reported = end,
                Err(flaw) => self.fail(common, Status::FatalErr, Some(flaw)),
            }
        }
    }

    fn poll(&mut self, common: &mut Common) -> Result<(), Trouble> {
        let (mut done, waited) = (Vec::new(), self.since.elapsed());
        self.qp.poll(&mut done).map_err(trouble(Status::GeneralErr))?;
        let fetches = |flight: &Flight| {
            matches!(flight.work.operation, Operation::Read | Operation::Atomic(_))
        };
        let received = done.iter().any(|done| done.id & RECEIVE != 0);
        if received || !done.is_empty() && self.flights.iter().any(fetches) {
            common.flush(self.nic).map_err(trouble(Status::GeneralErr))?;
        }
        // Good receives, sends, failed receives: a send's error may be why receives are flushed.
        done.sort_by_key(|done| match (done.id & RECEIVE, done.status) {
            (0, _) => 1,
            (_, Status::Success) => 0,
            _ => 2,
        });
        let sent = done.iter().any(|done| done.id & RECEIVE == 0);
        for done in done {
            self.syndrome = self.syndrome.or(done.syndrome);
            if done.id & RECEIVE == 0 {
                self.sent(common, &done)?
            } else {
                self.received(common, &done)?
            }
        }
        if sent {
            self.since = Instant::now();
        } else if self.waits_for_receive() && waited > common.timeout * 3 / 4 {
            // The NIC would try for ever, and would have reported a dead peer by now.
            self.fail(
                common,
                Status::RnrRetryExcErr,
                Some(format!("rank {} has posted no receive", self.id.peer)),
            );
            self.retire(common, Status::RnrRetryExcErr);
        } else if !self.flights.is_empty() && waited > 2 * common.timeout + RECEIVE_WAIT {
            return Err((Status::RetryExcErr, "the NIC reports nothing".into()));
        }
        Ok(())
    }

    fn sent(&mut self, common: &mut Common, done: &Done) -> Result<(), Trouble> {
        // Those before it asked for no completion, and have succeeded unless one has failed.
        let earlier = if self.broken || done.status == Status::WrFlushErr {
            Status::WrFlushErr
        } else {
            Status::Success
        };
        while self.flights.front().is_some_and(|flight| flight.position < done.id) {
            self.retire(common, earlier);
        }
        let Some(&Flight { position, work, .. }) =
            self.flights.front().filter(|flight| flight.position == done.id)
        else {
            return Ok(());
        };
        if let Some(mut emulation) =
            self.emulation.take().filter(|_| done.status == Status::Success)
        {
            let mut found = [0; 8];
            common
                .scratch
                .memory
                .read(self.scratch, &mut found)
                .map_err(trouble(Status::GeneralErr))?;
            let Some(old) = emulation.conclude(u64::from_ne_bytes(found)) else {
                return self.try_atomic(common, position, emulation);
            };
            let place = common.site.writable(self.nic, work.local, work.len);
            let (memory, offset) =
                place.ok_or((Status::LocProtErr, "an atomic's buffer has been freed".into()))?;
            memory.write(offset, &old).map_err(trouble(Status::GeneralErr))?;
        }
        self.retire(common, done.status);
        Ok(())
    }

    fn received(&mut self, common: &mut Common, done: &Done) -> Result<(), Trouble> {
        let position = self.receives_done;
        self.receives_done += 1;
        if done.status != Status::Success {
            self.fail(common, done.status, None);
        }
        complete(&self.port.receive, position, done.status, done.arrived)
            .map_err(trouble(Status::FatalErr))
    }

    fn receives_announced(&self) -> Result<u64, Flaw> {
        let queue = &self.port.receive;
        queue.announced(queue.register(), self.receives_posted, self.receives_done)
    }

    fn post_receives(&mut self) -> Result<(), Trouble> {
        let (queue, flawed) = (&self.port.receive, || trouble::<Flaw>(Status::LocQpOpErr));
        let room = self.receives_done + u64::from(self.qp.depths[1]);
        for position in self.receives_posted..self.receives_announced().map_err(flawed())?.min(room)
        {
            let receive = queue.wire.parse_receive(&queue.entry(position).0).map_err(flawed())?;
            self.qp
                .post_receive(position | RECEIVE, receive)
                .map_err(trouble(Status::LocQpOpErr))?;
            self.receives_posted += 1;
        }
        Ok(())
    }

    /// Reports all that is outstanding on a queue pair that has been stopped.
    fn flush(&mut self, common: &mut Common) {
        while let Some((flight, _)) = self.peek() {
            self.take(flight);
        }
        while !self.flights.is_empty() {
            self.retire(common, Status::WrFlushErr);
        }
        self.receives_posted = self.receives_announced().unwrap_or(self.receives_posted);
        for position in self.receives_done..self.receives_posted {
            let _ = complete(
                &self.port.receive,
                position,
                Status::WrFlushErr,
                Work::new(Operation::Nothing, 0),
            );
        }
        self.receives_done = self.receives_posted;
    }
}
