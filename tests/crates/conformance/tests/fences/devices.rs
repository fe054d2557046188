//! A NIC and a copy engine that do all that a doorbell announces at once.

use crate::machine::Buffer;
use wavebell_core::Status;
use wavebell_core::raw::SdmaLayout;
use wavebell_wire::{FormatError, Operation, Report, Ring, Wire, Work, WqeBytes};

/// The memory that a device reaches.
#[derive(Clone, Default)]
pub struct Bus(pub Vec<Buffer>);

impl Bus {
    fn find(&self, address: u64, len: u64) -> Result<(&Buffer, usize), FormatError> {
        let holds = |buffer: &&Buffer| {
            buffer.range().contains(&address) && len <= buffer.range().end - address
        };
        let buffer = self.0.iter().find(holds).ok_or("a request names no buffer")?;
        Ok((buffer, (address - buffer.address()) as usize))
    }

    fn read(&self, address: u64, len: u64) -> Result<Vec<u8>, FormatError> {
        let (buffer, offset) = self.find(address, len)?;
        let mut bytes = vec![0; len as usize];
        buffer.read_bytes(offset, &mut bytes);
        Ok(bytes)
    }

    fn word(&self, address: u64) -> Result<u64, FormatError> {
        Ok(bytemuck::pod_read_unaligned(&self.read(address, 8)?))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), FormatError> {
        self.find(address, bytes.len() as u64).map(|(buffer, at)| buffer.write_bytes(at, bytes))
    }
}

/// A work queue and its CQ. The three words in `bells` are the register, the record and the CQ's.
#[derive(Clone)]
pub struct Queue {
    pub wire: &'static dyn Wire,
    pub ring: Ring,
    pub entries: Buffer,
    pub bells: Buffer,
    pub cq: Buffer,
    pub rung: u64,
    pub next: u64,
    pub cqes: u64,
}

impl Queue {
    /// Makes it look as if all before `next` had completed.
    pub fn initialise(&self) {
        for position in self.next..self.next + 2 * u64::from(self.ring.depth) {
            self.store_cqe(position, |odd_lap| self.wire.blank(odd_lap));
        }
        for position in self.next..self.next + u64::from(self.ring.depth) {
            self.entries.write(self.offset(position), self.wire.stale_head(self.ring, position));
        }
    }

    fn offset(&self, position: u64) -> usize {
        (position % u64::from(self.ring.depth)) as usize * self.wire.entry_size(self.ring.side)
    }

    fn entry(&self) -> WqeBytes {
        let (mut entry, size) = ([0; 128], self.wire.entry_size(self.ring.side));
        self.entries.read_bytes(self.offset(self.next), &mut entry[..size]);
        entry
    }

    fn take(&mut self) -> Result<WqeBytes, FormatError> {
        let entry = self.entry();
        self.wire.check_place(self.ring, self.next, &entry)?;
        self.next += 1;
        Ok(entry)
    }

    fn listen(&mut self) -> Result<(), FormatError> {
        let counter = self.wire.producer(self.ring, self.bells.read(0), self.bells.read(8))?;
        let before = self.rung;
        self.rung = counter.from(before);
        let goes_forward = self.rung - before <= self.ring.depth.into();
        goes_forward.then_some(()).ok_or_else(|| "a doorbell goes backwards".into())
    }

    fn store_cqe(&self, position: u64, cqe: impl FnOnce(bool) -> [u8; 64]) {
        let (depth, size) = (2 * u64::from(self.ring.depth), self.wire.cqe_size());
        self.cq
            .write_bytes((position % depth) as usize * size, &cqe(position & depth != 0)[..size]);
    }

    fn complete(&mut self, work: Work) {
        let report =
            Report { ring: self.ring, position: self.next - 1, status: Status::Success, work };
        self.store_cqe(self.cqes, |odd_lap| self.wire.completion(&report, odd_lap));
        self.cqes += 1;
    }
}

/// A queue pair whose messages come back to it.
pub struct Port {
    pub bus: Bus,
    pub send: Queue,
    pub receive: Queue,
}

impl Port {
    /// Answers a store to the send doorbell, or else one to the ring.
    pub fn serve(&mut self, doorbell: bool) -> Result<(), FormatError> {
        if doorbell {
            self.send.listen()?;
        }
        let Queue { wire, ring, .. } = self.send;
        while self.send.next < self.send.rung
            || wire.looks_new(ring, self.send.next, &self.send.entry())
        {
            let work = wire.parse_send(&self.send.take()?)?;
            self.execute(work)?;
            if work.signaled {
                self.send.complete(work);
            }
        }
        Ok(())
    }

    fn execute(&mut self, work: Work) -> Result<(), FormatError> {
        let bytes = match work.inline {
            _ if work.len == 0 => return Ok(()),
            Some(bytes) => bytes[..work.len as usize].into(),
            None => self.bus.read(work.local.address.0, work.len.into())?,
        };
        match work.operation {
            Operation::Write => self.bus.write(work.remote.address.0, &bytes),
            Operation::Send => {
                self.receive.listen()?;
                let receive = self.send.wire.parse_receive(&self.receive.take()?)?;
                self.bus.write(receive.buffer.address.0, &bytes)?;
                self.receive.complete(work);
                Ok(())
            }
            _ => Err(format!("nobody posted a {work}")),
        }
    }
}

/// Answers a store to a copy engine's doorbell.
pub fn serve_copies(bus: &Bus, layout: &SdmaLayout) -> Result<(), FormatError> {
    const COPY: u32 = 1;
    const FENCE: u32 = 5;
    let (read, rung) = (bus.word(layout.read_pointer)?, bus.word(layout.doorbell)?);
    if rung < read || bus.word(layout.write_pointer)? < rung {
        return Err("the engine's doorbell goes backwards, or is ahead of its pointer".into());
    }
    for at in (read..rung).step_by(32).map(|byte| layout.ring + byte % (32 * layout.depth)) {
        match bus.word(at)? as u32 {
            COPY => bus.write(bus.word(at + 20)?, &bus.read(bus.word(at + 12)?, 8)?)?,
            FENCE => bus.write(bus.word(at + 4)?, &bus.read(at + 12, 4)?)?,
            _ => return Err("the engine finds no packet".into()),
        }
        // What is read again without having been written is no packet.
        bus.write(at, &[0xff; 4])?;
    }
    bus.write(layout.read_pointer, &rung.to_ne_bytes())
}
