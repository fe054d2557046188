//! Teams, for collectives inside a kernel.

use super::{Heap, Held};
use crate::{Error, Rank, Reduce, Result};
use wavebell_core::{Sym, Team};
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
        self.context.job.agree(&[("members", xxh3_64(bytemuck::cast_slice(members)))])?;
        self.split(members, channels, reduce)
    }

    /// Makes several teams at once, such as one for each host. All ranks call it, and each gives the
    /// `members` of the team that it gets. Those of one team give the same list.
    #[doc(alias = "shmem_team_split_strided", alias = "MPI_Comm_split")]
    pub fn split(&mut self, members: &[Rank], channels: u32, reduce: Reduce) -> Result<Held<Team>> {
        let (job, list) = (&self.context.job, bytemuck::cast_slice(members));
        job.agree(&[("channels", channels.into()), ("reduce", reduce as u64)])?;
        if !(1..=MAX_CHANNELS).contains(&channels) {
            let problem = format!("must be from 1 to {MAX_CHANNELS}, not {channels}");
            return Err(Error::setting("channels", problem));
        }
        let lists = job.all_gather(&xxh3_64(list).to_le_bytes())?;
        let list_of = |rank: Rank| lists.chunks(8).nth(rank.index());
        let mut sorted = members.to_vec();
        sorted.sort_unstable();
        let twice = sorted.windows(2).find(|pair| pair[0] == pair[1]);
        let stranger = members.iter().find(|&&member| list_of(member) != list_of(job.rank()));
        let problem = match (sorted.last(), twice, stranger) {
            (None, ..) => Some("a team has at least one".into()),
            (Some(last), ..) if last.0 >= job.size() => {
                Some(format!("a job of {} ranks has no rank {last}", job.size()))
            }
            (_, Some(pair), _) => Some(format!("rank {} is named twice", pair[0])),
            (.., stranger) => stranger.map(|rank| format!("rank {rank} has named other members")),
        };
        job.together(problem.map_or(Ok(()), |problem| Err(Error::setting("members", problem))))?;

        let team = Team::new(members, job.rank(), self.host_size(members)?, reduce);
        let sizes = job.all_gather(&team.bytes(channels).to_le_bytes())?;
        let most = sizes.chunks(8).map(bytemuck::pod_read_unaligned::<u64>).max();
        let memory = self.alloc(most.unwrap_or_default())?;
        memory.write(0, list)?;
        let own =
            Sym::new(memory.sym.region(), memory.sym.byte_range().start, team.bytes(channels));
        Ok(Held { handle: team.in_memory(own), memory })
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
