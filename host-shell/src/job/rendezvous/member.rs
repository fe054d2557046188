//! A rank's way from the venue to its links.

use super::{RootKind, Venue, children, hand_down, visit};
use crate::Rank;
use crate::job::collective::schedule;
use crate::job::error::{During, Failure};
use crate::job::net::admission::{self, Door, RETRY, Rebuff};
use crate::job::net::mesh::Mesh;
use crate::job::net::wire::{Card, Claim, MachineId, Malformed, Reply, Request, Roster, Visit};
use crate::job::net::{interface, stream};
use crate::job::{Error, Fault, Placement, Result};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// How long a report to the launcher may delay an error.
const REPORTING: Duration = Duration::from_secs(1);
/// How long a rank waits for the root's own news, when it has found the root failed or gone.
const NEWS: Duration = Duration::from_secs(3);

/// A process that wants to be a rank.
pub struct Applicant {
    pub venue: Venue,
    pub rank: Rank,
    pub machine: MachineId,
    pub played_host: u32,
    pub interface: Option<String>,
    pub timeout: Duration,
}

/// What a rank has once it is in.
pub struct Membership {
    pub mesh: Arc<Mesh>,
    pub placement: Arc<Placement>,
    pub one_machine: bool,
    /// The upkeep of the links, which close when this is dropped.
    pub _tasks: JoinSet<()>,
}

impl Membership {
    /// The only rank of a job, which needs no socket.
    pub fn alone() -> Self {
        Self {
            mesh: Mesh::new(Rank(0), true),
            placement: Arc::new(Placement::from_labels([()])),
            one_machine: true,
            _tasks: JoinSet::new(),
        }
    }
}

impl Applicant {
    pub async fn join(self) -> Result<Membership> {
        let stream = self.reach_root(self.venue.root == RootKind::Expected).await?;
        let mut door = self.open_door(&stream)?;
        let address = door.address().during("listen for other ranks")?;
        let card = Card { address, machine: self.machine, played_host: self.played_host };
        // A peer that has the roster may call before it arrives here.
        let mut early = Vec::new();
        let news = async {
            loop {
                match door.next().await {
                    (Visit::Roster(roster), _)
                        if roster.cards.len() == self.venue.size as usize =>
                    {
                        return Ok(roster);
                    }
                    (Visit::Roster(_), _) => {}
                    (Visit::Failed(failure), _) => return Err(Error::from(failure)),
                    (Visit::Link(peer), stream) => early.push((peer, stream)),
                }
            }
        };
        let roster = tokio::select! {
            biased;
            roster = news => roster?,
            error = self.keep_claim(stream, card) => return Err(error),
        };
        Ok(self.link_up(roster, door, early))
    }

    /// Connects to the root. A `patient` caller goes on trying while nobody listens there.
    async fn reach_root(&self, patient: bool) -> Result<TcpStream> {
        let start = Instant::now();
        let mut pause = RETRY;
        loop {
            let mut calls = JoinSet::new();
            for &address in &self.venue.addresses {
                let secret = self.venue.secret.clone();
                calls.spawn(async move { (address, admission::call(address, &secret).await) });
            }
            let mut why =
                format!("no answer from {:?} within {:?}", self.venue.addresses, self.timeout);
            while let Ok(Some(Ok((address, answer)))) =
                timeout(self.timeout.saturating_sub(start.elapsed()).max(pause), calls.join_next())
                    .await
            {
                match answer {
                    Ok(stream) => return Ok(stream),
                    Err(rebuff @ (Rebuff::Secret | Rebuff::Malformed(Malformed::Version(_)))) => {
                        return Err(Error::Refused(format!("at {address}, {rebuff}")));
                    }
                    Err(rebuff) => why = format!("at {address}: {rebuff}"),
                }
            }
            if !patient || start.elapsed() >= self.timeout {
                return Err(self.root_lost(patient, &why));
            }
            sleep(pause).await;
            pause = (pause * 2).min(self.check_interval());
        }
    }

    fn root_lost(&self, never_seen: bool, why: &str) -> Error {
        match self.venue.root {
            RootKind::Launcher => {
                Error::Launcher(format!("the rendezvous of wavebell launch is gone ({why})"))
            }
            _ if never_seen => Failure::new(
                Rank(0),
                Fault::Missing,
                format!("did not open the rendezvous within {:?} ({why})", self.timeout),
            )
            .into(),
            _ => Failure::new(
                Rank(0),
                Fault::Died,
                format!("is gone or out of reach, and the rendezvous with it ({why})"),
            )
            .into(),
        }
    }

    /// Grows with the job, so that the root gets at most a thousand calls a second.
    fn check_interval(&self) -> Duration {
        Duration::from_millis(self.venue.size.max(250).into())
    }

    /// Listens on the address from which this machine reaches the root, since that one is routed.
    fn open_door(&self, to_root: &TcpStream) -> Result<Door<Visit>> {
        let routed = to_root.local_addr().during("find this rank's address")?.ip();
        let keep = self.venue.one_machine || (self.interface.is_none() && !routed.is_loopback());
        let address =
            if keep { routed } else { interface::outside_address(self.interface.as_deref())? };
        Door::open(SocketAddr::new(address, 0), &self.venue.secret.of_rank(self.rank))
            .during(format!("listen for other ranks on {address}"))
    }

    /// Makes the claim, and repeats it now and then. Returns only when the job cannot start.
    async fn keep_claim(&self, mut stream: TcpStream, card: Card) -> Error {
        let request = Request::Claim(Claim {
            rank: self.rank,
            size: self.venue.size,
            card,
            timeout: self.timeout,
        });
        let mut registered = false;
        let error = loop {
            match ask(stream, &request, self.timeout).await {
                Ok(Reply::Gathering) => sleep(self.check_interval()).await,
                Ok(Reply::Complete) => {
                    // Time for a rank above this one to give up on a silent heir, and pass it by.
                    sleep(self.timeout.saturating_add(NEWS)).await;
                    let parent = Rank(self.rank.0.saturating_sub(1) / 2);
                    return Failure::new(
                        parent,
                        Fault::Silent,
                        format!("did not pass on the list of ranks within {:?}", self.timeout),
                    )
                    .into();
                }
                Ok(Reply::Refused(reason)) => return Error::Refused(reason),
                Ok(Reply::Failed(failure)) => break failure.into(),
                Err(error) => break self.root_lost(false, &error.to_string()),
            }
            registered = true;
            stream = match self.reach_root(false).await {
                Ok(stream) => stream,
                Err(error) => return error,
            };
        };
        // The root ends with rank 0, which therefore stays until the others have been told.
        if registered && self.rank == Rank(0) {
            sleep(NEWS).await;
        }
        error
    }

    /// Of two peers, the lower rank calls the higher. The door closes when the last has called.
    fn link_up(
        self,
        roster: Roster,
        mut door: Door<Visit>,
        mut early: Vec<(Rank, TcpStream)>,
    ) -> Membership {
        let Self { rank, timeout: limit, venue: Venue { secret, .. }, .. } = self;
        let placement = Placement::from_labels(
            roster.cards.iter().map(|card| (card.machine, card.played_host)),
        );
        let one_machine = roster.cards.iter().all(|card| card.machine == self.machine);
        let mesh = Mesh::new(rank, placement.local_rank_of(rank) == 0);
        let mut tasks = JoinSet::new();
        let mut expected = HashMap::new();
        for peer in schedule::peers(&placement, rank) {
            if rank < peer {
                let (address, secret) = (roster.cards[peer.index()].address, secret.clone());
                tasks.spawn(mesh.link(peer, async move {
                    visit(peer, address, &secret, &Visit::Link(rank), limit).await
                }));
            } else {
                let (arrived, arrival) = oneshot::channel();
                expected.insert(peer, arrived);
                tasks.spawn(mesh.link(peer, async move {
                    arrival.await.map_err(|_| Failure::new(peer, Fault::Missing, "never connected"))
                }));
            }
        }
        tasks.spawn(async move {
            while !expected.is_empty() {
                let (peer, stream) = match early.pop() {
                    Some(link) => link,
                    None => match door.next().await {
                        (Visit::Link(peer), stream) => (peer, stream),
                        _ => continue,
                    },
                };
                expected.remove(&peer).map(|arrived| arrived.send(stream));
            }
        });
        let heirs = children(rank, roster.cards.len()).collect();
        tasks.spawn(mesh.watch(async move { hand_down(roster, heirs, &secret, limit).await }));
        Membership { mesh, placement: Arc::new(placement), one_machine, _tasks: tasks }
    }
}

async fn ask(mut stream: TcpStream, request: &Request, limit: Duration) -> std::io::Result<Reply> {
    let exchange = async {
        stream::write(&mut stream, request).await?;
        stream::read(&mut stream).await
    };
    timeout(limit, exchange).await?
}

/// Tells the launcher which rank is to blame, if it can be told.
pub async fn report(venue: Venue, failure: Failure) {
    let tell = async {
        let stream = admission::call(*venue.addresses.first()?, &venue.secret).await.ok()?;
        ask(stream, &Request::Report(failure), REPORTING).await.ok()
    };
    let _ = timeout(REPORTING, tell).await;
}
