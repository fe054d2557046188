//! What the library takes from the operating system: shared memory, limits, locks and polling.

pub(crate) mod descriptor;
pub mod machine;
#[cfg(feature = "verbs")]
mod poller;
mod shared;
mod stopwatch;
mod sync;
mod ticker;

#[cfg(feature = "verbs")]
pub(crate) use poller::Poller;
pub(crate) use shared::{Locator, SharedMemory};
pub(crate) use stopwatch::Stopwatch;
pub(crate) use sync::{POLLS_BEFORE_SLEEP, back_off, lock};
pub(crate) use ticker::Ticker;
