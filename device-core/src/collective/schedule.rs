//! What each member sends in each step of a collective. This file only computes, so the time model
//! runs it on the host too.
//!
//! Member `host * host_size + local` has two groups of peers: its host, and its *rail*, which is the
//! member with the same local number on each host. An algorithm is a list of stages. In each stage
//! a member waits for the group of the stage before, may reduce what has arrived, and sends data
//! and a signal to every member of one group.
//!
//! Data goes in chunks, and at tick `t` stage `s` works on chunk `t - s`. So a member sends chunk
//! `k` only after it has had the receiver's chunk `k - 2` of the same stage, and the receiver sent
//! that after it had used chunk `k - 4`. That is why four slots need no acknowledgement. Slots count
//! on from call to call, and no member ends a call before all have begun it.

use super::stage::{Stage, Step};
use super::team::{Group, SLOTS, Team};
use crate::layout::{Element, Op};
use crate::{MAX_MESSAGE, Refusal, Result, Sym};

/// The bytes that a member passes on at a time in an all-gather across hosts.
const GATHER_CHUNK: u64 = 256 << 10;

/// A collective whose kind and types are chosen at run time, for [`Channel::call`](crate::Channel::call).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Collective {
    /// Waits for all members, and uses neither array.
    Barrier,
    /// Copies `from` of the member with this index to `to` on every member.
    Broadcast(u32),
    /// [`Self::Broadcast`], which leaves the root's own `to` as it is.
    BroadcastToOthers(u32),
    /// Gathers every member's `from` into `to`.
    AllGather,
    /// `from` has an equal part for each member, and `to` gets one from each.
    AllToAll,
    /// `from` has a part as long as `to` for each member, and `to` gets the reduction of its parts.
    ReduceScatter(Op, Element),
    /// `to` gets the reduction of every member's `from`.
    AllReduce(Op, Element),
}

/// A [`Collective`] without its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Barrier,
    Broadcast,
    AllGather,
    AllToAll,
    ReduceScatter,
    AllReduce,
}

/// Where to, and what.
pub type Transfer = (Sym<u8>, Sym<u8>);

/// The terms of one run of a reduction: `groups` groups of `terms` each, in the order of summation.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub to: Sym<u8>,
    /// The term with this number is `own`, and not in the inbox.
    pub own_term: u32,
    pub own: Sym<u8>,
    /// The inbox, from the first term on.
    pub inbox: Sym<u8>,
    pub groups: u32,
    pub group_stride: u64,
    pub terms: u32,
    pub term_stride: u64,
    /// Whether each group is reduced by itself first.
    pub by_group: bool,
}

/// One member's part in one call.
#[derive(Clone, Copy)]
// As in a `Channel`, an error must take the place of one whole word.
#[repr(C)]
pub struct Schedule {
    pub(super) team: Team,
    kind: Kind,
    stages: u32,
    /// The chunks of earlier calls.
    earlier_chunks: u32,
    hosts: u32,
    /// This member's host and its local number there.
    place: (u32, u32),
    /// The member that a broadcast comes from, and its place.
    root: u32,
    root_place: (u32, u32),
    to: Sym<u8>,
    from: Sym<u8>,
    /// The channel's inboxes and outbox.
    boxes: Sym<u8>,
    /// The bytes from one member's part to the next, and those of each part that this call moves.
    stride: u64,
    len: u64,
    /// The bytes of a part in a chunk, and what they take in a box.
    each: u64,
}

/// The arrays of a call, and the share of them that one channel moves.
#[derive(Clone, Copy)]
pub(super) struct Arrays {
    pub to: Sym<u8>,
    pub from: Sym<u8>,
    /// The bytes of an item.
    pub item: u64,
    /// This channel's number among those that share the call, and how many those are.
    pub share: (u32, u32),
}

impl Schedule {
    /// The schedule of a call that one channel makes, with arrays of these many bytes.
    pub fn of(team: Team, collective: Collective, to: u64, from: u64) -> Result<Self> {
        let array = |region, len| Sym::new(crate::Region(region), 0, len);
        let arrays = Arrays { to: array(1, to), from: array(2, from), item: 4, share: (0, 1) };
        Self::new(team, array(3, team.bytes(1)), collective.kind(), collective.root(), arrays)
    }

    /// A schedule in which all members send to each other once, and the caller says what.
    #[inline(always)]
    pub(super) fn all_pairs(team: Team, boxes: Sym<u8>) -> Self {
        let (size, none) = (u32::from(team.host_size).max(1), boxes.none());
        Self {
            team,
            kind: Kind::AllToAll,
            stages: Stage::MEET_ALL.then(Stage::END.0),
            earlier_chunks: 0,
            hosts: team.size / size,
            place: (team.index / size, team.index % size),
            root: 0,
            root_place: (0, 0),
            to: none,
            from: none,
            boxes,
            stride: 0,
            len: 0,
            each: 1,
        }
    }

    #[inline(always)]
    pub(super) fn new(
        team: Team,
        boxes: Sym<u8>,
        kind: Kind,
        root: u32,
        Arrays { to, from, item, share }: Arrays,
    ) -> Result<Self> {
        let size = u64::from(team.size.max(1));
        let is_whole = matches!(kind, Kind::Broadcast | Kind::AllReduce);
        let part = match kind {
            Kind::Barrier => 0,
            Kind::AllToAll => from.len() / size,
            Kind::ReduceScatter => to.len(),
            _ => from.len(),
        };
        let all = part.saturating_mul(size);
        let to =
            to.part(0, if matches!(kind, Kind::AllGather | Kind::AllToAll) { all } else { part })?;
        let takes_all = matches!(kind, Kind::ReduceScatter | Kind::AllToAll);
        let from = from.part(0, if takes_all { all } else { part })?;
        if root >= team.size {
            return Err(Refusal::NotAMember.into());
        }

        // Parts are cut at whole items and at multiples of 16 bytes.
        let grain = item << (4 - item.trailing_zeros().min(4));
        let round_up = |bytes: u64, grain: u64| match grain.is_power_of_two() {
            true => (bytes + grain - 1) & !(grain - 1),
            false => bytes.div_ceil(grain.max(1)) * grain,
        };
        let window = round_up(part.div_ceil(share.1.max(1).into()), 16 * grain);
        let start = part.min(u64::from(share.0) * window);
        let len = window.min(part - start);
        let limit = if is_whole { len } else { u64::MAX };
        let (to, from) = (to.clip(start, limit), from.clip(start, limit));

        let padded = round_up(len, grain).max(grain);
        // A small all-gather saves a round trip, and for that copies its whole result twice.
        let most = team.small_limit() / if kind == Kind::AllGather { 4 } else { 1 };
        let is_small = (padded <= most) & (padded * size <= most);
        let stages = Self::stages(team, kind, is_small);
        let mut this = Self {
            kind,
            stages,
            root,
            to,
            from,
            stride: part,
            len,
            each: padded,
            ..Self::all_pairs(team, boxes)
        };
        this.root_place = this.place_of(root);
        if is_small {
            this.stride = if is_whole { 0 } else { part };
        } else if matches!(kind, Kind::AllGather | Kind::AllToAll) {
            let passes_on = (kind == Kind::AllGather) & (team.host_size > 1);
            this.each = if passes_on { GATHER_CHUNK } else { MAX_MESSAGE };
        } else {
            if is_whole {
                this.len = round_up(len.div_ceil(size), grain);
                this.stride = this.len;
            }
            let room = team.slot().wrapping_shr(size.next_power_of_two().trailing_zeros());
            if room < grain {
                return Err(Refusal::TooLong.into());
            }
            this.each = round_up(room + 1 - grain, grain);
        }
        Ok(this)
    }

    /// The same, on a channel that has had this many chunks.
    #[inline(always)]
    pub(super) fn after_chunks(self, earlier_chunks: u32) -> Self {
        Self { earlier_chunks, ..self }
    }

    /// The channel's chunks up to that of `step`.
    #[inline(always)]
    pub(super) fn chunks_after(&self, step: Step) -> u32 {
        self.earlier_chunks.wrapping_add(step.chunk).wrapping_add(1)
    }

    /// Chooses the algorithm.
    #[inline(always)]
    fn stages(team: Team, kind: Kind, is_small: bool) -> u32 {
        let on_host = |stage: Stage, rest| if team.host_size > 1 { stage.then(rest) } else { rest };
        let meet = |rest| on_host(Stage::MEET_HOST, Stage::MEET_RAIL.then(rest));
        let gather = Stage::GATHER_RAIL.then(on_host(Stage::GATHER_HOST, Stage::END.0));
        let share = |last: Stage| Stage::SHARE_RAIL.then(on_host(Stage::SHARE_HOST, last.0));
        // A broadcast is an all-reduce in which only the root has a term.
        let any_order = (team.reduces_early != 0) | (kind == Kind::Broadcast);
        let scatter = |rest| match any_order & (team.host_size > 1) {
            true => Stage::SCATTER_HOST.then(Stage::SCATTER_RAIL.then(rest)),
            false => Stage::SCATTER_ALL.then(rest),
        };
        match kind {
            Kind::Barrier => meet(Stage::END.0),
            Kind::ReduceScatter => scatter(Stage::REDUCE.0),
            Kind::AllToAll if is_small => Stage::SCATTER_ALL.then(Stage::UNPACK.0),
            Kind::AllToAll => Stage::MEET_ALL.then(Stage::EXCHANGE_ALL.then(Stage::END.0)),
            Kind::AllReduce if is_small => share(Stage::REDUCE),
            _ if is_small => share(Stage::UNPACK),
            Kind::AllGather => meet(gather),
            _ => scatter(gather),
        }
    }

    #[inline(always)]
    fn stage(&self, index: u32) -> Stage {
        Stage(self.stages.wrapping_shr(4 * index) & 15)
    }

    #[inline(always)]
    fn stage_before(&self, step: Step) -> Stage {
        Stage((self.stages << 4).wrapping_shr(4 * step.stage) & 15)
    }

    /// The step that follows `step`. The first is [`Step::default`].
    #[inline(always)]
    pub fn after(&self, step: Step) -> Option<Step> {
        if (step.chunk > 0) & (self.stage(step.stage + 1) != Stage::NONE) {
            return Some(Step { stage: step.stage + 1, chunk: step.chunk - 1, ..step });
        }
        let chunk = step.chunk + step.stage + 1 - step.first_stage;
        if u64::from(chunk) * self.each < self.len {
            return Some(Step { stage: step.first_stage, chunk, ..step });
        }
        let stage = step.first_stage + 1;
        let next = Step { stage, chunk: chunk - 1, first_stage: stage };
        (self.stage(stage) != Stage::NONE).then_some(next)
    }

    #[inline(always)]
    fn host_size(&self) -> u32 {
        u32::from(self.team.host_size).max(1)
    }

    /// The host and the local number of `member`.
    #[inline(always)]
    fn place_of(&self, member: u32) -> (u32, u32) {
        (member / self.host_size(), member % self.host_size())
    }

    #[inline(always)]
    fn group(&self, stage: Stage, step: Step) -> Group {
        let (me, (host, local)) = (self.team.index, self.place);
        let group = match stage.0 >> 2 {
            0 => Group { first: me, stride: 1, count: 1, own: 0 },
            1 => Group::host(me, local, self.host_size()),
            2 => Group::rail((host, local), self.host_size(), self.hosts),
            _ => Group { first: 0, stride: 1, count: self.team.size, own: me },
        };
        let is_idle = (stage == Stage::NONE) | stage.only_meets() & (step.chunk > 0);
        Group { count: if is_idle { 0 } else { group.count }, ..group }
    }

    /// The members whose signals `step` waits for.
    #[inline(always)]
    pub fn senders(&self, step: Step) -> Group {
        self.group(self.stage_before(step), step)
    }

    /// The members to which `step` sends.
    #[inline(always)]
    pub fn receivers(&self, step: Step) -> Group {
        self.group(self.stage(step.stage), step)
    }

    /// How many transfers `step` has for each receiver.
    #[inline(always)]
    pub fn runs(&self, step: Step) -> u32 {
        let stage = self.stage(step.stage);
        if (stage == Stage::SCATTER_HOST) | (stage == Stage::GATHER_HOST) {
            self.hosts
        } else if (stage == Stage::UNPACK) & (self.kind != Kind::Broadcast) {
            self.team.size
        } else {
            1
        }
    }

    /// This channel's share of `to` and of `from`, in a broadcast or an all-reduce.
    #[inline(always)]
    pub(super) fn arrays(&self) -> Transfer {
        (self.to, self.from)
    }

    /// Whether the NIC may read the caller's arrays, so that the call has to wait for completions.
    #[inline(always)]
    pub fn sends_from_arrays(&self) -> bool {
        (self.kind != Kind::Barrier) & (self.stage(0) != Stage::SHARE_RAIL)
    }

    /// The bytes of `member`'s part of `array` in this step's chunk.
    #[inline(always)]
    fn part(&self, array: Sym<u8>, member: u32, step: Step) -> Sym<u8> {
        let done = u64::from(step.chunk) * self.each;
        array.clip(u64::from(member) * self.stride + done, self.each.min(self.len - done))
    }

    /// This step's slot of the first inbox.
    #[inline(always)]
    pub(super) fn first_inbox(&self, step: Step) -> Sym<u8> {
        let slot = u64::from(self.chunks_after(step)) % SLOTS;
        self.boxes.clip(slot * self.team.slot(), self.team.slot())
    }

    /// This step's slot of the second inbox, or else of the outbox.
    #[inline(always)]
    fn small_box(&self, step: Step, is_outbox: bool) -> Sym<u8> {
        let slot = u64::from(self.chunks_after(step)) % SLOTS + if is_outbox { SLOTS } else { 0 };
        let len = self.team.small_slot();
        self.boxes.clip(SLOTS * self.team.slot() + slot * len, len)
    }

    /// The inbox that the stage before `step` has filled.
    #[inline(always)]
    fn filled_inbox(&self, step: Step) -> Sym<u8> {
        let before = self.stage_before(step);
        let is_second = (before == Stage::SHARE_HOST) | (before == Stage::SCATTER_RAIL);
        if is_second { self.small_box(step, false) } else { self.first_inbox(step) }
    }

    /// `len` bytes at place number `place` of a slot.
    #[inline(always)]
    fn at(&self, slot: Sym<u8>, place: u32, len: u64) -> Sym<u8> {
        slot.clip(u64::from(place) * self.each, len)
    }

    /// Transfer number `run` to the receiver at `position`. Its source may be empty.
    #[inline(always)]
    pub fn transfer(&self, step: Step, position: u32, run: u32) -> Transfer {
        let (stage, me, hosts) = (self.stage(step.stage), self.team.index, self.hosts);
        let ((host, local), (root_host, root_local)) = (self.place, self.root_place);
        let receiver = self.receivers(step).member(position);
        let (is_broadcast, first_inbox) = (self.kind == Kind::Broadcast, self.first_inbox(step));
        let (has_terms, is_root) =
            (!is_broadcast | (me == self.root), is_broadcast & (me == self.root));
        let needs_result = !is_broadcast | (receiver != self.root);
        let boxed =
            |slot, place, from: Sym<u8>, wanted| (self.at(slot, place, from.len()), from, wanted);
        let (to, from, wanted) = match stage {
            Stage::SHARE_RAIL => boxed(
                first_inbox,
                host,
                self.at(self.small_box(step, true), 0, self.len),
                has_terms,
            ),
            Stage::SHARE_HOST => {
                let from = self.at(first_inbox, 0, u64::from(hosts) * self.each);
                let wanted = !is_broadcast | (local == root_local);
                boxed(self.small_box(step, false), local * hosts, from, wanted)
            }
            Stage::SCATTER_HOST => {
                let from = self.part(self.from, run * self.host_size() + position, step);
                boxed(first_inbox, local * hosts + run, from, has_terms & (receiver != me))
            }
            Stage::SCATTER_RAIL => {
                let len = self.part(self.from, receiver, step).len();
                let wanted = (!is_broadcast | (host == root_host)) & (receiver != me);
                let from = self.at(self.small_box(step, true), position, len);
                boxed(self.small_box(step, false), host, from, wanted)
            }
            Stage::SCATTER_ALL => {
                let wanted = has_terms & ((receiver != me) | (self.kind == Kind::AllToAll));
                boxed(first_inbox, me, self.part(self.from, receiver, step), wanted)
            }
            Stage::GATHER_RAIL | Stage::GATHER_HOST => {
                let is_first = stage == Stage::GATHER_RAIL;
                let owner = if is_first { me } else { run * self.host_size() + local };
                let is_input = is_first & (self.kind == Kind::AllGather);
                let source = if is_input | is_root { self.from } else { self.to };
                let from = self.part(source, if is_input { 0 } else { owner }, step);
                (self.part(self.to, owner, step), from, needs_result)
            }
            Stage::EXCHANGE_ALL => {
                (self.part(self.to, me, step), self.part(self.from, receiver, step), true)
            }
            _ => {
                let sender = if is_broadcast { self.root } else { run };
                let (its_host, its_local) = self.place_of(sender);
                let is_by_rail = self.stage_before(step) == Stage::SHARE_HOST;
                let place = if is_by_rail { its_local * hosts + its_host } else { sender };
                let from = self.at(self.filled_inbox(step), place, self.len);
                (self.part(self.to, run, step), from, (stage == Stage::UNPACK) & needs_result)
            }
        };
        (to, if wanted { from } else { from.none() })
    }

    /// How many runs `step` reduces before it sends.
    #[inline(always)]
    pub(super) fn reductions(&self, step: Step) -> u32 {
        let (stage, me) = (self.stage(step.stage), self.team.index);
        let is_broadcast = self.kind == Kind::Broadcast;
        if stage == Stage::SCATTER_RAIL {
            let has_terms = !is_broadcast | (self.place.0 == self.root_place.0);
            return if has_terms { self.hosts } else { 0 };
        }
        let is_root = is_broadcast & (me == self.root);
        let stages_input = (stage == Stage::SHARE_RAIL) & (is_root | !is_broadcast);
        let finishes_part =
            (stage == Stage::GATHER_RAIL) & (self.kind != Kind::AllGather) & !is_root;
        u32::from(stages_input | finishes_part | (stage == Stage::REDUCE))
    }

    /// The terms of run number `run` of those.
    #[inline(always)]
    pub(super) fn terms(&self, step: Step, run: u32) -> Terms {
        let (stage, before) = (self.stage(step.stage), self.stage_before(step));
        let (me, hosts, senders) = (self.team.index, self.hosts, self.senders(step));
        let ((host, local), (root_host, root_local)) = (self.place, self.root_place);
        let outbox = self.small_box(step, true);
        let mut terms = Terms {
            to: self.part(self.to, if self.kind == Kind::ReduceScatter { 0 } else { me }, step),
            own_term: senders.own,
            own: self.part(self.from, me, step),
            inbox: self.filled_inbox(step),
            groups: 1,
            group_stride: self.each,
            terms: senders.count,
            term_stride: self.each,
            by_group: self.team.reduces_early != 0,
        };
        let mut root_term = self.root;
        if stage == Stage::SHARE_RAIL {
            (terms.to, terms.own) = (self.at(outbox, 0, self.len), self.part(self.from, 0, step));
            (terms.terms, terms.own_term, root_term) = (1, 0, 0);
        } else if before == Stage::SCATTER_HOST {
            terms.own = self.part(self.from, run * self.host_size() + local, step);
            terms.to = self.at(outbox, run, terms.own.len());
            terms.inbox = self.at(terms.inbox, run, u64::MAX);
            (terms.term_stride, root_term) = (u64::from(hosts) * self.each, root_local);
        } else if before == Stage::SCATTER_RAIL {
            (terms.own, root_term) = (self.at(outbox, host, terms.to.len()), root_host);
        } else if before == Stage::SHARE_HOST {
            (terms.groups, terms.term_stride) = (hosts, u64::from(hosts) * self.each);
            terms.own_term = u32::MAX;
        } else if before == Stage::SHARE_RAIL {
            terms.own_term = u32::MAX;
        }
        if self.kind == Kind::Broadcast {
            terms.inbox = terms.inbox.clip(u64::from(root_term) * terms.term_stride, u64::MAX);
            (terms.terms, terms.own_term) = (1, terms.own_term.wrapping_sub(root_term));
        }
        terms
    }
}

impl Collective {
    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Barrier => Kind::Barrier,
            Self::Broadcast(_) | Self::BroadcastToOthers(_) => Kind::Broadcast,
            Self::AllGather => Kind::AllGather,
            Self::AllToAll => Kind::AllToAll,
            Self::ReduceScatter(..) => Kind::ReduceScatter,
            Self::AllReduce(..) => Kind::AllReduce,
        }
    }

    /// The root of a broadcast, and otherwise 0.
    #[inline(always)]
    pub(super) fn root(self) -> u32 {
        if let Self::Broadcast(root) | Self::BroadcastToOthers(root) = self { root } else { 0 }
    }
}
