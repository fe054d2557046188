//! Streams. Each call takes the calling thread's device, whose default stream a null handle names.

use super::handles::Stream;
use super::queue::{Command, StreamId};
use super::{Cause, Handle, Ordinal, Result, Runtime, fail};
use crate::Machine;

impl<M: Machine> Runtime<M> {
    /// A stream on `device`. A `blocking` one and the default stream wait for each other.
    pub fn create_stream(&self, device: Ordinal, blocking: bool) -> Handle {
        let mut objects = self.objects.lock();
        let mut users = |queue: &u8| {
            let streams = objects.streams.all();
            streams.filter(|(on, it)| *on == device && it.id.hardware_queue == Some(*queue)).count()
        };
        let queues = self.settings.hardware_queues;
        let hardware_queue = queues.and_then(|count| (0..count).min_by_key(&mut users));
        let id = StreamId { handle: objects.new_handle(), blocking, hardware_queue };
        objects.streams.insert(id.handle, device, Stream { id, capture: None })
    }

    /// Gives the handle up without waiting; the stream's commands go on.
    pub fn destroy_stream(&self, stream: Handle) -> Result {
        self.objects.lock().streams.remove(stream).map(drop)
    }

    pub(super) fn find_stream(
        &self,
        current: Ordinal,
        stream: Handle,
    ) -> Result<(Ordinal, StreamId)> {
        if stream == Handle::NULL {
            return Ok((current, StreamId::default()));
        }
        self.objects.lock().streams.get(stream).map(|(device, stream)| (device, stream.id))
    }

    /// Fails with [`Cause::NotReady`] unless the stream's commands have ended.
    pub fn query_stream(&self, (current, stream): (Ordinal, Handle)) -> Result {
        let (device, id) = self.find_stream(current, stream)?;
        self.refuse_during_capture(Some(stream))?;
        let state = self.device(device).lock();
        match state.queue.is_busy(id) {
            true => fail(Cause::NotReady, "the stream has work left"),
            false => state.health(),
        }
    }

    /// Waits for the stream's commands.
    pub fn synchronize_stream(&self, (current, stream): (Ordinal, Handle)) -> Result {
        let (device, id) = self.find_stream(current, stream)?;
        self.refuse_during_capture(Some(stream))?;
        self.device(device).synchronize(id)
    }

    /// Waits for all that the device has been given.
    pub fn synchronize_device(&self, device: Ordinal) -> Result {
        self.refuse_during_capture(None)?;
        self.device(device).lock_drained().health()
    }

    /// Queues commands on a stream, or adds them to its graph if it is being captured.
    pub(super) fn submit(
        &'static self,
        current: Ordinal,
        stream: Handle,
        commands: Vec<Command<M::Code>>,
    ) -> Result {
        let (device, id) = self.find_stream(current, stream)?;
        if stream != Handle::NULL
            && let Some(capture) = &mut self.objects.lock().streams.get(stream)?.1.capture
        {
            return capture.add(commands);
        }
        self.device(device).enqueue(id, commands)
    }
}
