//! A thread that does something at short intervals.

use crate::{Error, Result};
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(10);

/// Dropping it ends the thread.
pub(crate) struct Ticker(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Ticker {
    /// Calls `tick` every 10 ms, until that breaks off.
    pub fn start(
        name: &str,
        mut tick: impl FnMut() -> ControlFlow<()> + Send + 'static,
    ) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let is_due = move || stopped.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout);
        let run = move || while is_due() && tick().is_continue() {};
        let thread = thread::Builder::new().name(name.into()).spawn(run);
        Ok(Self(Some((stop, thread.map_err(Error::os("start a thread"))?))))
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
