//! Teams, for collectives inside a kernel.

use super::{Heap, Held};
use crate::{Error, Rank, Reduce, Result};
use wavebell_core::Team;
use xxhash_rust::xxh3::xxh3_64;

/// The most channels of a team.
const MAX_CHANNELS: u32 = 1024;

impl Heap<'_> {
    /// Makes a team of `members`, in that order, with `channels` channels: one for each block, wave or
    /// thread that makes calls at the same time. Ranks that are no members make this call too.
    pub fn team(&mut self, members: &[Rank], channels: u32) -> Result<Held<Team>> {
        self.team_with(members, channels, Reduce::Ordered)
    }

    /// [`Self::team`] with a choice of the order of its reductions. With [`Reduce::Early`] and peer memory,
    /// each host's members reduce among themselves first, so far fewer bytes go through the NICs.
    pub fn team_with(
        &mut self,
        members: &[Rank],
        channels: u32,
        reduce: Reduce,
    ) -> Result<Held<Team>> {
        let (me, ranks) = (self.context.rank(), self.context.ranks());
        let list = bytemuck::cast_slice(members);
        self.context.job.agree(&[
            ("members", xxh3_64(list)),
            ("channels", channels.into()),
            ("reduce", reduce as u64),
        ])?;
        let mut sorted = members.to_vec();
        sorted.sort_unstable();
        let problem = match (sorted.last(), sorted.windows(2).find(|pair| pair[0] == pair[1])) {
            (None, _) => Some("a team has at least one".into()),
            (Some(last), _) if last.0 >= ranks => {
                Some(format!("a job of {ranks} ranks has no rank {last}"))
            }
            (_, twice) => twice.map(|pair| format!("rank {} is named twice", pair[0])),
        };
        problem.map_or(Ok(()), |problem| Err(Error::setting("members", problem)))?;
        if !(1..=MAX_CHANNELS).contains(&channels) {
            let problem = format!("must be from 1 to {MAX_CHANNELS}, not {channels}");
            return Err(Error::setting("channels", problem));
        }

        let team = Team::new(members, me, self.host_size(members)?, reduce);
        let memory = self.alloc(team.bytes(channels))?;
        memory.write(0, list)?;
        Ok(Held { handle: team.in_memory(memory.sym()), memory })
    }

    /// The greatest number such that each run of so many members maps each other's memory.
    fn host_size(&self, members: &[Rank]) -> Result<u16> {
        let (job, me) = (&self.context.job, self.context.rank());
        let hosts = || members.chunk_by(|a, b| job.host_of(*a) == job.host_of(*b));
        let divides = |size: &usize| hosts().all(|host| host.len().is_multiple_of(*size));
        let size = (1..=members.len().min(u16::MAX.into())).rfind(divides).unwrap_or(1);
        let mut mine = members.chunks(size).filter(|run| run.contains(&me)).flatten();
        let near = self.context.allocator().state.peers.near().to_vec();
        let is_mapped =
            job.holds_everywhere(mine.all(|rank| *rank == me || near.contains(rank)))?;
        Ok(if is_mapped { size as u16 } else { 1 })
    }
}
