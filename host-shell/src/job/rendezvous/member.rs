//! A rank's side of the rendezvous: it registers, receives the rank table, and links to its peers.

use super::{Rendezvous, RootAddress, RootKind, children, forward_table, send_hello};
use crate::Rank;
use crate::job::collective::schedule;
use crate::job::error::{During, Failure};
use crate::job::net::admission::{self, HandshakeError, Listener, RETRY};
use crate::job::net::interface::{self, Wanted};
use crate::job::net::mesh::Mesh;
use crate::job::net::stream;
use crate::job::net::time::{sleep, timeout};
use crate::job::net::wire::{
    Endpoint, Hello, MachineId, Malformed, RankTable, Registration, Reply, Request,
};
use crate::job::{Error, Fault, Placement, Result};
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// How long a report to the launcher may delay an error.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a rank that has found the root failed or gone waits for the root's own account.
const ROOT_NOTICE_WAIT: Duration = Duration::from_secs(3);
/// How long a rank that waits for the root tries the addresses of its name, before it looks the name
/// up again. A restarted pod's name may still have its old address, where nothing answers.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);

/// A process that is joining as a rank.
pub struct JoiningRank {
    pub rendezvous: Rendezvous,
    pub rank: Rank,
    pub machine: MachineId,
    pub simulated_host: u32,
    pub interface: Wanted,
    pub timeout: Duration,
    pub sends_heartbeats: bool,
}

/// What a rank has once it has joined.
pub struct Membership {
    pub mesh: Arc<Mesh>,
    pub placement: Arc<Placement>,
    pub one_machine: bool,
    /// The tasks that serve the links, which close when this is dropped.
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

impl JoiningRank {
    pub async fn join(mut self) -> Result<Membership> {
        let stream = self.reach_root(self.rendezvous.root == RootKind::Expected).await?;
        let root = stream.peer_addr().during("find the address of the rendezvous")?;
        self.rendezvous.address = RootAddress::Known(root);
        let mut listener = self.listen(&stream)?;
        let address = listener.address().during("listen for other ranks")?;
        let endpoint =
            Endpoint { address, machine: self.machine, simulated_host: self.simulated_host };
        let registration = Registration {
            rank: self.rank,
            size: self.rendezvous.size,
            nonce: u64::from_ne_bytes(admission::random().during("draw a random number")?),
            endpoint,
            timeout: self.timeout,
        };
        // A peer that already has the rank table may connect before the table arrives here.
        let mut early = Vec::new();
        let news = async {
            loop {
                match listener.next().await {
                    (Hello::RankTable(table), _)
                        if table.endpoints.len() == self.rendezvous.size as usize =>
                    {
                        return Ok(table);
                    }
                    (Hello::RankTable(_), _) => {}
                    (Hello::Failed(failure), _) => return Err(Error::from(failure)),
                    (Hello::Link(peer), stream) => early.push((peer, stream)),
                }
            }
        };
        let table = tokio::select! {
            biased;
            table = news => table?,
            error = self.stay_registered(stream, registration) => return Err(error),
        };
        Ok(self.link_up(table, listener, early))
    }

    /// Connects to the root. If `retry`, it keeps trying while nothing listens there, or while its
    /// name does not resolve.
    async fn reach_root(&self, retry: bool) -> Result<TcpStream> {
        let mut why = "nothing answers at its address".to_owned();
        let attempts = async {
            let mut pause = RETRY;
            loop {
                let limit = if retry { LOOKUP_INTERVAL } else { self.timeout };
                let called = timeout(limit, self.call_root(&mut why)).await;
                if let Some(stream) = called.unwrap_or(Ok(None))? {
                    return Ok(Some(stream));
                } else if !retry {
                    return Ok::<_, Error>(None);
                }
                sleep(pause).await;
                pause = (pause * 2).min(self.check_interval());
            }
        };
        let stream = timeout(self.timeout, attempts).await.unwrap_or(Ok(None))?;
        stream.ok_or_else(|| self.root_lost(retry, &why))
    }

    /// Calls all of the root's addresses at once. If none answers, it leaves the reason in `why`.
    async fn call_root(&self, why: &mut String) -> Result<Option<TcpStream>> {
        let addresses = match (self.rendezvous.address.resolve().await, &self.rendezvous.address) {
            (Ok(addresses), _) => addresses,
            // Rank 0 holds the root, and need not wait for its own name.
            (Err(_), &RootAddress::Named { port, .. }) if self.rank == Rank(0) => {
                vec![(Ipv4Addr::LOCALHOST, port).into()]
            }
            (Err(error), _) => {
                *why = error;
                return Ok(None);
            }
        };
        let mut calls = JoinSet::new();
        for address in addresses {
            let secret = self.rendezvous.secret.clone();
            calls.spawn(async move { (address, admission::call(address, &secret).await) });
        }
        while let Some(Ok((address, answer))) = calls.join_next().await {
            match answer {
                Ok(stream) => return Ok(Some(stream)),
                Err(
                    error @ (HandshakeError::Secret
                    | HandshakeError::Malformed(Malformed::Version(_))),
                ) => return Err(Error::Refused(format!("at {address}, {error}"))),
                Err(error) => *why = format!("at {address}: {error}"),
            }
        }
        Ok(None)
    }

    fn root_lost(&self, never_seen: bool, why: &str) -> Error {
        match self.rendezvous.root {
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

    /// The interval grows with the job, so that the root gets at most 1,000 connections a second.
    fn check_interval(&self) -> Duration {
        Duration::from_millis(self.rendezvous.size.max(250).into())
    }

    /// Listens on the address from which this machine reaches the root, since that one is routed.
    fn listen(&self, to_root: &TcpStream) -> Result<Listener<Hello>> {
        let routed = to_root.local_addr().during("find this rank's address")?.ip();
        let address = match &self.interface {
            _ if self.rendezvous.one_machine => routed,
            Wanted::Any if !routed.is_loopback() => routed,
            // A machine that has loopback alone can have no peers on other machines.
            Wanted::Any => interface::outside_address(&Wanted::Any).unwrap_or(routed),
            wanted => interface::outside_address(wanted)?,
        };
        Listener::open(SocketAddr::new(address, 0), &self.rendezvous.secret.of_rank(self.rank))
            .during(format!("listen for other ranks on {address}"))
    }

    /// Registers with the root, and repeats that periodically. Returns only if the job cannot
    /// start.
    async fn stay_registered(&self, mut stream: TcpStream, registration: Registration) -> Error {
        let request = Request::Registration(registration);
        let mut registered = false;
        let error = loop {
            match ask(stream, &request, self.timeout).await {
                Ok(Reply::Gathering) => sleep(self.check_interval()).await,
                Ok(Reply::Complete) => {
                    // This leaves a rank above this one time to give up on a silent child and skip
                    // it.
                    sleep(self.timeout.saturating_add(ROOT_NOTICE_WAIT)).await;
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
            sleep(ROOT_NOTICE_WAIT).await;
        }
        error
    }

    /// Of two peers, the lower rank connects to the higher. The listener closes after the last one.
    fn link_up(
        self,
        table: RankTable,
        mut listener: Listener<Hello>,
        mut early: Vec<(Rank, TcpStream)>,
    ) -> Membership {
        let Self { rank, timeout: limit, rendezvous: Rendezvous { secret, .. }, .. } = self;
        let placement = Placement::from_labels(
            table.endpoints.iter().map(|endpoint| (endpoint.machine, endpoint.simulated_host)),
        );
        let one_machine = table.endpoints.iter().all(|endpoint| endpoint.machine == self.machine);
        let mesh = Mesh::new(rank, placement.local_rank_of(rank) == 0);
        let mut tasks = JoinSet::new();
        if self.sends_heartbeats {
            tasks.spawn(Arc::clone(&mesh).send_heartbeats());
        }
        let mut expected = HashMap::new();
        for peer in schedule::peers(&placement, rank) {
            if rank < peer {
                let (address, secret) = (table.endpoints[peer.index()].address, secret.clone());
                tasks.spawn(mesh.link(peer, async move {
                    send_hello(peer, address, &secret, &Hello::Link(rank), limit).await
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
                    None => match listener.next().await {
                        (Hello::Link(peer), stream) => (peer, stream),
                        _ => continue,
                    },
                };
                expected.remove(&peer).map(|arrived| arrived.send(stream));
            }
        });
        let targets = children(rank, table.endpoints.len()).collect();
        tasks.spawn(mesh.watch(async move { forward_table(table, targets, &secret, limit).await }));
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
pub async fn report(rendezvous: Rendezvous, failure: Failure) {
    let tell = async {
        let address = *rendezvous.address.resolve().await.ok()?.first()?;
        let stream = admission::call(address, &rendezvous.secret).await.ok()?;
        ask(stream, &Request::Report(failure), REPORT_TIMEOUT).await.ok()
    };
    let _ = timeout(REPORT_TIMEOUT, tell).await;
}
