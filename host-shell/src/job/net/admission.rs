//! Authenticates connections: both ends prove that they hold the job's secret, without sending it.
//!
//! 1. The server sends its greeting. The client sends nothing to a port that does not greet.
//! 2. The client sends its greeting and an HMAC of both greetings.
//! 3. The server answers with an HMAC of its own, or with zeros to refuse. So an outsider gets
//!    nothing against which to test guesses of the secret.

use super::stream;
use super::time::timeout;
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
use tokio::time::{Instant, sleep, sleep_until};

/// How long a client has to authenticate.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most clients that may be in the handshake at once. Others wait in the socket's backlog.
const MAX_HANDSHAKES: usize = 128;
/// How long a client may stay in the handshake while all places are taken. A real rank reconnects,
/// so idle connections cannot lock a job out.
const CROWDED_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause before a connection is tried again.
pub const RETRY: Duration = Duration::from_millis(25);

type Proof = [u8; 32];
const REFUSAL: Proof = [0; 32];

/// The secret that only the ranks of a job hold.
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

    /// The key for one rank's listener, so that a rank that gets a dead rank's port is not taken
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

/// Hashes a list of byte strings with their lengths, so that their boundaries count.
pub fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let add = |hash: Sha256, part: &&[u8]| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    parts.iter().fold(Sha256::new(), add).finalize().into()
}

/// Bytes from the system. A generator seeded by the clock can give two processes the same ones.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // Linux fills a request of up to 256 bytes whole.
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })?;
    Ok(bytes)
}

/// Why a handshake failed.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it holds another secret: it belongs to another job, or WAVEBELL_SECRET differs")]
    Secret,
}

/// Connects to a member of the job. It retries while the server closes the connection without an
/// answer, as a crowded one does, so the caller must set a time limit.
pub async fn call(address: SocketAddr, secret: &Secret) -> Result<TcpStream, HandshakeError> {
    loop {
        let mut stream = match TcpStream::connect(address).await {
            // A listener that closes resets the connections in its backlog. The next try is
            // refused.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
            connected => connected?,
        };
        match connect_handshake(&mut stream, secret).await {
            Err(HandshakeError::Io(_)) => sleep(RETRY).await,
            verdict => return verdict.map(|()| stream),
        }
    }
}

async fn connect_handshake(stream: &mut TcpStream, secret: &Secret) -> Result<(), HandshakeError> {
    stream.set_nodelay(true)?;
    let theirs = Greeting::decode(&read_array(stream).await?)?;
    let ours = Greeting { nonce: random()? };
    let proof = secret.mac("caller", theirs, ours).finalize().into_bytes();
    stream.write_all(&[&ours.encode()[..], &proof].concat()).await?;
    let answer: Proof = read_array(stream).await?;
    secret.mac("listener", theirs, ours).verify_slice(&answer).map_err(|_| HandshakeError::Secret)
}

async fn accept_handshake(stream: &mut TcpStream, secret: &Secret) -> Result<(), HandshakeError> {
    stream.set_nodelay(true)?;
    let ours = Greeting { nonce: random()? };
    stream.write_all(&ours.encode()).await?;
    let theirs = Greeting::decode(&read_array(stream).await?)?;
    let proof: Proof = read_array(stream).await?;
    if secret.mac("caller", ours, theirs).verify_slice(&proof).is_err() {
        stream.write_all(&REFUSAL).await?;
        return Err(HandshakeError::Secret);
    }
    Ok(stream.write_all(&secret.mac("listener", ours, theirs).finalize().into_bytes()).await?)
}

async fn read_array<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// A listening socket that yields only authenticated clients, each with its first message.
pub struct Listener<T> {
    listener: TcpListener,
    secret: Secret,
    handshakes: JoinSet<Option<TcpStream>>,
    by_age: VecDeque<(Instant, AbortHandle)>,
    reading: JoinSet<io::Result<(T, TcpStream)>>,
}

impl<T: DeserializeOwned + Send + 'static> Listener<T> {
    /// Listens on `address`. It must be called on the reactor's thread.
    pub fn open(address: SocketAddr, secret: &Secret) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.port() != 0 {
            // The connections of an earlier job may linger on the port.
            socket.set_reuseaddr(true)?;
        }
        if address.is_ipv6() {
            // All addresses include those of IPv4, whatever the system's default is.
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.bind(address)?;
        Ok(Self {
            listener: socket.listen(4096)?,
            secret: secret.clone(),
            handshakes: JoinSet::new(),
            by_age: VecDeque::new(),
            reading: JoinSet::new(),
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Waits for the next authenticated client. Cancelling the wait loses no client.
    pub async fn next(&mut self) -> (T, TcpStream) {
        loop {
            self.by_age.retain(|(_, task)| !task.is_finished());
            let crowded = self.by_age.len() >= MAX_HANDSHAKES;
            let oldest = self.by_age.front().map_or_else(Instant::now, |(since, _)| *since);
            tokio::select! {
                biased;
                Some(read) = self.reading.join_next() => {
                    if let Ok(Ok(hello)) = read {
                        return hello;
                    }
                }
                Some(proved) = self.handshakes.join_next() => {
                    if let Ok(Some(mut stream)) = proved {
                        self.reading.spawn(async move { Ok((stream::read(&mut stream).await?, stream)) });
                    }
                }
                () = sleep_until(oldest + CROWDED_TIMEOUT), if crowded => {
                    self.by_age.pop_front().inspect(|(_, task)| task.abort());
                }
                accepted = self.listener.accept(), if !crowded => match accepted {
                    Ok((stream, _)) => self.start_handshake(stream),
                    // Most likely there are no descriptors left until an unauthenticated client is
                    // dropped.
                    Err(_) => sleep(RETRY).await,
                },
            }
        }
    }

    fn start_handshake(&mut self, mut stream: TcpStream) {
        let secret = self.secret.clone();
        let task = self.handshakes.spawn(async move {
            timeout(HANDSHAKE_TIMEOUT, accept_handshake(&mut stream, &secret)).await.ok()?.ok()?;
            Some(stream)
        });
        self.by_age.push_back((Instant::now(), task));
    }
}
