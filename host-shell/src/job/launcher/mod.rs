//! What each launcher tells a process, turned into a [`Ticket`].

mod environment;
pub mod own;

pub use environment::Environment;

use super::rendezvous::root::Root;
use super::rendezvous::{RootKind, Venue};
use super::{Options, Result, UniqueId};
use crate::Rank;
use std::sync::Arc;

/// All that a process needs to join.
pub struct Ticket {
    pub rank: Rank,
    pub venue: Venue,
    /// The rendezvous, if this process holds it.
    pub root: Option<Arc<Root>>,
}

impl Ticket {
    pub fn with_id(id: &UniqueId, rank: Rank) -> Self {
        Self {
            rank,
            venue: id.venue(RootKind::Open),
            root: id.root.clone(),
        }
    }
}

/// One way of being started.
pub struct Launcher {
    /// Whether any of its variables is set.
    present: fn(&Environment) -> bool,
    /// Checks its variables, and the options against them, and finds the venue.
    pub ticket: fn(&Environment, &Options) -> Result<Ticket>,
}

/// The launcher that started this process.
pub fn detect(env: &Environment) -> Option<Launcher> {
    [own::LAUNCHER]
        .into_iter()
        .find(|launcher| (launcher.present)(env))
}

/// Rank 0 hands round something that is no id when it could not open the rendezvous.
pub fn id_of_rank_0(parsed: Result<UniqueId>) -> Result<UniqueId> {
    let detail = "could not open the rendezvous, or runs another version of wavebell";
    parsed.map_err(|_| super::error::Failure::new(Rank(0), super::Fault::Missing, detail).into())
}
