//! The collectives, against the same done in one place.

use crate::setups::{Setup, in_every_setup};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use wavebell::{Error, Fabric, Rank, Reduce, Result};
use wavebell_core::{ErrorKind, Refusal, Team};
use wavebell_one_sided_kernel::collective::*;

in_every_setup!(
    each_collective_gives_what_one_process_would,
    all_reduce_repeats_in_place_without_the_host,
    values_are_reduced_within_each_host_and_then_over_the_hosts,
);

/// The array of a member's block.
fn data(member: u64, block: u64, len: u64) -> Vec<f32> {
    (0..len).map(|at| ((at * 7 + member * 131 + block * 17) % 1013) as f32 / 7.0).collect()
}

fn folded(size: u64, block: u64, len: u64) -> Vec<f32> {
    let both = |a: Vec<f32>, b: Vec<f32>| a.into_iter().zip(b).map(|(a, b)| blend(a, b)).collect();
    (0..size).map(|member| data(member, block, len)).reduce(both).unwrap()
}

/// What `sender` has for `receiver` in an all-to-all. Member 1 has nothing for anyone.
fn count(sender: u64, receiver: u64) -> u64 {
    if sender == 1 { 0 } else { (3 * sender + 5 * receiver + 1) % 7 }
}

fn bare(team: Team, op: u32) -> Args {
    Args { team, op, calls: 1, ..bytemuck::Zeroable::zeroed() }
}

fn team_of_all(fabric: &mut Fabric, channels: u32) -> Result<Team> {
    let all: Vec<Rank> = (0..fabric.ranks()).map(Rank).collect();
    Ok(fabric.heap().team(&all, channels)?.handle())
}

fn kind(launched: Result<()>) -> ErrorKind {
    match launched {
        Err(Error::Kernel(failure)) => failure.error().kind(),
        other => panic!("{other:?}"),
    }
}

fn check(setup: &Setup, fabric: &mut Fabric, team: Team, op: u32, len: u64) -> Result<()> {
    let (size, blocks) = (u64::from(team.size()), u64::from(setup.blocks));
    let (to_len, from_len) = match op {
        ALL_GATHER => (size * len, len),
        REDUCE_SCATTER => (len, size * len),
        _ => (len, len),
    };
    let mut heap = fabric.heap();
    let (to, from) = (heap.alloc(blocks * to_len)?, heap.alloc(blocks * from_len)?);
    let (received, sent) = (heap.alloc(blocks * size)?, heap.alloc(blocks * size)?);
    let Some(me) = team.index().map(u64::from) else { return Ok(()) };
    for block in 0..blocks {
        from.write(block * from_len, &data(me, block, from_len))?;
        sent.write(block * size, &(0..size).map(|other| count(me, other)).collect::<Vec<_>>())?;
    }
    let (root, calls) = (team.size() - 1, if len < 1000 { 3 } else { 1 });
    let args = Args {
        team,
        to: to.sym(),
        from: from.sym(),
        received: received.sym(),
        sent: sent.sym(),
        op,
        root,
        calls,
    };
    fabric.launch(Collective, setup.shape(), args)?;

    let expected = |block| match op {
        BROADCAST => data(root.into(), block, len),
        ALL_GATHER => (0..size).flat_map(|member| data(member, block, len)).collect(),
        REDUCE_SCATTER => {
            folded(size, block, from_len)[(me * len) as usize..][..len as usize].into()
        }
        ALL_REDUCE => folded(size, block, len),
        _ => {
            let part = |sender| {
                let before: u64 = (0..me).map(|receiver| count(sender, receiver)).sum();
                data(sender, block, len)
                    .into_iter()
                    .skip(before as usize)
                    .take(count(sender, me) as usize)
            };
            (0..size).flat_map(part).chain(std::iter::repeat(0.0)).take(len as usize).collect()
        }
    };
    let expected: Vec<f32> = (0..blocks).flat_map(expected).collect();
    assert!(to.to_vec()? == expected, "collective {op} of {len} items among {size}");
    if op == ALL_TO_ALL {
        let counts = (0..blocks * size).map(|sender| count(sender % size, me));
        assert!(received.to_vec()?.into_iter().eq(counts));
    }
    Ok(())
}

fn each_collective_gives_what_one_process_would(setup: &Setup) {
    setup.run(4, |fabric| {
        for members in [&[0, 1, 2, 3][..], &[3, 0, 1], &[2]] {
            let members: Vec<Rank> = members.iter().copied().map(Rank).collect();
            let team = fabric.heap().team(&members, setup.blocks)?.handle();
            for op in [BROADCAST, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE] {
                [0, 37].into_iter().try_for_each(|len| check(setup, fabric, team, op, len))?;
            }
            check(setup, fabric, team, ALL_TO_ALL, 30)?;
            check(setup, fabric, team, ALL_REDUCE, 4099)?;
        }
        Ok(())
    });
}

#[test]
fn reductions_longer_than_an_inbox_go_in_pieces() {
    for setup in crate::setups::on_cpu().iter().step_by(2) {
        setup.run(3, |fabric| {
            let team = team_of_all(fabric, setup.blocks)?;
            check(setup, fabric, team, ALL_REDUCE, 600_001)?;
            check(setup, fabric, team, REDUCE_SCATTER, 100_001)
        });
    }
}

/// Each call's input is the last one's result, so an early or a late write changes the end.
fn all_reduce_repeats_in_place_without_the_host(setup: &Setup) {
    let setup = &Setup { blocks: 1, ..setup.clone() };
    setup.run(3, |fabric| {
        let team = team_of_all(fabric, 1)?;
        for (len, calls) in [(5, 30), (4100, 4)] {
            let array = fabric.heap().alloc(len)?;
            array.write(0, &data(fabric.rank().0.into(), 0, len))?;
            let args = Args { to: array.sym(), from: array.sym(), calls, ..bare(team, ALL_REDUCE) };
            fabric.launch(Collective, setup.shape(), args)?;
            let rest = |first| (1..calls).fold(first, |x, _| blend(blend(x, x), x));
            assert!(array.to_vec()?.into_iter().eq(folded(3, 0, len).into_iter().map(rest)));
        }
        Ok(())
    });
}

fn by_host<T: Copy>(team: Team, term: impl Fn(u32) -> T, operation: fn(T, T) -> T) -> T {
    let terms: Vec<T> = (0..team.size()).map(term).collect();
    let of_host = |host: &[T]| host.iter().copied().reduce(operation);
    terms.chunks(team.host_size() as usize).filter_map(of_host).reduce(operation).unwrap()
}

/// A barrier between the launches shows that the channel's other calls are not disturbed.
fn values_are_reduced_within_each_host_and_then_over_the_hosts(setup: &Setup) {
    setup.run(6, |fabric| {
        let (team, threads) = (team_of_all(fabric, setup.blocks)?, setup.blocks * setup.threads);
        let results = fabric.heap().alloc::<u64>(2 * u64::from(threads))?;
        for calls in [1, 6] {
            let args = Args { received: results.sym(), calls, ..bare(team, BARRIER) };
            fabric.launch(Values, setup.shape(), args)?;
            fabric.launch(Collective, setup.shape(), bare(team, BARRIER))?;
            let (mut narrow, mut wide) = (0.0, 0);
            for _ in 0..calls {
                narrow = by_host(team, |rank| narrow + rank as f32, blend);
                wide = by_host(team, |rank| wide ^ u64::from(rank + 1), mix);
            }
            assert_eq!(results.to_vec()?, [narrow.to_bits().into(), wide].repeat(threads as usize));
        }
        Ok(())
    });
}

#[test]
fn a_split_gives_each_rank_the_team_that_it_names() {
    let setup = Setup::plain();
    setup.run(5, |fabric| {
        let members: Vec<Rank> = (fabric.rank().0 % 2..5).step_by(2).map(Rank).collect();
        let team = fabric.heap().split(&members, 1, Reduce::Ordered)?.handle();
        assert_eq!(
            (team.size() as usize, team.index()),
            (members.len(), Some(fabric.rank().0 / 2))
        );
        let array = fabric.heap().alloc(3)?;
        array.write(0, &data(team.index().unwrap().into(), 0, 3))?;
        let args = Args { to: array.sym(), from: array.sym(), ..bare(team, ALL_REDUCE) };
        fabric.launch(Collective, setup.shape(), args)?;
        assert_eq!(array.to_vec()?, folded(team.size().into(), 0, 3));
        Ok(())
    });
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_come() {
    for setup in crate::setups::on_cpu() {
        let come = AtomicBool::new(false);
        setup.run(5, |fabric| {
            let team = team_of_all(fabric, setup.blocks)?;
            if fabric.rank() == Rank(3) {
                std::thread::sleep(Duration::from_millis(50));
                come.store(true, SeqCst);
            }
            fabric.launch(Collective, setup.shape(), bare(team, BARRIER))?;
            assert!(come.load(SeqCst));
            Ok(())
        });
    }
}

#[test]
fn a_member_that_stays_away_is_named() {
    for (peer_memory, is_value) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut setup = Setup::plain();
        (setup.config.timeout, setup.config.peer_memory) = (Duration::from_millis(50), peer_memory);
        setup.run(2, |fabric| {
            let team = team_of_all(fabric, 1)?;
            if fabric.rank() == Rank(0) {
                let launched = match is_value {
                    true => fabric.launch(Values, setup.shape(), bare(team, BARRIER)),
                    false => fabric.launch(Collective, setup.shape(), bare(team, BARRIER)),
                };
                assert_eq!(launched.unwrap_err().echo_of(), Some(Rank(1)));
            }
            Ok(())
        });
    }
}

#[test]
fn counts_that_overflow_one_member_are_refused_on_all_and_the_team_goes_on() {
    let setup = Setup::plain();
    setup.run(3, |fabric| {
        let (team, mut heap) = (team_of_all(fabric, 1)?, fabric.heap());
        let (to, from) = (heap.alloc(8)?, heap.alloc(8)?);
        let (received, sent) = (heap.alloc(3)?.sym(), heap.alloc(3)?);
        from.write(0, &[1.0; 8])?;
        sent.write(0, &[1, 3, 1])?;
        let args = Args {
            to: to.sym(),
            from: from.sym(),
            received,
            sent: sent.sym(),
            ..bare(team, ALL_TO_ALL)
        };
        let launched = fabric.launch(Collective, setup.shape(), args);
        assert_eq!(kind(launched), ErrorKind::Refused(Refusal::OverCapacity));
        assert_eq!(to.to_vec()?, [0.0; 8]);
        check(&setup, fabric, team, ALL_TO_ALL, 30)
    });
}

#[test]
fn a_team_refuses_strangers_and_bad_lists() {
    let setup = Setup::plain();
    setup.run(2, |fabric| {
        let mine = [fabric.rank()];
        for (members, why) in [
            (&[][..], "at least one"),
            (&[Rank(2)], "no rank 2"),
            (&[Rank(1), Rank(1)], "named twice"),
            (&mine, "differ"),
        ] {
            let error = fabric.heap().team(members, 1).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
        let team = fabric.heap().team(&[Rank(0)], 1)?.handle();
        let launched =
            fabric.launch(Collective, setup.shape(), Args { root: 1, ..bare(team, BROADCAST) });
        assert_eq!(kind(launched), ErrorKind::Refused(Refusal::NotAMember));
        Ok(())
    });
}
