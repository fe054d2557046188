//! What the proxy and the direct transport share: open NICs, connections and registered memory.
#![allow(unsafe_code)]

pub(super) mod card;
pub(super) mod object;
mod probe;
pub(super) mod qp;
pub(super) mod route;

pub(crate) use card::describe;

use super::QpId;
use super::choice::Attempt;
use super::wire::Keyed;
use crate::discover::{LinkOptions, Machine};
use crate::gpu::{Gpu, Memory};
use crate::job::Job;
use crate::sync::lock;
use crate::{Access, Error, Family, Rank, Region, Result, Status};
use card::{Card, Opener, PortAddress, Registration};
use ibverbs_sys::ibv_wc_status as Code;
use route::{Connect, Route};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use wavebell_core::raw::RegionRecord;
use wavebell_core::{Address, LocalKey, QpNumber, RemoteKey};

const _: () = assert!(Status::WrFlushErr as u32 == Code::IBV_WC_WR_FLUSH_ERR);
const _: () = assert!(Status::TmRndvIncomplete as u32 == Code::IBV_WC_TM_RNDV_INCOMPLETE);

/// Memory that is registered with each of a rank's NICs.
pub(super) struct Registered {
    pub memory: Arc<Memory>,
    registrations: Vec<Registration>,
    access: Access,
}

impl Registered {
    fn new(cards: &[Card], memory: Arc<Memory>, access: Access) -> Result<Self> {
        let registrations = cards.iter().map(|card| card.register(&memory, access));
        Ok(Self { registrations: registrations.collect::<Result<_>>()?, memory, access })
    }

    /// The byte at `offset`, with its local key on `nic`.
    pub fn local(&self, nic: usize, offset: usize) -> Keyed {
        let address = Address(self.memory.address() + offset as u64);
        Keyed { address, key: self.registrations[nic].local_key }
    }

    /// The first byte, with its remote key on `nic`.
    pub fn remote(&self, nic: usize) -> Keyed {
        Keyed { key: self.registrations[nic].remote_key, ..self.local(nic, 0) }
    }

    /// A record for each rank and NIC, together with all ranks.
    fn share(&self, job: &Job) -> Result<Vec<RegionRecord>> {
        let record = |registration: &Registration| RegionRecord {
            address: Address(self.memory.address()),
            len: self.memory.len() as u64,
            local_key: LocalKey(registration.local_key),
            remote_key: RemoteKey(registration.remote_key),
            ..RegionRecord::default()
        };
        let mine: Vec<_> = self.registrations.iter().map(record).collect();
        Ok(bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::cast_slice(&mine))?))
    }
}

/// A rank's NICs, each with a proven path to the same NIC of each peer.
pub(super) struct Site {
    pub cards: Vec<Card>,
    /// For each rank and NIC.
    addresses: Vec<PortAddress>,
    /// In order.
    peers: Vec<Rank>,
    link: LinkOptions,
    /// How long a kernel waits.
    timeout: Duration,
    /// A word of the device's own memory, or why the NICs cannot reach such memory.
    pub device_word: Result<Registered, String>,
    regions: Mutex<BTreeMap<u64, Registered>>,
}

impl Site {
    /// Opens NICs of `family`, or any, together with all ranks.
    pub fn open(attempt: &Attempt<'_>, family: Option<Family>, opener: Opener<'_>) -> Result<Self> {
        let Attempt { job, gpu, config, link, peers, .. } = *attempt;
        let open = || {
            let at = gpu.pci_address();
            let endpoints =
                Machine::here().choose(link, family, at.as_deref(), config.nics as usize)?;
            endpoints.into_iter().map(|endpoint| Card::open(endpoint, opener)).collect()
        };
        let cards: Vec<Card> = attempt.agree(open())?;
        let mine: Vec<_> = cards.iter().map(|card| card.address).collect();
        let addresses = bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::cast_slice(&mine))?);
        let device_word = Memory::on_device(gpu, 8)
            .and_then(|word| Registered::new(&cards, Arc::new(word), Access::Full))
            .map_err(|error| error.to_string());
        let site = Self {
            cards,
            addresses,
            peers: peers.into(),
            link: link.clone(),
            timeout: config.timeout,
            device_word,
            regions: Mutex::default(),
        };
        site.prove_paths(attempt)?;
        Ok(site)
    }

    /// The queue pairs of a rank with `each` to each peer, in the order in which they are kept.
    pub fn ids(&self, each: u32) -> impl Iterator<Item = QpId> {
        self.peers.iter().flat_map(move |&peer| (0..each).map(move |index| QpId { peer, index }))
    }

    /// Where `qp` is in that order.
    pub fn slot(&self, qp: QpId, each: u32) -> Option<usize> {
        Some(self.peers.binary_search(&qp.peer).ok()? * each as usize + qp.index as usize)
    }

    /// The route from this rank's `nic` to queue pair `qp` on that of `peer`.
    pub fn route(&self, nic: usize, peer: Rank, qp: QpNumber) -> Route<'_> {
        let theirs = self.addresses[peer.index() * self.cards.len() + nic];
        Route { card: &self.cards[nic], link: &self.link, theirs, qp, timeout: self.timeout }
    }

    /// The NIC that a queue pair is on.
    pub fn nic_of(&self, id: QpId) -> usize {
        id.index as usize % self.cards.len()
    }

    /// Connects `qp`, which is this rank's end of `id`, to the peer's.
    pub fn join(&self, id: QpId, qp: &mut impl Connect, theirs: QpNumber) -> Result<()> {
        let route = self.route(self.nic_of(id), id.peer, theirs);
        qp.connect(&route).map_err(|error| {
            let (device, peer) = (&route.card.endpoint.device, id.peer);
            Error::Transport(format!("cannot connect {device} to rank {peer}: {error}"))
        })
    }

    /// Makes `each` queue pairs to each peer and connects them, together with all ranks. `create`
    /// is given the NIC.
    pub fn connect<Q: Connect>(
        &self,
        attempt: &Attempt<'_>,
        each: u32,
        mut create: impl FnMut(usize) -> Result<Q>,
    ) -> Result<Vec<Q>> {
        let place = |id: QpId| id.peer.index() * each as usize + id.index as usize;
        let mut qps: Vec<Q> =
            attempt.agree(self.ids(each).map(|id| create(self.nic_of(id))).collect())?;
        let mut numbers = vec![0u32; attempt.job.size() as usize * each as usize];
        self.ids(each).zip(&qps).for_each(|(id, qp)| numbers[place(id)] = qp.number().0);
        let theirs: Vec<u32> =
            bytemuck::pod_collect_to_vec(&attempt.job.all_to_all(bytemuck::cast_slice(&numbers))?);
        let join = |(id, qp)| self.join(id, qp, QpNumber(theirs[place(id)]));
        attempt.agree(self.ids(each).zip(&mut qps).try_for_each(join))?;
        // Nobody sends to a queue pair that is not ready.
        attempt.job.barrier()?;
        Ok(qps)
    }

    /// Registered memory of the host, for the transport's own use.
    pub fn scratch(&self, len: usize) -> Result<Registered> {
        Registered::new(&self.cards, Arc::new(Memory::on_host(&Gpu::cpu(), len)?), Access::Full)
    }

    pub fn alloc(&self, gpu: &Gpu, len: usize) -> Result<Memory> {
        match self.device_word {
            Ok(_) => Memory::on_device(gpu, len),
            Err(_) => Memory::on_host(gpu, len),
        }
    }

    pub fn register(
        &self,
        job: &Job,
        region: Region,
        memory: &Arc<Memory>,
        access: Access,
    ) -> Result<Vec<RegionRecord>> {
        let registered = match &self.device_word {
            Err(why) if memory.host().is_none() => Err(Error::Transport(format!(
                "the NIC cannot reach the GPU's memory, so take buffers from `alloc`: {why}"
            ))),
            _ => Registered::new(&self.cards, Arc::clone(memory), access),
        };
        let registered = super::together(job, registered)?;
        let records = registered.share(job)?;
        lock(&self.regions).insert(region.0, registered);
        Ok(records)
    }

    pub fn deregister(&self, region: Region) {
        lock(&self.regions).remove(&region.0);
    }

    /// The memory and the offset of `len` bytes at `buffer`, if `nic` may write them.
    pub fn writable(&self, nic: usize, buffer: Keyed, len: u32) -> Option<(Arc<Memory>, usize)> {
        let regions = lock(&self.regions);
        let found = regions.values().find(|region| region.local(nic, 0).key == buffer.key)?;
        let offset = buffer.address.0.checked_sub(found.memory.address())? as usize;
        let fits = offset.checked_add(len as usize)? <= found.memory.len();
        (fits && found.access != Access::ReadOnly).then(|| (Arc::clone(&found.memory), offset))
    }
}
