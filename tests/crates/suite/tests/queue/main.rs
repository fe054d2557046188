//! What a queue pair guarantees, through the public API.

mod flow;
mod launches;
mod messages;
mod ordering;
mod refusals;
mod requests;
mod statuses;
mod waves;
