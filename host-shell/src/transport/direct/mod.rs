//! Direct queues: the rings are in the GPU's memory, where the NIC reads them, and kernels store to
//! the NIC's own doorbell registers. The host only sets them up, through the vendor's library.
#![allow(unsafe_code)]

/// Declares the calls that are taken from a vendor's library, which is loaded once.
macro_rules! vendor_library {
    ($files:expr, $fix:literal; $($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        fn api() -> Result<&'static Api> {
            static API: std::sync::OnceLock<Result<Api, libloading::Error>> = std::sync::OnceLock::new();
            let load = || {
                let library = super::load(&$files)?;
                // SAFETY: each type is the one in the vendor's header, and the library stays loaded.
                unsafe {
                    Ok(Api { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            };
            let failed = |error| crate::Error::Transport(format!("{error}; {}", $fix));
            API.get_or_init(load).as_ref().map_err(failed)
        }

        pub(super) fn check_library() -> Result<()> {
            api().map(drop)
        }
    };
}

mod abi;
mod bnxt;
mod devx;
mod ionic;
mod mlx5;

use super::choice::Attempt;
use super::verbs::Site;
use super::verbs::card::{self, Card};
use super::verbs::object::Need;
use super::verbs::route::{Connect, Route};
use super::{Counts, NicFault, QpId, QpParts, QueueParts, Transport, TransportKind};
use crate::gpu::{Gpu, Memory, Registers};
use crate::job::Job;
use crate::sync::lock;
use crate::{Access, Error, Family, Region, Result};
use libloading::Library;
use std::sync::{Arc, Mutex};
use wavebell_core::QpNumber;
use wavebell_core::raw::{Depth, Position, Psn, RegionRecord};

/// The first of `files` that loads. Of several failures, the first is reported.
fn load(files: &[&str]) -> Result<Library, libloading::Error> {
    // SAFETY: these are providers of libibverbs, which loads them in the same way.
    let open = |file: &&str| unsafe { Library::new(file) };
    open(&files[0]).or_else(|error| files[1..].iter().find_map(|file| open(file).ok()).ok_or(error))
}

/// Whether the vendor's library has all that direct queues need.
pub(crate) fn check_library(family: Family) -> Result<()> {
    match family {
        Family::Bnxt => bnxt::check_library(),
        Family::Ionic => ionic::check_library(),
        _ => mlx5::check_library(),
    }
}

/// A NIC that is ready to make direct queues.
trait Vendor: Send + Sync {
    /// A queue pair whose send and receive rings have at least these depths.
    fn create(&self, depths: [Depth; 2]) -> Result<Pair>;
}

/// How a family changes a queue pair's state. Dropping it destroys the queue pair.
trait Control: Send + Sync {
    fn connect(&self, route: &Route<'_>) -> Result<()>;
    /// Puts it into the error state, which flushes its queues.
    fn stop(&self);
}

struct Pair {
    control: Box<dyn Control>,
    parts: QpParts,
}

impl Pair {
    fn new(
        control: impl Control + 'static,
        number: QpNumber,
        send: QueueParts,
        receive: QueueParts,
    ) -> Self {
        let parts = QpParts { number, mtu: 0, position: Position(0), psn: Psn(0), send, receive };
        Self { control: Box::new(control), parts }
    }
}

impl Connect for Pair {
    fn number(&self) -> QpNumber {
        self.parts.number
    }

    fn connect(&mut self, route: &Route<'_>) -> Result<()> {
        self.parts.mtu = 128 << route.mtu();
        self.control.connect(route)
    }
}

/// A NIC's doorbell page, mapped for the GPU. It is unmapped before its owner lets it go.
struct Doorbells {
    registers: Registers,
    _owner: Need,
}

impl Doorbells {
    fn map(gpu: &Gpu, register: *mut u8, owner: Need) -> Result<Arc<Self>> {
        let registers = Registers::map(gpu, register).map_err(|error| {
            let fix = "NVIDIA's driver needs PeerMappingOverride=1; see `wavebell doctor`";
            Error::Transport(format!("the GPU cannot map the NIC's doorbell: {error}; {fix}"))
        })?;
        Ok(Arc::new(Self { registers, _owner: owner }))
    }

    fn address_of(&self, register: *mut u8) -> Result<u64> {
        let outside = || Error::Transport("the NIC's doorbells are on several pages".into());
        self.registers.address_of(register).ok_or_else(outside)
    }
}

/// Zeroed memory for a ring, in whole pages.
fn ring_memory(gpu: &Gpu, len: usize) -> Result<Arc<Memory>> {
    Memory::on_device(gpu, len.next_multiple_of(rustix::param::page_size())).map(Arc::new)
}

fn vendor(family: Family, card: &Card, gpu: &Gpu, depths: [Depth; 2]) -> Result<Box<dyn Vendor>> {
    let most = card.limits.queue_depth.min(card.limits.cq_depth / 2);
    if let Some(Depth(depth)) = depths.into_iter().find(|depth| depth.0 > most) {
        let device = &card.endpoint.device;
        return Err(Error::Transport(format!(
            "{device} has queues of at most {most}, not {depth}"
        )));
    }
    Ok(match family {
        Family::Bnxt => Box::new(bnxt::Bnxt::new(card, gpu)?),
        Family::Ionic => Box::new(ionic::Ionic::new(card, gpu)?),
        _ => Box::new(mlx5::Mlx5::new(card, gpu)?),
    })
}

pub(super) struct Direct {
    // Queue pairs go before the memory that they may be using.
    pairs: Mutex<Vec<Pair>>,
    vendors: Vec<Box<dyn Vendor>>,
    site: Site,
    gpu: Gpu,
    qps: u32,
    depths: [Depth; 2],
}

impl Direct {
    pub fn connect(attempt: &Attempt<'_>) -> Result<Self> {
        let Attempt { gpu, config, .. } = *attempt;
        let (family, depths) = (config.nic, [config.send_ring(), config.receive_ring()]);
        // Without the NIC, that is what to say, and not that its library is missing.
        let nic = crate::discover::Machine::here().choose(attempt.link, Some(family), None, 1);
        attempt.agree(nic.and_then(|_| check_library(family)))?;
        let opener = if family == Family::Mlx5 { mlx5::open } else { card::open_plainly };
        let site = Site::open(attempt, Some(family), &opener)?;
        let vendors: Vec<_> = attempt.agree(match &site.device_word {
            Ok(_) => site.cards.iter().map(|card| vendor(family, card, gpu, depths)).collect(),
            Err(why) => {
                Err(Error::Transport(format!("the NIC cannot reach the GPU's memory: {why}")))
            }
        })?;
        let pairs = site.connect(attempt, config.qps, |nic| vendors[nic].create(depths))?;
        Ok(Self {
            pairs: Mutex::new(pairs),
            vendors,
            site,
            gpu: gpu.clone(),
            qps: config.qps,
            depths,
        })
    }

    fn slot(&self, qp: QpId) -> Result<usize> {
        self.site.slot(qp, self.qps).ok_or_else(|| qp.unknown())
    }
}

/// The host does not see what a NIC does with direct queues, but for what their rings show.
impl Transport for Direct {
    fn kind(&self) -> TransportKind {
        TransportKind::Direct
    }

    fn parts(&self, qp: QpId) -> Option<QpParts> {
        Some(lock(&self.pairs)[self.site.slot(qp, self.qps)?].parts)
    }

    fn alloc(&self, gpu: &Gpu, len: usize) -> Result<Memory> {
        Memory::on_device(gpu, len)
    }

    fn register(
        &self,
        job: &Job,
        region: Region,
        memory: &Arc<Memory>,
        access: Access,
    ) -> Result<Vec<RegionRecord>> {
        self.site.register(job, region, memory, access)
    }

    fn deregister(&self, region: Region) {
        self.site.deregister(region);
    }

    fn set_busy(&self, _: bool) {}

    fn settle(&self) {}

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.gpu.read(address, bytes)
    }

    /// A reset would leave the CQs as they are, and a vendor's library may clean those from the
    /// CPU. So the new end has rings of its own, and a number that no stray packet names.
    fn renew(&self, qp: QpId) -> Result<QpNumber> {
        let pair = &mut lock(&self.pairs)[self.slot(qp)?];
        pair.control.stop();
        *pair = self.vendors[self.site.nic_of(qp)].create(self.depths)?;
        Ok(pair.number())
    }

    fn rejoin(&self, qp: QpId, theirs: QpNumber) -> Result<()> {
        self.site.join(qp, &mut lock(&self.pairs)[self.slot(qp)?], theirs)
    }

    fn cancel(&self) {
        lock(&self.pairs).iter().for_each(|pair| pair.control.stop());
    }

    fn faults(&self) -> Vec<NicFault> {
        Vec::new()
    }

    fn counts(&self) -> Option<Counts> {
        None
    }
}
