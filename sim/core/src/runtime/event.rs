//! Events, which mark places in streams.

use super::queue::Command;
use super::{CaptureStatus, Cause, Handle, Ordinal, Result, Runtime, fail, require};
use crate::Machine;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// When a stream has reached one recording of an event.
pub(super) type Mark = Arc<OnceLock<Instant>>;

#[derive(Clone)]
pub(super) struct Event {
    takes_time: bool,
    /// Its last recording.
    mark: Option<Mark>,
}

impl<M: Machine> Runtime<M> {
    /// An event on `device`, which counts as reached until it is recorded.
    pub fn create_event(&self, device: Ordinal, takes_time: bool) -> Handle {
        let mut objects = self.objects.lock();
        let handle = objects.new_handle();
        objects.events.insert(handle, device, Event { takes_time, mark: None })
    }

    /// Gives the handle up without waiting.
    pub fn destroy_event(&self, event: Handle) -> Result {
        self.objects.lock().events.remove(event).map(drop)
    }

    fn event(&self, event: Handle) -> Result<(Ordinal, Event)> {
        self.objects.lock().events.get(event).map(|(device, event)| (device, event.clone()))
    }

    fn check_stream(&self, (current, stream): (Ordinal, Handle), event: Handle) -> Result {
        if self.capture_status(stream)? != CaptureStatus::None {
            return fail(Cause::NotSupported, "events in graphs are not modelled");
        }
        let is_beside = self.find_stream(current, stream)?.0 == self.event(event)?.0;
        require(is_beside, "the stream and the event are on different devices")
    }

    /// Makes the event stand for all that the stream has now.
    pub fn record_event(&'static self, on: (Ordinal, Handle), event: Handle) -> Result {
        self.check_stream(on, event)?;
        let mark = Mark::default();
        self.objects.lock().events.get(event)?.1.mark = Some(Arc::clone(&mark));
        self.submit(on.0, on.1, vec![Command::Mark(mark)])
    }

    /// Makes the stream wait for the event's last recording.
    pub fn wait_for_event(&'static self, on: (Ordinal, Handle), event: Handle) -> Result {
        self.check_stream(on, event)?;
        self.submit(on.0, on.1, self.event(event)?.1.mark.map(Command::Await).into_iter().collect())
    }

    /// Fails with [`Cause::NotReady`] unless the event has been reached.
    pub fn query_event(&self, event: Handle) -> Result {
        let (device, Event { mark, .. }) = self.event(event)?;
        self.device(device).lock().health()?;
        match mark.is_none_or(|mark| mark.get().is_some()) {
            true => Ok(()),
            false => fail(Cause::NotReady, "the event has not been reached"),
        }
    }

    /// Waits until the event has been reached.
    pub fn synchronize_event(&self, event: Handle) -> Result {
        let (device, Event { mark, .. }) = self.event(event)?;
        self.refuse_during_capture(None)?;
        self.device(device).wait_while(|_| mark.as_ref().is_some_and(|mark| mark.get().is_none()))
    }

    /// The time from one event to another, which have both been reached.
    pub fn seconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let time = |event| match self.event(event)?.1 {
            Event { takes_time: true, mark: Some(mark) } => mark.get().map_or_else(
                || fail(Cause::NotReady, "an event has not been reached"),
                |at| Ok(*at),
            ),
            _ => fail(Cause::InvalidHandle, "an event takes no time, or has not been recorded"),
        };
        let (start, stop) = (time(start)?, time(stop)?);
        Ok((stop - start).as_secs_f32() - (start - stop).as_secs_f32())
    }
}
