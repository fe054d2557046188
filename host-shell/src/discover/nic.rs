//! Verbs devices, from `/sys/class/infiniband`.

use super::{Broken, Gid, PciPlace, gid, names, read};
use crate::Family;
use serde::Serialize;
use std::path::Path;

/// What RoCE adds to a packet's payload at most, as in the kernel's `iboe_get_mtu`.
const ROCE_HEADERS: u32 = 96;

/// How a port's peers are addressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum LinkLayer {
    /// By LID.
    InfiniBand,
    /// By GID, with RoCE.
    Ethernet,
}

/// A port of a NIC.
#[derive(Clone, Debug, Serialize)]
pub struct Port {
    /// From 1.
    pub number: u8,
    /// As in `ACTIVE` or `DOWN`.
    pub state: String,
    /// How its peers are addressed.
    pub link_layer: LinkLayer,
    /// As in `400 Gb/sec (4X NDR)`.
    pub rate: Option<String>,
    /// The most payload in a packet. For InfiniBand only libibverbs knows it.
    pub mtu: Option<u32>,
    /// The GIDs that are in use.
    pub gids: Vec<Gid>,
    /// The one that is taken unless the user names another.
    pub gid_index: Option<u8>,
}

/// What a NIC can have at most.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    /// Queue pairs.
    pub qps: u32,
    /// Requests in a work queue.
    pub queue_depth: u32,
    /// Entries in a CQ.
    pub cq_depth: u32,
    /// Bytes in a registration.
    pub buffer_bytes: u64,
    /// Reads and atomics under way on a queue pair, in either direction.
    pub reads: u8,
    /// Whether it has atomics.
    pub atomics: bool,
}

/// A verbs device.
#[derive(Clone, Debug, Serialize)]
pub struct NicDevice {
    /// Its name in verbs.
    pub name: String,
    /// Its family, if kernels can drive it directly.
    #[serde(serialize_with = "family_name")]
    pub family: Option<Family>,
    /// The kernel's driver.
    pub driver: Option<String>,
    /// Its firmware's version.
    pub firmware: Option<String>,
    /// Where it is, unless it is software.
    #[serde(flatten)]
    pub place: Option<PciPlace>,
    /// In order.
    pub ports: Vec<Port>,
    /// From libibverbs.
    pub limits: Option<Limits>,
    /// Why libibverbs could not be asked.
    pub error: Option<String>,
}

fn family_name<S: serde::Serializer>(family: &Option<Family>, to: S) -> Result<S::Ok, S::Error> {
    family.map(Family::name).serialize(to)
}

impl Port {
    /// Whether it can send.
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    fn read(root: &Path, folder: &Path, number: u8) -> Result<Self, String> {
        let state = read(folder.join("state"))?;
        let link_layer = match read(folder.join("link_layer"))?.as_str() {
            "InfiniBand" => LinkLayer::InfiniBand,
            "Ethernet" => LinkLayer::Ethernet,
            other => return Err(format!("port {number} has the link layer {other:?}")),
        };
        let gids = gid::read_table(folder);
        let best = Gid::best(&gids);
        let mtu = best.and_then(|gid| {
            let interface = root.join("sys/class/net").join(gid.interface.as_ref()?);
            let frame: u32 = read(interface.join("mtu")).ok()?.parse().ok()?;
            Some(1 << frame.checked_sub(ROCE_HEADERS)?.min(4096).checked_ilog2()?)
        });
        Ok(Self {
            number,
            state: state.rsplit(' ').next().unwrap_or_default().into(),
            link_layer,
            rate: read(folder.join("rate")).ok(),
            mtu,
            gid_index: best.map(|gid| gid.index),
            gids,
        })
    }
}

impl NicDevice {
    fn read(root: &Path, name: &str) -> Result<Self, String> {
        let folder = root.join("sys/class/infiniband").join(name);
        let mut numbers: Vec<u8> =
            names(folder.join("ports")).iter().filter_map(|port| port.parse().ok()).collect();
        if numbers.is_empty() {
            return Err(format!("{} lists no port", folder.display()));
        }
        numbers.sort_unstable();
        let port = |number| Port::read(root, &folder.join(format!("ports/{number}")), number);
        let driver = std::fs::read_link(folder.join("device/driver")).ok();
        let driver = driver.and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        // A device can be renamed, and its driver cannot.
        let is_of = |family: &Family| driver.as_ref().is_some_and(|d| d.starts_with(family.name()));
        Ok(Self {
            name: name.into(),
            family: Family::ALL.iter().copied().find(is_of),
            driver,
            firmware: read(folder.join("fw_ver")).ok().filter(|version| !version.is_empty()),
            place: PciPlace::read(&folder.join("device")),
            ports: numbers.into_iter().map(port).collect::<Result<_, _>>()?,
            limits: None,
            error: None,
        })
    }
}

pub(super) fn read_all(root: &Path) -> (Vec<NicDevice>, Vec<Broken>) {
    let (mut nics, mut broken) = (Vec::new(), Vec::new());
    for name in names(root.join("sys/class/infiniband")) {
        match NicDevice::read(root, &name) {
            Ok(nic) => nics.push(nic),
            Err(error) => broken.push(Broken { name, error }),
        }
    }
    nics.sort_by_key(|nic| (nic.place.is_none(), nic.place.as_ref().map(|at| at.pci.clone())));
    (nics, broken)
}
