//! The NICs and GPUs of this machine, as sysfs shows them. Not a stable interface.
//!
//! Nothing is cached, so a device that fails does so each time it is looked at. `WAVEBELL_ROOT`
//! names a folder to read `sys`, `proc` and `dev` from, in place of `/`.

pub mod doctor;
mod gid;
mod nic;
mod options;
mod pci;
mod select;

pub use gid::Gid;
pub use nic::{Limits, LinkLayer, NicDevice, Port};
pub use options::LinkOptions;
pub(crate) use options::variable;
pub use pci::PciPlace;
pub use select::Endpoint;

use crate::{Family, GpuKind};
use serde::Serialize;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A GPU on the PCI bus.
#[derive(Clone, Debug, Serialize)]
pub struct GpuDevice {
    /// Its maker.
    #[serde(serialize_with = "as_text")]
    pub kind: GpuKind,
    /// Where it is.
    #[serde(flatten)]
    pub place: PciPlace,
    /// The nearest NIC that can be used. GPUs that are equally near several take them in turn.
    pub nic: Option<String>,
}

/// A NIC that could not be read.
#[derive(Clone, Debug, Serialize)]
pub struct Broken {
    /// Its name in verbs.
    pub name: String,
    /// What failed.
    pub error: String,
}

/// What a machine has.
#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
    /// In order of PCI address, then of name.
    pub nics: Vec<NicDevice>,
    /// In order of name.
    pub broken: Vec<Broken>,
    /// In order of PCI address.
    pub gpus: Vec<GpuDevice>,
}

fn as_text<S: serde::Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

/// A file's text without the space around it.
fn read(path: impl AsRef<Path>) -> Result<String, String> {
    let path = path.as_ref();
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

/// The names in a folder, in order. A missing folder has none.
fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn root() -> PathBuf {
    std::env::var_os("WAVEBELL_ROOT").map_or("/".into(), PathBuf::from)
}

/// The family of this machine's first NIC that has one and is up.
pub fn local_family() -> Option<Family> {
    let up = |nic: &NicDevice| nic.ports.iter().any(Port::is_active);
    nic::read_all(&root()).0.iter().filter(|nic| up(nic)).find_map(|nic| nic.family)
}

impl Machine {
    /// This machine.
    pub fn here() -> Self {
        Self::at(&root())
    }

    /// The machine whose `sys` is in `root`.
    pub fn at(root: &Path) -> Self {
        let (nics, broken) = nic::read_all(root);
        let mut machine = Self { root: root.into(), nics, broken, gpus: pci::gpus(root) };
        let usable = machine.usable(&LinkOptions::default()).unwrap_or_default();
        let nearest = pci::assign(&machine.gpus, &usable);
        for (gpu, nic) in machine.gpus.iter_mut().zip(nearest) {
            gpu.nic = nic.map(|nic| usable[nic].device.clone());
        }
        machine
    }

    /// Adds what only libibverbs knows, in a build that has it: limits, and each port's MTU.
    #[must_use]
    #[cfg_attr(not(feature = "verbs"), allow(unused_mut))]
    pub fn queried(mut self) -> Self {
        #[cfg(feature = "verbs")]
        for nic in &mut self.nics {
            nic.error = crate::transport::verbs::describe(nic).err().map(|error| error.to_string());
        }
        self
    }
}
