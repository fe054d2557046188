//! The unique id with which a process joins a job, like NCCL's `ncclUniqueId`.

use super::root::Root;
use super::{Rendezvous, RootAddress, RootKind};
use crate::job::error::{During, require};
use crate::job::launcher::Environment;
use crate::job::net::admission::Secret;
use crate::job::net::interface;
use crate::job::net::wire::VERSION;
use crate::job::options::check_size;
use crate::job::{Error, MAX_RANKS, Result};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

/// Names a job that is about to start. Rank 0 makes it, the program hands its bytes to the other
/// ranks, and each passes it to [`Job::with_id`](crate::job::Job::with_id).
///
/// The bytes hold the job's secret: keep them out of command lines and logs. The rendezvous is
/// open for as long as the id that was made, a clone of it, or a job joined with one exists.
#[derive(Clone, Debug)]
pub struct UniqueId {
    fields: Fields,
    pub(in crate::job) root: Option<Arc<Root>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Fields {
    version: u32,
    address: SocketAddr,
    size: u32,
    secret: Secret,
}

impl UniqueId {
    /// The length of an id's bytes.
    pub const LEN: usize = 128;

    /// Opens a rendezvous for `ranks` ranks on any hosts.
    pub fn new(ranks: u32) -> Result<Self> {
        Self::open(interface::outside_address(&Environment::of_process().interface())?, ranks)
    }

    /// Opens a rendezvous for `ranks` ranks on this host. The job listens on loopback only.
    pub fn on_this_host(ranks: u32) -> Result<Self> {
        Self::open(Ipv4Addr::LOCALHOST.into(), ranks)
    }

    /// [`Self::new`] for a job whose size is not known yet. Each rank gives it to [`Self::with_size`].
    #[doc(hidden)]
    pub fn for_any_size() -> Result<Self> {
        Self::listen(interface::outside_address(&Environment::of_process().interface())?, None)
    }

    #[doc(hidden)]
    pub fn with_size(mut self, ranks: u32) -> Result<Self> {
        check_size(ranks, MAX_RANKS)?;
        self.fields.size = ranks;
        Ok(self)
    }

    fn open(address: IpAddr, size: u32) -> Result<Self> {
        check_size(size, MAX_RANKS)?;
        Self::listen(address, Some(size))
    }

    fn listen(address: IpAddr, ranks: Option<u32>) -> Result<Self> {
        let size = ranks.unwrap_or(1);
        let secret = Secret::random().during("make the job's secret")?;
        let root =
            Root::open(SocketAddr::new(address, 0), &secret, ranks.unwrap_or(Root::ANY_SIZE))?;
        Ok(Self {
            fields: Fields { version: VERSION, address: root.address, size, secret },
            root: Some(Arc::new(root)),
        })
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> u32 {
        self.fields.size
    }

    /// The address at which the rendezvous listens.
    pub fn address(&self) -> SocketAddr {
        self.fields.address
    }

    /// The bytes to hand to the other ranks.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        // The fields take at most 62 bytes.
        let _ = postcard::to_slice(&self.fields, &mut bytes);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        require!(
            bytes.len() == Self::LEN,
            "a unique id has {} bytes, not {}",
            Self::LEN,
            bytes.len()
        );
        match postcard::take_from_bytes::<Fields>(bytes) {
            Ok((fields, padding))
                if fields.version == VERSION
                    && (1..=MAX_RANKS).contains(&fields.size)
                    && padding.iter().all(|&byte| byte == 0) =>
            {
                Ok(Self { fields, root: None })
            }
            _ => Err(Error::Usage(
                "the unique id is damaged, or comes from another version of wavebell".into(),
            )),
        }
    }

    pub(in crate::job) fn to_hex(&self) -> String {
        hex::encode(self.to_bytes())
    }

    pub(in crate::job) fn from_hex(text: &str) -> Result<Self> {
        Self::from_bytes(
            &hex::decode(text)
                .map_err(|_| Error::Usage("the unique id is not hexadecimal".into()))?,
        )
    }

    pub(in crate::job) fn rendezvous(&self, root: RootKind) -> Rendezvous {
        let Fields { address, size, secret, .. } = self.fields.clone();
        Rendezvous {
            address: RootAddress::Known(address),
            secret,
            size,
            root,
            one_machine: address.ip().is_loopback(),
        }
    }
}
