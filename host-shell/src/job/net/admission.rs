//! Who may connect: both ends prove that they hold the job's secret, without sending it.
//!
//! 1. The listener greets. The caller says nothing to a port that does not.
//! 2. The caller greets, and adds an HMAC of both greetings.
//! 3. The listener answers with an HMAC of its own, or with zeros to refuse. So a stranger gets
//!    nothing against which to try guesses at the secret.

use super::stream;
use super::wire::{Greeting, Malformed};
use crate::Rank;
use hmac::{Hmac, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// How long a caller has to prove itself.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most callers that may be proving themselves. More wait in the system's backlog.
const MAX_UNPROVEN: usize = 128;
/// How long a caller keeps its place while all are taken. It calls again if it is genuine, so
/// silent connections cannot lock a job out.
const CROWDED_PATIENCE: Duration = Duration::from_millis(500);
/// The pause before a call is tried again.
pub const RETRY: Duration = Duration::from_millis(25);

type Proof = [u8; 32];
const REFUSAL: Proof = [0; 32];

/// What the ranks of a job share, and nobody else.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret([u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Secret {
    pub fn random() -> io::Result<Self> {
        random().map(Self)
    }

    pub fn derived_from(parts: &[&[u8]]) -> Self {
        Self(digest(parts))
    }

    /// The key to one rank's door, so that a rank which has got a dead one's port is not taken
    /// for it.
    pub fn of_rank(&self, rank: Rank) -> Self {
        Self::derived_from(&[&self.0, &rank.0.to_be_bytes()])
    }

    fn mac(&self, side: &str, listener: Greeting, caller: Greeting) -> Hmac<Sha256> {
        let mut key = hmac::digest::Key::<Hmac<Sha256>>::default();
        key[..self.0.len()].copy_from_slice(&self.0);
        Hmac::<Sha256>::new(&key)
            .chain_update(side)
            .chain_update(listener.encode())
            .chain_update(caller.encode())
    }
}

/// A hash of a list of byte strings, which tells where each of them ends.
pub fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let add = |hash: Sha256, part: &&[u8]| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    parts.iter().fold(Sha256::new(), add).finalize().into()
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // Linux fills a request of up to 256 bytes whole.
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })?;
    Ok(bytes)
}

/// Why a call did not go through.
#[derive(Debug, thiserror::Error)]
pub enum Rebuff {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it holds another secret: it belongs to another job, or WAVEBELL_SECRET differs")]
    Secret,
}

/// Connects to a member of the job. Calls again while the listener hangs up without a verdict, as
/// a crowded one does, so the caller sets the time limit.
pub async fn call(address: SocketAddr, secret: &Secret) -> Result<TcpStream, Rebuff> {
    loop {
        let mut stream = match TcpStream::connect(address).await {
            // A listener that closes resets its backlog; the next try tells that it is gone.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
            connected => connected?,
        };
        match prove(&mut stream, secret).await {
            Err(Rebuff::Io(_)) => sleep(RETRY).await,
            verdict => return verdict.map(|()| stream),
        }
    }
}

async fn prove(stream: &mut TcpStream, secret: &Secret) -> Result<(), Rebuff> {
    stream.set_nodelay(true)?;
    let theirs = Greeting::decode(&read_array(stream).await?)?;
    let ours = Greeting { nonce: random()? };
    let proof = secret.mac("caller", theirs, ours).finalize().into_bytes();
    stream.write_all(&[&ours.encode()[..], &proof].concat()).await?;
    let answer: Proof = read_array(stream).await?;
    secret.mac("listener", theirs, ours).verify_slice(&answer).map_err(|_| Rebuff::Secret)
}

async fn examine(stream: &mut TcpStream, secret: &Secret) -> Result<(), Rebuff> {
    stream.set_nodelay(true)?;
    let ours = Greeting { nonce: random()? };
    stream.write_all(&ours.encode()).await?;
    let theirs = Greeting::decode(&read_array(stream).await?)?;
    let proof: Proof = read_array(stream).await?;
    if secret.mac("caller", ours, theirs).verify_slice(&proof).is_err() {
        stream.write_all(&REFUSAL).await?;
        return Err(Rebuff::Secret);
    }
    Ok(stream.write_all(&secret.mac("listener", ours, theirs).finalize().into_bytes()).await?)
}

async fn read_array<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// A listening socket that hands out only callers who hold the secret, with their first message.
pub struct Door<T> {
    listener: TcpListener,
    secret: Secret,
    proving: JoinSet<Option<TcpStream>>,
    by_age: VecDeque<(Instant, AbortHandle)>,
    reading: JoinSet<io::Result<(T, TcpStream)>>,
}

impl<T: DeserializeOwned + Send + 'static> Door<T> {
    /// Listens on `address`. Runs on the reactor.
    pub fn open(address: SocketAddr, secret: &Secret) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.port() != 0 {
            // The connections of an earlier job may linger on the port.
            socket.set_reuseaddr(true)?;
        }
        socket.bind(address)?;
        Ok(Self {
            listener: socket.listen(4096)?,
            secret: secret.clone(),
            proving: JoinSet::new(),
            by_age: VecDeque::new(),
            reading: JoinSet::new(),
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next admitted caller. Cancelling the wait loses none.
    pub async fn next(&mut self) -> (T, TcpStream) {
        loop {
            self.by_age.retain(|(_, task)| !task.is_finished());
            let crowded = self.by_age.len() >= MAX_UNPROVEN;
            let oldest = self.by_age.front().map_or_else(Instant::now, |(since, _)| *since);
            tokio::select! {
                biased;
                Some(read) = self.reading.join_next() => {
                    if let Ok(Ok(visit)) = read {
                        return visit;
                    }
                }
                Some(proved) = self.proving.join_next() => {
                    if let Ok(Some(mut stream)) = proved {
                        self.reading.spawn(async move { Ok((stream::read(&mut stream).await?, stream)) });
                    }
                }
                () = sleep_until(oldest + CROWDED_PATIENCE), if crowded => {
                    self.by_age.pop_front().inspect(|(_, task)| task.abort());
                }
                accepted = self.listener.accept(), if !crowded => match accepted {
                    Ok((stream, _)) => self.begin_examining(stream),
                    // Out of descriptors, most likely, until an unproven caller has gone.
                    Err(_) => sleep(RETRY).await,
                },
            }
        }
    }

    fn begin_examining(&mut self, mut stream: TcpStream) {
        let secret = self.secret.clone();
        let task = self.proving.spawn(async move {
            timeout(PATIENCE, examine(&mut stream, &secret)).await.ok()?.ok()?;
            Some(stream)
        });
        self.by_age.push_back((Instant::now(), task));
    }
}
