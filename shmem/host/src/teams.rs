//! Teams, by their numbers.

use crate::connection::Connection;
use crate::pe::{Pe, Publish};
use bytemuck::Zeroable;
use std::collections::BTreeMap;
use wavebell::job::Job;
use wavebell::{Rank, Reduce, Result, Team};
use wavebell_shmem_device::State;

/// The teams of all PEs, of those whose memory this one maps, and of its host come first.
const PREDEFINED: usize = 3;

/// The members of each team that this PE is in.
pub struct Members(BTreeMap<usize, Vec<Rank>>);

impl Members {
    pub fn predefined(job: &Job, has_peer_memory: bool) -> Self {
        let node = job.placement().ranks_of(job.host()).to_vec();
        let shared = if has_peer_memory { node.clone() } else { vec![job.rank()] };
        let all: [_; PREDEFINED] = [(0..job.size()).map(Rank).collect(), shared, node];
        Self(all.into_iter().enumerate().collect())
    }

    pub fn all(&self) -> impl Iterator<Item = (usize, &[Rank])> {
        self.0.iter().map(|(&number, members)| (number, &members[..]))
    }

    /// A team that does not exist has none.
    pub fn of(&self, team: i32) -> &[Rank] {
        self.0.get(&(team as usize)).map_or(&[], |members| members)
    }

    /// The number of `rank` in `team`, or -1.
    pub fn number_of(&self, rank: Option<&Rank>, team: i32) -> i32 {
        self.of(team).iter().position(|member| Some(member) == rank).map_or(-1, |at| at as i32)
    }
}

impl Connection {
    /// All PEs call this together, also those that get no team.
    pub fn make_team(&mut self, number: usize, members: Option<&[Rank]>) -> Result<()> {
        if let Some(earlier) = self.team_memory.remove(&number) {
            self.release(earlier)?;
        }
        let (context, alone) = (self.context(), [self.context().rank()]);
        let team = context.heap().split(members.unwrap_or(&alone), 1, Reduce::Early)?;
        self.teams.write(number as u64, &[members.map_or(Team::zeroed(), |_| team.handle())])?;
        self.team_memory.insert(number, team.into_memory());
        Ok(())
    }
}

/// Which members of a team make a new one.
#[derive(Clone, Copy)]
pub struct Strided {
    pub start: i32,
    pub stride: i32,
    pub size: i32,
}

impl Strided {
    fn members(self, parent: &[Rank]) -> Option<Vec<Rank>> {
        let at = |index: i32| i64::from(self.start) + i64::from(index) * i64::from(self.stride);
        let member = |index| parent.get(usize::try_from(at(index)).ok()?).copied();
        let is_valid = self.size == 1 || self.size > 1 && self.stride != 0;
        is_valid.then(|| (0..self.size).map(member).collect()).flatten()
    }
}

impl Pe {
    /// Returns `None` if the arguments name no team or there are `most` new teams already. Otherwise it is
    /// the new team's number, or -1 on a PE that is no member. All PEs call it together.
    pub fn split(
        &mut self,
        modules: &[Publish],
        (parent, which): (i32, Strided),
        most: usize,
    ) -> Result<Option<i32>> {
        let in_use: Vec<u8> =
            (0..State::TEAMS as usize).map(|it| self.members.0.contains_key(&it).into()).collect();
        let in_use = self.job.all_gather(&in_use)?;
        let is_free =
            |&number: &usize| in_use.chunks(State::TEAMS as usize).all(|pe| pe[number] == 0);
        let Some(number) = (PREDEFINED..State::TEAMS as usize).take(most).find(is_free) else {
            return Ok(None);
        };
        let members = which.members(self.members.of(parent));
        let own = members.clone().filter(|members| members.contains(&self.job.rank()));
        self.connect(modules)?.make_team(number, own.as_deref())?;
        let team = if own.is_some() { number as i32 } else { -1 };
        self.members.0.extend(own.map(|members| (number, members)));
        Ok(members.map(|_| team))
    }

    /// Its memory is freed when its number is next used, since only its members make this call.
    pub fn destroy(&mut self, team: i32) {
        if team >= PREDEFINED as i32 {
            self.members.0.remove(&(team as usize));
        }
    }
}
