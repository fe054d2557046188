//! What a queue pair guarantees, through the public API.

mod flow;
mod launches;
mod messages;
mod ordering;
mod recovery;
mod refusals;
mod reports;
mod requests;
mod statuses;
mod trace;
mod waves;
