//! What the tests in this package share.

pub mod layouts;
pub mod queue;
pub mod schedules;
pub mod soak;
