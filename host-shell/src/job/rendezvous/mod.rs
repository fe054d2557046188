//! How ranks find each other.
//!
//! Each rank calls the [`root`], leaves its card and hangs up. When all have called, the roster of
//! cards travels down a binary tree of ranks, and each rank links up with its peers. No process,
//! not even the root, keeps a connection to every rank.

pub mod id;
pub mod member;
pub mod root;

use super::Fault;
use super::error::Failure;
use super::net::admission::{self, Rebuff, Secret};
use super::net::stream;
use super::net::wire::{Roster, Visit};
use crate::Rank;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::net::TcpStream;

/// Where a job meets, and what admits a rank to it.
#[derive(Clone, Debug)]
pub struct Venue {
    /// The root's address, or each address that its host name has.
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
    pub size: u32,
    pub root: RootKind,
    /// Whether all ranks are on one machine, so that nothing listens beyond loopback.
    pub one_machine: bool,
}

/// Who holds the root, which tells what it means when nobody answers there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootKind {
    /// `wavebell launch`, since before the ranks started.
    Launcher,
    /// Rank 0, since before the others learnt its address.
    Open,
    /// Rank 0, on a port that all ranks know, once it has started.
    Expected,
}

/// Connects to `rank` and tells it `visit`.
async fn visit(
    rank: Rank,
    address: SocketAddr,
    secret: &Secret,
    visit: &Visit,
    limit: Duration,
) -> Result<TcpStream, Failure> {
    let attempt = async {
        let mut stream = admission::call(address, &secret.of_rank(rank)).await?;
        stream::write(&mut stream, visit).await?;
        Ok::<_, Rebuff>(stream)
    };
    match tokio::time::timeout(limit, attempt).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(error)) => Err(Failure::new(
            rank,
            Fault::Died,
            format!("died, or cannot be reached at {address}: {error}"),
        )),
        Err(_) => Err(Failure::new(
            rank,
            Fault::Silent,
            format!("did not answer at {address} within {limit:?}"),
        )),
    }
}

/// The ranks to which `rank` passes the roster.
fn children(rank: Rank, size: usize) -> impl Iterator<Item = Rank> {
    [2 * rank.0 + 1, 2 * rank.0 + 2].into_iter().map(Rank).filter(move |child| child.index() < size)
}

/// Passes the roster to the ranks `heirs`, and to the children of any that is lost. Returns the
/// first loss.
async fn hand_down(
    mut roster: Roster,
    mut heirs: Vec<Rank>,
    secret: &Secret,
    limit: Duration,
) -> Option<Failure> {
    while let Some(heir) = heirs.pop() {
        let address = roster.cards[heir.index()].address;
        if let Err(failure) =
            visit(heir, address, secret, &Visit::Roster(roster.clone()), limit).await
        {
            roster.lost.get_or_insert(failure);
            heirs.extend(children(heir, roster.cards.len()));
        }
    }
    roster.lost
}
