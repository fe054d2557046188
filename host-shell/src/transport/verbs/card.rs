//! An open NIC.

use super::object::{Object, check};
use crate::discover::{Endpoint, Limits, NicDevice};
use crate::gpu::Memory;
use crate::{Access, Error, Result};
use bytemuck::{Pod, Zeroable};
use ibverbs_sys::{self as sys, ibv_access_flags as Flags};
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

/// A way to open a device.
pub(crate) type Opener<'a> = &'a dyn Fn(*mut sys::ibv_device) -> *mut sys::ibv_context;

/// What peers need to know of a port.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PortAddress {
    /// Zeroes if packets carry no GID.
    pub gid: [u8; 16],
    pub lid: u16,
    /// As `ibv_mtu`: 128 bytes shifted left by this.
    pub mtu: u8,
    pub reads: u8,
}

pub(crate) struct Card {
    pub context: Arc<Object<sys::ibv_context>>,
    pub domain: Arc<Object<sys::ibv_pd>>,
    pub endpoint: Endpoint,
    pub limits: Limits,
    pub address: PortAddress,
}

/// Registered memory, which NICs know by the addresses that kernels use.
pub(crate) struct Registration {
    _object: Arc<Object<sys::ibv_mr>>,
    pub local_key: u32,
    pub remote_key: u32,
}

pub(crate) fn open_plainly(device: *mut sys::ibv_device) -> *mut sys::ibv_context {
    // SAFETY: openers are given a device of a live list.
    unsafe { sys::ibv_open_device(device) }
}

fn open(name: &str, opener: Opener<'_>) -> Result<Arc<Object<sys::ibv_context>>> {
    let mut count = 0;
    // SAFETY: the list has `count` devices until it is freed, and each has a name.
    unsafe {
        let free = |list| {
            sys::ibv_free_device_list(list);
            0
        };
        let list = sys::ibv_get_device_list(&mut count);
        let list = Object::with("ibv_get_device_list", list, free, [])?;
        let is_it = |device: &_| {
            CStr::from_ptr(sys::ibv_get_device_name(*device)).to_bytes() == name.as_bytes()
        };
        let device = (0..count as usize).map(|at| *list.get().add(at)).find(is_it);
        let device = device.ok_or_else(|| {
            Error::Transport(format!(
                "libibverbs does not list {name}: install its provider, and make /dev/infiniband visible"
            ))
        })?;
        Object::new(&format!("opening {name}"), opener(device), sys::ibv_close_device, [])
    }
}

fn limits(context: &Object<sys::ibv_context>) -> Result<Limits> {
    let mut device = sys::ibv_device_attr::default();
    // SAFETY: both are live.
    check("ibv_query_device", unsafe { sys::ibv_query_device(context.get(), &mut device) })?;
    Ok(Limits {
        qps: device.max_qp as u32,
        queue_depth: device.max_qp_wr as u32,
        cq_depth: device.max_cqe as u32,
        buffer_bytes: device.max_mr_size,
        reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(1, 128) as u8,
        atomics: device.atomic_cap != sys::IBV_ATOMIC_NONE,
    })
}

fn port(context: &Object<sys::ibv_context>, number: u8) -> Result<sys::ibv_port_attr> {
    let mut port = sys::ibv_port_attr::default();
    // SAFETY: the call fills the first part of the structure, as the header's own wrapper has it do.
    let status = unsafe { sys::ibv_query_port(context.get(), number, (&raw mut port).cast()) };
    check("ibv_query_port", status)?;
    port.active_mtu = port.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096);
    Ok(port)
}

/// Fills in what sysfs does not say of a NIC.
pub(crate) fn describe(nic: &mut NicDevice) -> Result<()> {
    let context = open(&nic.name, &open_plainly)?;
    nic.limits = Some(limits(&context)?);
    for listed in &mut nic.ports {
        listed.mtu = Some(128 << port(&context, listed.number)?.active_mtu);
    }
    Ok(())
}

impl Card {
    pub fn open(endpoint: Endpoint, opener: Opener<'_>) -> Result<Self> {
        let context = open(&endpoint.device, opener)?;
        let (limits, port) = (limits(&context)?, port(&context, endpoint.port)?);
        // SAFETY: the context is live, and outlives the domain.
        let domain = unsafe {
            let domain = sys::ibv_alloc_pd(context.get());
            Object::new("ibv_alloc_pd", domain, sys::ibv_dealloc_pd, [context.clone()])?
        };
        let gid = endpoint.gid.as_ref().map_or([0; 16], |gid| gid.address.octets());
        let address =
            PortAddress { gid, lid: port.lid, mtu: port.active_mtu as u8, reads: limits.reads };
        Ok(Self { context, domain, endpoint, limits, address })
    }

    /// The flags for `access`. Relaxed ordering is never among them: a signal must land last.
    pub fn rights(&self, access: Access) -> u32 {
        let (local, read) = (Flags::IBV_ACCESS_LOCAL_WRITE, Flags::IBV_ACCESS_REMOTE_READ);
        let plain = local | read | Flags::IBV_ACCESS_REMOTE_WRITE;
        match access {
            Access::Full if self.limits.atomics => (plain | Flags::IBV_ACCESS_REMOTE_ATOMIC).0,
            Access::Full | Access::NoAtomics => plain.0,
            Access::ReadOnly => read.0,
            Access::Private => local.0,
        }
    }

    /// A GPU's memory is registered as a dma-buf, or else through the peer-memory module.
    pub fn register(&self, memory: &Arc<Memory>, access: Access) -> Result<Registration> {
        let (domain, rights) = (self.domain.get(), self.rights(access));
        let (address, len) = (memory.address(), memory.len().max(1));
        // SAFETY: the memory has a byte at least, and outlives its registration, as the domain does.
        let own = |call, region| unsafe {
            Object::new(call, region, sys::ibv_dereg_mr, [self.domain.clone(), memory.clone()])
        };
        let as_dma_buf = memory.export().and_then(|(file, offset)| {
            let (file, rights) = (file.as_raw_fd(), rights as i32);
            // SAFETY: as above.
            let region =
                unsafe { sys::ibv_reg_dmabuf_mr(domain, offset, len, address, file, rights) };
            own("ibv_reg_dmabuf_mr", region)
        });
        let object = as_dma_buf.or_else(|_| {
            // SAFETY: as above.
            let region =
                unsafe { sys::ibv_reg_mr_iova2(domain, pinned(memory), len, address, rights) };
            own("ibv_reg_mr", region)
        })?;
        // SAFETY: the library fills these in and leaves them alone.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { *object.get() };
        Ok(Registration { _object: object, local_key: lkey, remote_key: rkey })
    }
}

/// The address by which the operating system pins `memory`.
pub(crate) fn pinned(memory: &Memory) -> *mut std::ffi::c_void {
    memory.host().map_or(memory.address() as _, |host| host.as_ptr().cast())
}
