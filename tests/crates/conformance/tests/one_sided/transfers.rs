//! Puts, gets, signals and their order.

use crate::calls::call;
use crate::setups::{Setup, in_every_setup};
use std::time::Duration;
use wavebell::{Access, Rank, Scope, Sym};
use wavebell_core::{ErrorKind, Refusal, Wait};
use wavebell_one_sided_kernel::script::{Call, SCOPES, op};
use wavebell_test_support::noise;

const RANKS: u32 = 3;
/// Each group has this many bytes of an array.
const PLACE: u64 = 9000;

in_every_setup!(
    puts_and_gets_move_their_bytes_and_no_others,
    a_quiet_may_begin_while_another_lane_is_halfway_through_one,
    a_signal_follows_its_data_and_a_blocking_put_frees_its_source,
    values_travel_and_a_fence_orders_them,
    a_signal_or_a_fence_keeps_a_write_behind_an_earlier_one,
    a_bad_call_is_refused_and_the_next_one_works,
);

fn puts_and_gets_move_their_bytes_and_no_others(setup: &Setup) {
    // Offsets at both ends and a length: aligned alike to 16, to 4 and not at all, and empty.
    let cases = |scope| {
        let long = if scope == Scope::Thread { 300 } else { 8900 };
        [(5, 21, long), (4, 8, 203), (1, 2, 37), (0, 0, 0), (16, 0, 1)]
    };
    setup.run(RANKS, |fabric| {
        let me = fabric.rank().0;
        for (turn, op) in [op::PUT, op::PUT_NBI, op::GET, op::GET_NBI].into_iter().enumerate() {
            for scope in SCOPES {
                let len = setup.groups(scope) * PLACE;
                let (to, from) = (fabric.heap().alloc::<u8>(len)?, fabric.heap().alloc(len)?);
                let data: Vec<_> =
                    (0..RANKS).map(|rank| noise(len as usize, rank.into())).collect();
                from.write(0, &data[me as usize])?;
                let case = |group: u64| {
                    let (at, start, len) = cases(scope)[(group as usize + 2 * turn) % 5];
                    (group * PLACE + at, group * PLACE + start, len)
                };
                // One group in three has this rank itself as its peer.
                setup.values(fabric, scope, |group| {
                    let (at, start, len) = case(group);
                    let (to, from) = (to.sym().part(at, len), from.sym().part(start, len));
                    let peer =
                        Call { qp: group as u32 % 2, ..call(op, (me + group as u32 + 1) % RANKS) };
                    let last = if op == op::GET { op::NOTHING } else { op::QUIET_ALL };
                    vec![Call { to: to.unwrap(), from: from.unwrap(), ..peer }, call(last, 0)]
                })?;
                let mut expected = vec![0; len as usize];
                for group in 0..setup.groups(scope) {
                    let ((at, start, len), step) = (case(group), (group as u32 + 1) % RANKS);
                    let source = if op >= op::GET { me + step } else { me + RANKS - step } % RANKS;
                    expected[at as usize..][..len as usize]
                        .copy_from_slice(&data[source as usize][start as usize..][..len as usize]);
                }
                assert!(to.to_vec()? == expected, "operation {op} by a {scope:?}");
            }
        }
        Ok(())
    });
}

fn a_quiet_may_begin_while_another_lane_is_halfway_through_one(setup: &Setup) {
    setup.run(RANKS, |fabric| {
        let (me, groups) = (fabric.rank().0, setup.groups(Scope::Thread));
        let (next, words) = ((me + 1) % RANKS, fabric.heap().alloc::<u32>(groups)?);
        setup.values(fabric, Scope::Thread, |group| {
            let to = words.sym().at(group).unwrap().cast();
            // The fence makes every other lane one step late.
            let step = if group % 2 == 0 { op::NOTHING } else { op::FENCE };
            let put = Call { to, value: group + 1, ..call(op::PUT_VALUE, next) };
            vec![put, call(step, next), call(op::QUIET_ALL, 0)]
        })?;
        assert!(words.to_vec()?.into_iter().eq(1..=groups as u32));
        Ok(())
    });
}

fn a_signal_follows_its_data_and_a_blocking_put_frees_its_source(setup: &Setup) {
    setup.run(RANKS, |fabric| {
        let me = fabric.rank().0;
        let (next, previous) = ((me + 1) % RANKS, (me + RANKS - 1) % RANKS);
        for (scope, kind) in SCOPES.into_iter().flat_map(|scope| [(scope, 0), (scope, 1)]) {
            let (groups, mut heap) = (setup.groups(scope), fabric.heap());
            let [from, inbox, seen, zeroes] = [(); 4].map(|()| heap.alloc(128 * groups).unwrap());
            let words = heap.alloc::<u64>(groups)?;
            from.write(0, &noise(128 * groups as usize, me.into()))?;
            words.write(0, &vec![1; groups as usize])?;
            let values = setup.values(fabric, scope, |group| {
                let half =
                    |array: Sym<u8>, half: u64| array.part(128 * group + 64 * half, 64).unwrap();
                let moving = |op, to, from, at| Call {
                    to: half(to, at),
                    from: half(from, at),
                    ..call(op, next)
                };
                let (from, inbox, zeroes) = (from.sym(), inbox.sym(), zeroes.sym());
                let word = words.sym().at(group).unwrap().cast();
                vec![
                    moving(op::PUT, inbox, from, 0),
                    moving(op::COPY, from, zeroes, 0),
                    Call { word, kind, value: 7, ..moving(op::PUT_SIGNAL, inbox, from, 1) },
                    moving(op::COPY, from, zeroes, 1),
                    Call { word, kind: 1, value: 1, ..call(op::WAIT, previous) },
                    moving(op::COPY, seen.sym(), inbox, 1),
                    moving(op::COPY, seen.sym(), inbox, 0),
                    call(op::QUIET_ALL, 0),
                ]
            })?;
            assert!(values.iter().all(|values| values[4] == 7 + u64::from(kind)));
            assert!(seen.to_vec()? == noise(128 * groups as usize, previous.into()), "{scope:?}");
        }
        Ok(())
    });
}

fn values_travel_and_a_fence_orders_them(setup: &Setup) {
    setup.run(2, |fabric| {
        let other = 1 - fabric.rank().0;
        for scope in SCOPES {
            let words = fabric.heap().alloc::<u64>(2 * setup.groups(scope))?;
            let values = setup.values(fabric, scope, |group| {
                let word = |at| words.sym().at(2 * group + at).unwrap().cast();
                let on = |op, at, kind, value| Call {
                    to: word(at),
                    from: word(at),
                    word: word(at),
                    kind,
                    value,
                    ..call(op, other)
                };
                let mut calls = vec![
                    on(op::ATOMIC, 0, 0, 1000),
                    call(op::FENCE, other),
                    on(op::PUT_VALUE, 0, 0, 40 + group),
                    call(op::FENCE, other),
                    on(op::GET_VALUE, 0, 0, 0),
                    on(op::SIGNAL, 1, 0, 5),
                    on(op::WAIT, 1, 0, 5),
                ];
                calls.extend((0..6).flat_map(|kind| [4, 5, 6].map(|v| on(op::TEST, 1, kind, v))));
                [calls, vec![call(op::QUIET_ALL, 0)]].concat()
            })?;
            for (group, values) in (0..).zip(values) {
                assert_eq!((values[4], values[6]), (40 + group, 5));
                let truths = [[0, 1, 0], [1, 0, 1], [1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1]];
                assert_eq!(values[7..25], *truths.as_flattened());
            }
        }
        Ok(())
    });
}

/// How many of 100 words keep a first put's value, although the calls of `second` follow it.
/// Rank 1's words have `access`.
fn overtaken(setup: &Setup, access: Access, second: &[u32]) -> usize {
    let setup = Setup { blocks: 1, threads: 1, ..setup.clone() };
    let counts = setup.run(2, |fabric| {
        let other = 1 - fabric.rank().0;
        let words = fabric.alloc_with(800, if other == 0 { access } else { Access::Full })?;
        let calls = |at: u64| {
            let word = Sym::new(words.region(), 8 * at, 8);
            let on = move |op, value| Call { to: word, word, value, ..call(op, other) };
            [on(op::PUT_VALUE, 1)].into_iter().chain(second.iter().map(move |&op| on(op, 2)))
        };
        let list = |_| (0..100).flat_map(calls).chain([call(op::QUIET_ALL, 0)]).collect();
        setup.values(fabric, Scope::Thread, list)?;
        Ok(words.to_vec::<u64>()?.into_iter().filter(|&word| word != 2).count())
    });
    counts.into_iter().sum()
}

fn a_signal_or_a_fence_keeps_a_write_behind_an_earlier_one(setup: &Setup) {
    assert_eq!(overtaken(setup, Access::Full, &[op::SIGNAL]), 0);
    assert_eq!(overtaken(setup, Access::NoAtomics, &[op::SIGNAL]), 0);
    assert_eq!(overtaken(setup, Access::Full, &[op::FENCE, op::PUT_VALUE]), 0);
}

#[test]
fn with_neither_the_soft_nic_reorders_writes_on_mlx5() {
    let mut setup = Setup::plain();
    setup.config.faults.push("jitter,seed=3".parse().unwrap());
    assert!((0..20).any(|_| overtaken(&setup, Access::Full, &[op::PUT_VALUE]) > 0));
}

fn a_bad_call_is_refused_and_the_next_one_works(setup: &Setup) {
    setup.run(2, |fabric| {
        let (other, array) = (1 - fabric.rank().0, fabric.heap().alloc::<u8>(64)?);
        let part = |first, len| array.sym().part(first, len).unwrap();
        let forged = Sym::new(array.sym().region(), 1 << 40, 8);
        let good =
            Call { to: part(32, 8), from: part(0, 8), word: part(8, 8), ..call(op::PUT, other) };
        let cases = [
            (Call { from: part(0, 9), ..good }, Refusal::OutOfBounds),
            (Call { to: forged, ..good }, Refusal::OutOfBounds),
            (Call { op: op::GET, from: forged, ..good }, Refusal::OutOfBounds),
            (Call { to: Sym::new(wavebell::Region(99), 0, 8), ..good }, Refusal::NoSuchRegion),
            (Call { peer: Rank(2), ..good }, Refusal::NoSuchQp),
            (Call { qp: 2, ..good }, Refusal::NoSuchQp),
            (Call { op: op::SIGNAL, word: part(4, 8), ..good }, Refusal::Misaligned),
            (Call { op: op::FETCH, word: part(2, 4), ..good }, Refusal::Misaligned),
            (Call { op: op::WAIT, word: part(8, 0), ..good }, Refusal::OutOfBounds),
        ];
        for scope in SCOPES {
            let list = |_| cases.iter().map(|(call, _)| *call).chain([good]).collect();
            let (lists, launched) = setup.make(fabric, scope, list)?;
            launched?;
            for list in lists {
                let kinds = list.iter().map(|outcome| outcome.err().map(|error| error.kind()));
                let expected = cases.iter().map(|(_, why)| Some(ErrorKind::Refused(*why)));
                assert!(kinds.eq(expected.chain([None])), "{scope:?}: {list:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_wait_for_a_silent_peer_names_it_in_every_thread() {
    for (scope, peer_memory) in SCOPES.into_iter().zip([false, true, false]) {
        let mut setup = Setup { gpu: wavebell::Gpu::cpu_with_waves(2).unwrap(), ..Setup::plain() };
        (setup.config.timeout, setup.config.peer_memory) = (Duration::from_millis(30), peer_memory);
        setup.run(2, |fabric| {
            let (other, word) = (1 - fabric.rank().0, fabric.heap().alloc::<u8>(8)?);
            let wait = Call { word: word.sym(), kind: 1, ..call(op::WAIT, other) };
            let (lists, launched) = setup.make(fabric, scope, |_| vec![wait])?;
            assert_eq!(launched.unwrap_err().echo_of(), Some(Rank(other)));
            for error in lists.concat().into_iter().map(Result::unwrap_err) {
                assert_eq!(error.kind(), ErrorKind::Timeout(Wait::Signal));
                assert_eq!(error.peer(), Some(Rank(other)));
            }
            Ok(())
        });
    }
}

#[test]
fn peer_memory_takes_no_request_but_for_atomics_in_a_job_of_several_hosts() {
    for (hosts, op, peer, requests) in [
        (1, op::PUT, 3, 0),
        (1, op::FETCH, 3, 0),
        (2, op::PUT, 1, 0),
        (2, op::PUT, 3, 1),
        (2, op::FETCH, 1, 1),
    ] {
        let mut setup = Setup { hosts, ..Setup::plain() };
        setup.config.peer_memory = true;
        let counts = setup.run(4, |fabric| {
            let word = fabric.heap().alloc::<u8>(8)?.sym();
            let op = if fabric.rank() == Rank(0) { op } else { op::NOTHING };
            setup.values(fabric, Scope::Block, |_| {
                vec![Call { to: word, from: word, word, ..call(op, peer) }]
            })?;
            Ok(fabric.counts().unwrap().wqes())
        });
        assert_eq!(counts, [requests, 0, 0, 0], "operation {op} to rank {peer} of {hosts} hosts");
    }
}
