//! The calls on a receive queue.

use super::access::QpState;
use super::post::{Manner, submit};
use super::record::Progress;
use super::wait::{Look, Patience};
use super::{Qp, Shared, Sharing, Ticket, poll};
use crate::arch;
use crate::error::Cause;
use crate::nic::Side;
use crate::{Local, MAX_MESSAGE, Nic, Refusal, Result, Wait};

/// A message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// What [`Qp::post_receive`] returned for the receive that it used up.
    pub ticket: Ticket,
    /// The bytes sent, or written.
    pub len: u32,
    /// Its immediate value, if it has one.
    pub immediate: Option<u32>,
    /// Whether it was a write with immediate, whose data is where the writer put it.
    pub written: bool,
}

impl<N: Nic, S: Sharing> Qp<'_, N, S> {
    /// Posts a buffer for the peer's next send or write with immediate.
    ///
    /// Receives are used in the order posted. One keeps its place in the ring until its message has
    /// been taken, so with the ring full this call waits for another wave to take one.
    #[inline(always)]
    pub fn post_receive(&self, buffer: Local) -> Result<Ticket> {
        let valid = if buffer.len() > MAX_MESSAGE { Err(Refusal::TooLong) } else { Ok(()) };
        let manner = Manner { deferred: false, short: true };
        let end = self.each_qp(
            valid,
            #[inline(always)]
            |group, qp| {
                submit::<N, Shared, _, 1>(group, qp.queue(Side::Receive), &[buffer], manner)
            },
        )?;
        Ok(Ticket { qp: self.index, side: Side::Receive, end })
    }

    /// Takes up to `K` messages that have arrived, oldest first. It does not wait. Messages that
    /// came before a failure are returned before it.
    #[inline(always)]
    pub fn poll_receives<const K: usize>(&self) -> Result<heapless::Vec<Received, K>> {
        const { assert!(K > 0, "the list must have room for a message") };
        let mut messages = heapless::Vec::new();
        self.each_lane(
            || true,
            #[inline(always)]
            |qp| {
                let result =
                    self.take(qp, |message| messages.push(message).is_ok() && !messages.is_full());
                match result {
                    Err(cause) if messages.is_empty() => Err(poll::fail_receive(qp, cause)),
                    _ => Ok(()),
                }
            },
        )?;
        if !messages.is_empty() {
            // The completions come before the caller's loads of the messages.
            arch::acquire_from_nic();
        }
        Ok(messages)
    }

    /// Waits for the next message. Each calling lane gets one of its own.
    #[inline(always)]
    pub fn wait_receive(&self) -> Result<Received> {
        let mut received = None;
        self.each_lane(
            || true,
            #[inline(always)]
            |qp| {
                let queue = qp.queue(Side::Receive);
                let arrived = Patience::new(queue).until(
                    queue,
                    Wait::Receive,
                    #[inline(always)]
                    || {
                        let progress = self.take(qp, |message| {
                            received = Some(message);
                            false
                        });
                        match received {
                            Some(_) => Ok(Look::Done(())),
                            None => Ok(Look::Pending(progress?.completed().0)),
                        }
                    },
                );
                arrived.map_err(
                    #[inline(always)]
                    |cause| poll::fail_receive(qp, cause),
                )
            },
        )?;
        // The completion comes before the caller's loads of the message.
        arch::acquire_from_nic();
        received.ok_or_else(|| self.refuse(Refusal::NoSuchQp))
    }

    /// Hands arrived messages to `take` while it wants more, in one lane.
    #[inline(always)]
    fn take(
        &self,
        qp: QpState<'_, N>,
        mut take: impl FnMut(Received) -> bool,
    ) -> core::result::Result<Progress, Cause> {
        let queue = qp.queue(Side::Receive);
        if queue.layout().cq == 0 {
            return Err(Cause::FLUSHED);
        }
        // A failed send flushes the receives, and is their cause.
        let sends = poll::advance(qp.queue(Side::Send));
        let seen = Progress(queue.progress().load_first());
        let receives = poll::drain(queue, seen, |done, end| {
            take(Received {
                ticket: Ticket { qp: self.index, side: Side::Receive, end },
                len: done.byte_len.unwrap_or(0),
                immediate: done.immediate,
                written: done.written,
            })
        });
        match (sends, receives) {
            (Err(Cause::FLUSHED), Err(cause)) | (Err(cause), _) => Err(cause),
            // The NIC may have written the failed send's CQE only since the look above.
            (Ok(_), Err(Cause::FLUSHED)) => poll::advance(qp.queue(Side::Send)).and(receives),
            (Ok(_), _) => receives,
        }
    }
}
