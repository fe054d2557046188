//! A port's GIDs, and which of them to send from.

use super::{names, read};
use serde::Serialize;
use std::net::Ipv6Addr;
use std::path::Path;

/// An entry of a port's GID table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gid {
    /// Its place in the table.
    pub index: u8,
    /// An IPv4 address is mapped into IPv6.
    pub address: Ipv6Addr,
    /// Whether it is for RoCE v2, which can be routed.
    pub roce_v2: bool,
    /// The network interface that has the address.
    pub interface: Option<String>,
}

/// The entries that are in use. A table has holes, which read as zeroes or not at all.
pub(super) fn read_table(port: &Path) -> Vec<Gid> {
    let entry = |name: String| {
        let address: Ipv6Addr = read(port.join("gids").join(&name)).ok()?.parse().ok()?;
        if address.is_unspecified() || address.to_bits() == 0xfe80 << 112 {
            return None;
        }
        let attribute = |kind| read(port.join("gid_attrs").join(kind).join(&name)).ok();
        let roce_v2 = attribute("types").is_some_and(|kind| kind == "RoCE v2");
        Some(Gid { index: name.parse().ok()?, address, roce_v2, interface: attribute("ndevs") })
    };
    let mut table: Vec<_> = names(port.join("gids")).into_iter().filter_map(entry).collect();
    table.sort_by_key(|gid| gid.index);
    table
}

impl Gid {
    /// Whether it reaches only its own link.
    pub fn is_link_local(&self) -> bool {
        let v4 = self.address.to_ipv4_mapped();
        v4.map_or(self.address.is_unicast_link_local(), |v4| v4.is_link_local())
    }

    /// RoCE v2 before v1, then a routable address, then IPv4, then the lowest index.
    pub(super) fn best(table: &[Self]) -> Option<&Self> {
        let is_v6 = |gid: &Self| gid.address.to_ipv4_mapped().is_none();
        table.iter().min_by_key(|gid| (!gid.roce_v2, gid.is_link_local(), is_v6(gid), gid.index))
    }
}
