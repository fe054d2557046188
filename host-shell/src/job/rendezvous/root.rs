//! The rendezvous server, with which ranks register their endpoints.

use super::{forward_table, send_hello};
use crate::Rank;
use crate::job::error::{During, Failure};
use crate::job::net::admission::{Listener, Secret};
use crate::job::net::reactor::Reactor;
use crate::job::net::stream;
use crate::job::net::wire::{Endpoint, Hello, RankTable, Registration, Reply, Request};
use crate::job::{Fault, Result};
use crate::os::{Stopwatch, lock};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// How many ranks are told of a failure at a time, and how long each has to listen.
const NOTIFIED_AT_ONCE: usize = 32;
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(2);

/// A running rendezvous server. It refuses late registrations until it is dropped.
#[derive(Debug)]
pub struct Root {
    pub address: SocketAddr,
    ended: mpsc::UnboundedSender<Failure>,
    shared: Arc<Mutex<Shared>>,
    _reactor: Arc<Reactor>,
}

/// What the server shares with its owner.
#[derive(Debug, Default)]
struct Shared {
    /// The rank named by the first report of a failure in the latest job.
    blamed: Option<Rank>,
    serves_next_job: bool,
}

impl Root {
    /// The size of a job that has as many ranks as its first registration says.
    pub const ANY_SIZE: u32 = 0;

    pub fn open(address: SocketAddr, secret: &Secret, size: u32) -> Result<Self> {
        let reactor = Reactor::start()?;
        let _on_reactor = reactor.handle().enter();
        let step = format!("open the job's rendezvous at {address}");
        let listener = Listener::open(address, secret).during(&step)?;
        let address = listener.address().during(&step)?;
        let (ended, endings) = mpsc::unbounded_channel();
        let shared = Arc::default();
        reactor.handle().spawn(serve(listener, secret.clone(), size, endings, Arc::clone(&shared)));
        Ok(Self { address, ended, shared, _reactor: Arc::clone(&reactor) })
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
        lock(&self.shared).blamed
    }

    /// Makes a registration that comes after a job has started begin the next job, so that a
    /// launcher's ranks can run several programs in turn.
    pub fn serve_jobs_in_turn(&self) {
        lock(&self.shared).serves_next_job = true;
    }
}

/// The registrations so far, and the reply that follows from them.
struct Registry {
    size: u32,
    endpoints: BTreeMap<Rank, Endpoint>,
    nonces: BTreeMap<Rank, u64>,
    verdict: Reply,
    /// The shortest timeout of any rank, which counts from the latest new registration.
    timeout: Duration,
    progress: Stopwatch,
}

impl Registry {
    fn new(size: u32) -> Self {
        Self {
            size,
            endpoints: BTreeMap::new(),
            nonces: BTreeMap::new(),
            verdict: Reply::Gathering,
            timeout: Duration::MAX,
            progress: Stopwatch::start(),
        }
    }

    /// Whether `registration` repeats one that has been accepted.
    fn has(&self, registration: &Registration) -> bool {
        self.nonces.get(&registration.rank) == Some(&registration.nonce)
    }

    fn register(&mut self, registration: Registration) -> Reply {
        let Registration { rank, size, nonce, endpoint, timeout } = registration;
        if self.size == Root::ANY_SIZE {
            self.size = size;
        }
        if size != self.size || rank.0 >= size {
            return Reply::Refused(format!(
                "it claims to be rank {rank} of {size}, in a job of {} ranks",
                self.size
            ));
        }
        match self.nonces.get(&rank) {
            Some(&known) if known != nonce => {
                return Reply::Refused(format!("rank {rank} has already joined"));
            }
            None if self.verdict == Reply::Gathering => {
                self.endpoints.insert(rank, endpoint);
                self.nonces.insert(rank, nonce);
                self.timeout = self.timeout.min(timeout);
                self.progress = Stopwatch::start();
                if self.endpoints.len() == size as usize {
                    self.verdict = Reply::Complete;
                }
            }
            _ => {}
        }
        self.verdict.clone()
    }

    fn missing(&self) -> Failure {
        const NAMED: usize = 8;
        let mut absent = (0..self.size).map(Rank).filter(|rank| !self.endpoints.contains_key(rank));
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
    mut listener: Listener<Request>,
    secret: Secret,
    size: u32,
    mut endings: mpsc::UnboundedReceiver<Failure>,
    shared: Arc<Mutex<Shared>>,
) {
    let (mut registry, mut previous) = (Registry::new(size), Registry::new(size));
    loop {
        let mut gathering = registry.verdict == Reply::Gathering;
        let time_left = registry.timeout.saturating_sub(registry.progress.elapsed());
        tokio::select! {
            (request, mut stream) = listener.next() => {
                let reply = match request {
                    // A rank asks again until it has the rank table.
                    Request::Registration(again) if previous.has(&again) => Reply::Complete,
                    Request::Registration(registration) => {
                        let is_next = registry.verdict == Reply::Complete && !registry.has(&registration);
                        if is_next && lock(&shared).serves_next_job {
                            previous = std::mem::replace(&mut registry, Registry::new(size));
                            (lock(&shared).blamed, gathering) = (None, true);
                        }
                        registry.register(registration)
                    }
                    Request::Report(failure) => {
                        lock(&shared).blamed.get_or_insert(failure.rank);
                        Reply::Failed(failure)
                    }
                };
                // A reply fits into a fresh socket's buffer, so this does not wait for the caller.
                let _ = stream::write(&mut stream, &reply).await;
            }
            Some(failure) = endings.recv(), if gathering => registry.verdict = Reply::Failed(failure),
            () = sleep(time_left.min(Stopwatch::POLL_INTERVAL)), if gathering => {
                if time_left.is_zero() {
                    registry.verdict = Reply::Failed(registry.missing());
                }
            }
        }
        if gathering && registry.verdict != Reply::Gathering {
            tokio::spawn(announce(
                registry.verdict.clone(),
                registry.endpoints.clone(),
                secret.clone(),
                registry.timeout,
            ));
        }
    }
}

async fn announce(
    verdict: Reply,
    mut endpoints: BTreeMap<Rank, Endpoint>,
    secret: Secret,
    limit: Duration,
) {
    let Reply::Failed(failure) = verdict else {
        forward_table(
            RankTable { endpoints: endpoints.into_values().collect(), lost: None },
            vec![Rank(0)],
            &secret,
            limit,
        )
        .await;
        return;
    };
    let tell = |(rank, endpoint): (Rank, Endpoint)| {
        let (secret, news) = (secret.clone(), Hello::Failed(failure.clone()));
        async move { drop(send_hello(rank, endpoint.address, &secret, &news, NOTIFY_TIMEOUT).await) }
    };
    // Rank 0 is told last, since the root may end with its process.
    let holder = endpoints.remove_entry(&Rank(0));
    let mut telling = JoinSet::new();
    for rank in endpoints {
        if telling.len() == NOTIFIED_AT_ONCE {
            telling.join_next().await;
        }
        telling.spawn(tell(rank));
    }
    telling.join_all().await;
    if let Some(holder) = holder {
        tell(holder).await;
    }
}
