//! Calls that blocks of two waves make together. Each thread stores and checks the other wave's items.

use crate::{DATA, WIDE, content, require, scenario};
use wavebell_core::moe::{Grouped, Tokens};
use wavebell_core::{Error, Net, Nic, Rank, Result, Scope, Sym};

/// `count` arrays as one, from number `first` on. They come after the threads' own words.
#[inline(always)]
fn arrays(first: u64, count: u64) -> Sym<u64> {
    Sym::new(DATA, (16 << 10) + 8 * WIDE * first, count * WIDE)
}

#[inline(always)]
fn array(index: u64) -> Sym<u64> {
    arrays(index, 1)
}

/// The item of the thread at the same place in the other wave.
#[inline(always)]
fn opposite<N: Nic>(net: &Net<'_, N>) -> u64 {
    u64::from(net.thread()) ^ (WIDE / 2)
}

/// Holds one wave back, and in the next round the other.
#[inline(always)]
fn dawdle<N: Nic>(net: &Net<'_, N>, round: u64) {
    let start = net.clock();
    let is_late = (u64::from(net.thread()) / (WIDE / 2) + round).is_multiple_of(2);
    while is_late && net.clock() - start < 300 {}
}

scenario! {
    /// One thread's error or value becomes the block's.
    Agreement = agreement(net, args, round) for Mlx5 {
        let (peer, item) = (net.peer(net.rank())?.by(Scope::Block), opposite(&net));
        dawdle(&net, round + args.way);
        net.view(array(0))?.store(item, content(item, round))?;
        require(peer.get_value(array(0).at(round)?)? == content(round, round))?;
        for turn in 0..4 + (args.way >> 63) {
            let error = if turn == 2 { Ok(()) } else { Err(Error::custom(2 + turn as u8)) };
            let mine = if item == turn % 2 * (WIDE - 1) { error } else { Ok(()) };
            require(Scope::Block.agree(&net, mine) == error)?;
        }
    }
}

scenario! {
    /// Two ranks add their arrays.
    Reduction = reduction(net, args, round) for Mlx5 {
        // Long enough for both waves to have a part in each copy.
        let (from, to, item) = (arrays(0, 2), arrays(2, 2), opposite(&net));
        dawdle(&net, round);
        net.view(from)?.store(2 * item, content(item, round))?;
        net.channel(args.team)?.all_reduce(to, from, u64::wrapping_add)?;
        require(net.view(to)?.load(2 * item)? == 2 * content(item, round))?;
    }
}

scenario! {
    /// Two ranks store into each other's array, and only the all-reduce of a value says so.
    Tally = tally(net, args, round) for Mlx5 {
        let (other, item) = (net.peer(Rank(net.rank().0 ^ 1))?, opposite(&net));
        let (channel, inbox) = (net.channel(args.team)?, array(round % 2));
        dawdle(&net, round);
        other.view(inbox)?.unwrap_or_default().store(item, content(item, round))?;
        require(channel.all_reduce_value(net.rank().0 + 1, u32::wrapping_add)? == 3)?;
        require(net.view(inbox)?.load(item)? == content(item, round))?;
    }
}

scenario! {
    /// A rank is its own neighbour.
    Neighbour = neighbour(net, args, round) for Bnxt {
        let (field, item) = (arrays(0, 4), opposite(&net));
        net.view(field)?.store(2 * item, content(item, round))?;
        net.sync_block();
        dawdle(&net, round);
        args.halo.send(&net, field, round)?;
        args.halo.receive(&net, field, round)?;
        require(net.view(field)?.load(2 * WIDE + 2 * item)? == content(item, round))?;
    }
}

scenario! {
    /// Several blocks dispatch all tokens to the one expert, which gets them in order.
    Experts = experts(net, args, round) for Mlx5 {
        if round == 0 {
            let tokens = |index| Tokens { values: array(index).cast(), scales: array(0).none().cast() };
            let (item, count) = (opposite(&net), 8);
            let grouped = Grouped { rows: tokens(1), counts: array(2).cast(), offsets: array(3).cast() };
            require(net.view(array(1))?.load(item)? == 0)?;
            if net.block() == 0 {
                net.view(array(0))?.store(item, content(item, 0))?;
            }
            // Every token chooses expert 0.
            args.exchange.dispatch_send(&net, tokens(0), array(4).cast().part(0, count)?)?;
            args.exchange.dispatch_receive(&net, grouped)?;
            require(item >= count || net.view(array(1))?.load(item)? == content(item, 0))?;
        }
    }
}
