//! The proxy: a thread reads the kernel's rings, posts their requests through libibverbs, and
//! writes the CQEs back. The rings have the soft NIC's layout, in any family's format.

mod emulate;
mod engine;
mod relay;

use super::choice::Attempt;
use super::soft::port::{Plan, Segment};
use super::verbs::qp::HostQp;
use super::verbs::route::Connect;
use super::verbs::{Site, card};
use super::{Counts, NicFault, QpId, QpParts, SharedMemory, Transport, TransportKind};
use crate::gpu::{Gpu, MappedMemory, Memory};
use crate::job::Job;
use crate::sync::{AWAKE_TURNS, back_off, lock};
use crate::{Access, Error, Region, Result};
use engine::{Common, Engine};
use relay::Relay;
use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use wavebell_core::QpNumber;
use wavebell_core::raw::RegionRecord;

/// How long the thread sleeps between looks while no kernel runs.
const DOZE: Duration = Duration::from_millis(20);

/// Something that the host wants done on the proxy's thread, which alone has the engine.
type Errand = Box<dyn FnOnce(&mut Engine) + Send>;

pub(super) struct Proxy {
    worker: Option<(Sender<Errand>, JoinHandle<()>)>,
    site: Arc<Site>,
    segment: Segment,
    mapping: MappedMemory,
    plan: Plan,
    qps: u32,
    depths: [u32; 2],
    /// New ends that are yet to be connected.
    renewed: Mutex<HashMap<QpId, HostQp>>,
}

/// Serves the queue pairs and runs errands, until no more can come.
fn work(mut engine: Engine, errands: &Receiver<Errand>) {
    let mut turns = 0u32;
    loop {
        let dozing = turns >= AWAKE_TURNS && !engine.kernel_runs && engine.is_settled();
        let errand = match dozing {
            true => {
                errands.recv_timeout(DOZE).map_err(|error| error == RecvTimeoutError::Disconnected)
            }
            false => errands.try_recv().map_err(|error| error == mpsc::TryRecvError::Disconnected),
        };
        match errand {
            Ok(errand) => {
                errand(&mut engine);
                turns = 0;
            }
            Err(true) => return,
            Err(false) => {}
        }
        if engine.pass(turns >= AWAKE_TURNS) {
            turns = 0;
        } else {
            turns = turns.saturating_add(1);
            back_off(turns);
        }
    }
}

impl Proxy {
    pub fn connect(attempt: &Attempt<'_>) -> Result<Self> {
        let config = attempt.config;
        let rings = Plan::new(config).segment_len(attempt.peers.len() * config.qps as usize);
        crate::limits::check_memory(attempt.job, "queue-depth", "queues", rings as u64)?;
        let site = Arc::new(Site::open(attempt, None, &card::open_plainly)?);
        let depths = [config.send_ring().0, config.receive_ring().0];
        let qps = site.connect(attempt, config.qps, |nic| HostQp::new(&site.cards[nic], depths))?;
        attempt.agree(Self::start(attempt, site, qps, depths))
    }

    fn start(
        attempt: &Attempt<'_>,
        site: Arc<Site>,
        qps: Vec<HostQp>,
        depths: [u32; 2],
    ) -> Result<Self> {
        let (config, plan) = (attempt.config, Plan::new(attempt.config));
        let memory = Arc::new(SharedMemory::new(plan.segment_len(qps.len()))?);
        let mapping = MappedMemory::new(attempt.gpu, Arc::clone(&memory))?;
        let segment = Segment { memory, qps: qps.len() };
        let common = Common::new(attempt, Arc::clone(&site), qps.len())?;
        let relays = site.ids(config.qps).zip(qps).enumerate().map(|(slot, (id, qp))| {
            Relay::new(id, site.nic_of(id), slot, segment.port(plan, slot), qp, plan.start)
        });
        let engine = Engine::new(common, relays.collect());
        let (errands, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("wavebell-proxy".into());
        let thread = thread.spawn(move || work(engine, &inbox));
        let worker = Some((errands, thread.map_err(Error::os("start the proxy's thread"))?));
        Ok(Self {
            worker,
            site,
            segment,
            mapping,
            plan,
            qps: config.qps,
            depths,
            renewed: Mutex::default(),
        })
    }

    /// Has the proxy's thread run `errand`, and waits for its answer.
    fn ask<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = mpsc::channel();
        let errand = Box::new(move |engine: &mut Engine| drop(answer.send(errand(engine))));
        self.worker.as_ref()?.0.send(errand).ok()?;
        answered.recv().ok()
    }
}

impl Transport for Proxy {
    fn kind(&self) -> TransportKind {
        TransportKind::Proxy
    }

    fn parts(&self, qp: QpId) -> Option<QpParts> {
        let port = self.segment.port(self.plan, self.site.slot(qp, self.qps)?);
        Some(port.parts(self.mapping.address(), self.plan.start))
    }

    fn alloc(&self, gpu: &Gpu, len: usize) -> Result<Memory> {
        self.site.alloc(gpu, len)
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

    fn set_busy(&self, busy: bool) {
        self.ask(move |engine| engine.kernel_runs = busy);
    }

    fn settle(&self) {
        self.ask(Engine::settle);
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.segment.read(address - self.mapping.address(), bytes);
        Ok(())
    }

    fn renew(&self, qp: QpId) -> Result<QpNumber> {
        // Made beside the old end, it cannot have that one's number, which stray packets may name.
        let new = HostQp::new(&self.site.cards[self.site.nic_of(qp)], self.depths);
        self.ask(move |engine| engine.remove(qp));
        Ok(lock(&self.renewed).entry(qp).insert_entry(new?).get().number())
    }

    fn rejoin(&self, qp: QpId, theirs: QpNumber) -> Result<()> {
        let slot = self.site.slot(qp, self.qps).ok_or_else(|| qp.unknown())?;
        let mut renewed = lock(&self.renewed);
        self.site.join(qp, renewed.get_mut(&qp).ok_or_else(|| qp.unknown())?, theirs)?;
        let (port, nic) = (self.segment.port(self.plan, slot), self.site.nic_of(qp));
        let relay =
            renewed.remove(&qp).map(|new| Relay::new(qp, nic, slot, port, new, self.plan.start));
        self.ask(move |engine| relay.map(|relay| engine.insert(relay)));
        Ok(())
    }

    fn cancel(&self) {
        self.ask(Engine::cancel);
    }

    fn faults(&self) -> Vec<NicFault> {
        self.ask(|engine| engine.common.faults.clone()).unwrap_or_default()
    }

    fn counts(&self) -> Option<Counts> {
        self.ask(|engine| engine.common.counts.clone())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((errands, thread)) = self.worker.take() {
            drop(errands);
            let _ = thread.join();
        }
    }
}
