//! The all-to-all with a count for each member. A first round gives every member all counts, and a
//! second writes the data straight into place.

use super::Channel;
use super::fold::Typed;
use super::schedule::Schedule;
use super::steps::TICKETS;
use crate::sym::size;
use crate::{MAX_MESSAGE, Nic, Refusal, Result, Sym, View};
use bytemuck::Pod;

impl<'k, N: Nic> Channel<'k, N> {
    /// Sends each member its own number of items. `from` has `sent[m]` for member `m`, one after
    /// the other, and `to`, which must not overlap it, gets `received[m]` from member `m` likewise.
    ///
    /// If any member's counts exceed `from` or `to`, every member is refused with
    /// [`Refusal::OverCapacity`], nothing is moved, and the team goes on.
    #[doc(alias = "alltoallv")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn all_to_all<T: Pod>(
        &self,
        to: Sym<T>,
        received: Sym<u64>,
        from: Sym<T>,
        sent: Sym<u64>,
    ) -> Result<()> {
        let members = u64::from(self.team.size);
        let (sent, received) = (sent.part(0, members)?, received.part(0, members)?);
        let (counts, received) = (self.net.view(sent)?, self.net.view(received)?);
        self.net.view(to).and(self.net.view(from))?;
        for round in 0..2 {
            let (schedule, last) = self.take_steps(
                Schedule::all_pairs(self.team, self.boxes()),
                &Typed::BYTES,
                #[inline(always)]
                |schedule, step, position, _| {
                    let member = u64::from(schedule.receivers(step).member(position));
                    let (to, from) = if round == 0 {
                        let row = u64::from(self.team.index) * 8 * members;
                        (schedule.first_inbox(step).clip(row, 8 * members), sent.cast())
                    } else {
                        let part = |array: Sym<T>, note| {
                            let first = self.places().get(2 * member + note) * size::<T>();
                            array.cast::<u8>().clip(first, counts.get(member) * size::<T>())
                        };
                        (part(to, 0), part(from, 1))
                    };
                    (to, if schedule.senders(step).count == 0 { from } else { from.none() })
                },
            )?;
            if round == 0 {
                let all = self.own(schedule.first_inbox(last)).recast();
                self.scope.agree(&self.net, self.place(all, to, received, from))?;
            }
        }
        Ok(())
    }

    /// For each member, where this one's items go in its `to`, and where they start in `from`.
    #[inline(always)]
    fn places(&self) -> View<'k, u64> {
        self.notes().clip(TICKETS + u64::from(self.team.size), u64::MAX)
    }

    /// Checks `all` members' counts, and fills in [`Self::places`] and `received`.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn place<T: Pod>(
        &self,
        all: View<'k, u64>,
        to: Sym<T>,
        received: View<'k, u64>,
        from: Sym<T>,
    ) -> Result<()> {
        let (me, members) = (u64::from(self.team.index), u64::from(self.team.size));
        let count = |sender: u64, receiver| all.get(sender * members + receiver);
        for member in self.scope.items(&self.net, members) {
            let (mut gets, mut gives, mut start) = (0u64, 0u64, 0u64);
            for other in 0..members {
                if other == me {
                    self.places().set(2 * member, gets);
                }
                if other < member {
                    start = start.saturating_add(count(me, other));
                }
                if count(other, member) > MAX_MESSAGE / size::<T>() {
                    return Err(Refusal::OverCapacity.into());
                }
                gets += count(other, member);
                gives = gives.saturating_add(count(member, other));
            }
            if gets > to.len() || gives > from.len() {
                return Err(Refusal::OverCapacity.into());
            }
            self.places().set(2 * member + 1, start);
            received.set(member, count(member, me));
        }
        Ok(())
    }
}
