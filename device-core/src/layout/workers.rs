//! The threads that share a transfer.

use crate::{Net, Nic, Scope};
use core::ops::Range;

/// The threads that make one call together, with the same arguments, and share its work.
///
/// Copies, packs and accumulations do not wait for the other members. Synchronise them before one
/// member uses what the call has written.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    pub(super) member: u32,
    pub(super) members: u32,
    /// Whether neighbouring members run side by side, and so should touch neighbouring bytes.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), expect(dead_code))]
    pub(super) in_waves: bool,
}

impl Workers {
    /// The caller by itself, in a kernel or on the host.
    pub const ALONE: Self = Self { member: 0, members: 1, in_waves: false };

    /// The caller's thread, wave or block.
    #[inline(always)]
    pub fn of<N: Nic>(net: &Net<'_, N>, scope: Scope) -> Self {
        Self::new(net, scope.index(net), scope.size(net))
    }

    /// All threads of the launch.
    #[inline(always)]
    pub fn launch<N: Nic>(net: &Net<'_, N>) -> Self {
        Self::new(net, net.block() * net.threads() + net.thread(), net.blocks() * net.threads())
    }

    #[inline(always)]
    fn new<N: Nic>(net: &Net<'_, N>, member: u32, members: u32) -> Self {
        Self { member, members, in_waves: net.wave_width() > 1 }
    }

    /// The caller's part of `len` bytes, where each member takes one range of whole elements.
    #[inline(always)]
    pub(super) fn share(self, len: u64) -> Range<u64> {
        if self.members <= 1 {
            return 0..len;
        }
        let each = (len / u64::from(self.members) + 8) & !7;
        let start = (u64::from(self.member) * each).min(len);
        start..start + each.min(len - start)
    }
}
