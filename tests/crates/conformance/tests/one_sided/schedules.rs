//! What the collectives send between hosts of eight ranks, worked out from their schedules.

use wavebell::layout::{Element, Op};
use wavebell::{Collective, Reduce};
use wavebell_conformance::schedules::steps;

const S: u64 = 16 << 20;

/// The bytes that the busiest rank sends to other hosts, over `S`.
fn busiest(collective: Collective, to: u64, from: u64) -> f64 {
    let sent = |me: u32| {
        let all =
            steps(64, me, Reduce::Early, collective, [to, from]).into_iter().flat_map(|it| it.sent);
        all.filter(|(peer, _)| peer / 8 != me / 8).map(|(_, bytes)| bytes + 8).sum::<u64>()
    };
    (0..64).map(sent).max().unwrap() as f64 / S as f64
}

#[test]
fn large_calls_send_little_more_than_they_must() {
    assert!((0.21..0.23).contains(&busiest(Collective::AllReduce(Op::Sum, Element::F32), S, S)));
    assert!((7.0..7.01).contains(&busiest(Collective::AllGather, 64 * S, S)));
    assert!((0.1..0.23).contains(&busiest(Collective::Broadcast(13), S, S)));
}

#[test]
fn a_barrier_and_a_small_all_reduce_cross_the_network_once() {
    for ranks in [16, 256, 1024] {
        for collective in [Collective::Barrier, Collective::AllReduce(Op::Sum, Element::F64)] {
            let steps = steps(ranks, 0, Reduce::Ordered, collective, [8, 8]);
            let crossings =
                steps.iter().filter(|step| step.sent.iter().any(|(peer, _)| *peer >= 8));
            assert_eq!(crossings.count(), 1, "{collective:?} at {ranks} ranks");
        }
    }
}
