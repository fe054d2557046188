//! The all-reduce of one value, for residuals and dot products.
//!
//! As in NCCL's LL protocol, a word has four bytes of the value and the number of the call, so it needs
//! no signal. Calls use two sets of words in turn: a member sends in call `k + 2` only after it has had
//! the receiver's word of call `k + 1`, which that sent after it had read those of call `k`.

use super::Channel;
use super::steps::VALUE_CALLS;
use crate::shmem::{from_bits, to_bits};
use crate::{Nic, Result, Sym, arch};
use bytemuck::Pod;

impl<N: Nic> Channel<'_, N> {
    /// Reduces every member's `value`, of at most 8 bytes, and returns the result to all threads, which
    /// all pass the same value. It takes fewer requests and registers than
    /// [`all_reduce`](Self::all_reduce), and in any team reduces within each host first.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn all_reduce_value<T: Pod>(&self, value: T, operation: impl Fn(T, T) -> T) -> Result<T> {
        const { assert!(matches!(size_of::<T>(), 1..=8), "a value has 1 to 8 bytes") };
        let (net, scope, team) = (&self.net.here(), self.scope, self.team);
        // Values of one word and of two have their own sets, so that every call renews a whole set.
        let words = size_of::<T>().div_ceil(4) as u32;
        let calls = self.notes().clip(VALUE_CALLS + u64::from(words - 1), 1);
        // The caller's stores, and the last call's loads and its count, come before all of this call.
        scope.sync(net);
        let call = scope.uniform((calls.get(0) as u32).wrapping_add(1));
        let set = 2 * (words - 1) + call % 2 * words;
        let (mut value, mut place) = (value, 0);
        for round in 0..2 {
            let group = team.group(round == 0);
            let word = |position: u32, half: u32| self.value_word(place + position, set + half);
            if group.count > 1 {
                let (bits, mut result) = (to_bits(value) as u64, Ok(()));
                // Those accesses also come before this member's words, for mapped peers.
                arch::release_to_nic();
                for number in scope.across_waves(net, (group.count - 1) * words) {
                    let (position, half) = (group.other(number / words), number % words);
                    let bits = bits >> (32 * half) << 32 | u64::from(call);
                    let peer = self.peer(group.member(position));
                    result = result.and(peer.put_value(word(group.own, half).cast(), bits));
                }
                scope.agree(net, result)?;
                for number in scope.across_lanes(net, (group.count - 1) * words) {
                    let (position, half) = (group.other(number / words), number % words);
                    let (qp, word) = (self.peer(group.member(position)).qp(), word(position, half));
                    let waited = qp.wait_at(self.own(word).recast(), |bits| bits as u32 == call);
                    result = result.and(waited.map(drop));
                }
                // What each thread has acquired comes before all threads' loads.
                scope.agree(net, result)?;
                if scope.index(net) == 0 {
                    calls.set(0, call.into());
                }
                let own = value;
                for position in 0..group.count {
                    let half = |half| self.own(word(position, half)).recast::<u64>().get(0) >> 32;
                    let bits = half(0) | if words > 1 { half(1) << 32 } else { 0 };
                    let term = if position == group.own { own } else { from_bits(bits.into()) };
                    value = if position == 0 { term } else { operation(value, term) };
                }
            }
            place += group.count;
        }
        Ok(value)
    }

    /// Word number `index` of those that the member at `place` of the host and the rail sends.
    #[inline(always)]
    fn value_word(&self, place: u32, index: u32) -> Sym<u8> {
        self.memory().clip(self.team.value_offset(place) + 8 * u64::from(index), 8)
    }
}
