//! The place where ranks leave their cards.

use super::{hand_down, visit};
use crate::Rank;
use crate::job::error::{During, Failure};
use crate::job::net::admission::{Door, Secret};
use crate::job::net::reactor::Reactor;
use crate::job::net::stream;
use crate::job::net::wire::{Card, Claim, Reply, Request, Roster, Visit};
use crate::job::{Fault, Result};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// How many ranks are told of a failure at a time, and how long each has to listen.
const TOLD_AT_ONCE: usize = 32;
const TELLING: Duration = Duration::from_secs(2);

/// A running root. It refuses late claims until it is dropped.
#[derive(Debug)]
pub struct Root {
    pub address: SocketAddr,
    ended: mpsc::UnboundedSender<Failure>,
    blamed: Arc<OnceLock<Rank>>,
    _reactor: Arc<Reactor>,
}

impl Root {
    pub fn open(address: SocketAddr, secret: &Secret, size: u32) -> Result<Self> {
        let reactor = Reactor::start()?;
        let _on_reactor = reactor.handle().enter();
        let step = format!("open the job's rendezvous at {address}");
        let door = Door::open(address, secret).during(&step)?;
        let address = door.address().during(&step)?;
        let (ended, endings) = mpsc::unbounded_channel();
        let blamed = Arc::default();
        let register = Register {
            size,
            cards: BTreeMap::new(),
            verdict: Reply::Gathering,
            timeout: Duration::MAX,
            progress: Instant::now(),
        };
        reactor.handle().spawn(serve(door, secret.clone(), register, endings, Arc::clone(&blamed)));
        Ok(Self { address, ended, blamed, _reactor: Arc::clone(&reactor) })
    }

    /// Says that a rank's process has ended, which fails the job if it has yet to start.
    pub fn rank_ended(&self, rank: Rank, how: &str) {
        let _ = self.ended.send(Failure::new(
            rank,
            Fault::Missing,
            format!("ended before the job began ({how})"),
        ));
    }

    /// The rank named by the first report of a failure.
    pub fn blamed(&self) -> Option<Rank> {
        self.blamed.get().copied()
    }
}

/// The claims so far, and what follows from them.
struct Register {
    size: u32,
    cards: BTreeMap<Rank, Card>,
    verdict: Reply,
    /// The shortest timeout of any rank, which counts from the latest new claim.
    timeout: Duration,
    progress: Instant,
}

impl Register {
    fn claim(&mut self, Claim { rank, size, card, timeout }: Claim) -> Reply {
        if size != self.size || rank.0 >= size {
            return Reply::Refused(format!(
                "it claims to be rank {rank} of {size}, in a job of {} ranks",
                self.size
            ));
        }
        match self.cards.get(&rank) {
            Some(known) if *known != card => {
                return Reply::Refused(format!("rank {rank} has already joined"));
            }
            None if self.verdict == Reply::Gathering => {
                self.cards.insert(rank, card);
                self.timeout = self.timeout.min(timeout);
                self.progress = Instant::now();
                if self.cards.len() == size as usize {
                    self.verdict = Reply::Complete;
                }
            }
            _ => {}
        }
        self.verdict.clone()
    }

    fn missing(&self) -> Failure {
        const NAMED: usize = 8;
        let mut absent = (0..self.size).map(Rank).filter(|rank| !self.cards.contains_key(rank));
        let first = absent.next().unwrap_or_default();
        let mut detail = format!("did not join within {:?}", self.timeout);
        let others: Vec<_> = absent.by_ref().take(NAMED).map(|rank| rank.to_string()).collect();
        if !others.is_empty() {
            detail += &format!("; also missing: {}", others.join(", "));
        }
        if let more @ 1.. = absent.count() {
            detail += &format!(" and {more} more");
        }
        Failure::new(first, Fault::Missing, detail)
    }
}

async fn serve(
    mut door: Door<Request>,
    secret: Secret,
    mut register: Register,
    mut endings: mpsc::UnboundedReceiver<Failure>,
    blamed: Arc<OnceLock<Rank>>,
) {
    loop {
        let gathering = register.verdict == Reply::Gathering;
        let time_left = register.timeout.saturating_sub(register.progress.elapsed());
        tokio::select! {
            (request, mut stream) = door.next() => {
                let reply = match request {
                    Request::Claim(claim) => register.claim(claim),
                    Request::Report(failure) => {
                        blamed.get_or_init(|| failure.rank);
                        Reply::Failed(failure)
                    }
                };
                // A reply fits into a fresh socket's buffer, so this does not wait for the caller.
                let _ = stream::write(&mut stream, &reply).await;
            }
            Some(failure) = endings.recv(), if gathering => register.verdict = Reply::Failed(failure),
            () = sleep(time_left), if gathering => register.verdict = Reply::Failed(register.missing()),
        }
        if gathering && register.verdict != Reply::Gathering {
            tokio::spawn(announce(
                register.verdict.clone(),
                register.cards.clone(),
                secret.clone(),
                register.timeout,
            ));
        }
    }
}

async fn announce(
    verdict: Reply,
    mut cards: BTreeMap<Rank, Card>,
    secret: Secret,
    limit: Duration,
) {
    let Reply::Failed(failure) = verdict else {
        hand_down(
            Roster { cards: cards.into_values().collect(), lost: None },
            vec![Rank(0)],
            &secret,
            limit,
        )
        .await;
        return;
    };
    let tell = |(rank, card): (Rank, Card)| {
        let (secret, news) = (secret.clone(), Visit::Failed(failure.clone()));
        async move { drop(visit(rank, card.address, &secret, &news, TELLING).await) }
    };
    // Rank 0 hears last, since the root may end with its process.
    let holder = cards.remove_entry(&Rank(0));
    let mut telling = JoinSet::new();
    for rank in cards {
        if telling.len() == TOLD_AT_ONCE {
            telling.join_next().await;
        }
        telling.spawn(tell(rank));
    }
    telling.join_all().await;
    if let Some(holder) = holder {
        tell(holder).await;
    }
}
