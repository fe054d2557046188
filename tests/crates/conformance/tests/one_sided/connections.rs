//! Jobs whose ranks have no queue pairs within a host.

use crate::setups::Setup;
use std::time::Duration;
use wavebell::{
    Access, Code, Connections, Error, ErrorKind, Fabric, Family, Gpu, GpuKind, Rank, Refusal,
    Result, Signal, Status, Wait,
};
use wavebell_test_support::code;

fn setup(connections: Connections) -> Setup {
    let mut setup = Setup { hosts: 2, ..Setup::plain() };
    (setup.config.peer_memory, setup.config.connections) = (true, connections);
    setup
}

/// The peer, the kind and the text of the failure that the next wait reports.
fn failure(fabric: &Fabric) -> (Option<Rank>, ErrorKind, String) {
    match fabric.context().wait() {
        Err(Error::Kernel(it)) => (it.error().peer(), it.error().kind(), it.to_string()),
        other => panic!("{other:?}"),
    }
}

/// Puts this rank's number at each of `peers` with a signal, and checks what they have put here.
fn greet(fabric: &mut Fabric, peers: &[Rank]) -> Result<()> {
    let (me, ranks) = (fabric.rank(), u64::from(fabric.ranks()));
    let (numbers, words) = (fabric.heap().alloc::<u32>(ranks)?, fabric.heap().alloc(ranks)?.sym());
    let (own, stream) = (numbers.sym().at(me.0.into())?, fabric.context().stream_calls(None));
    numbers.write(me.0.into(), &[100 + me.0])?;
    for &peer in peers {
        stream.put(peer, own, own)?;
        stream.signal(peer, words.at(me.0.into())?, Signal::Set(1))?;
    }
    peers.iter().try_for_each(|&peer| stream.wait_signal(peer, words.at(peer.0.into())?, 1))?;
    fabric.context().drain()?;
    let numbers = numbers.to_vec()?;
    assert!(peers.iter().all(|peer| numbers[peer.index()] == 100 + peer.0), "{numbers:?}");
    Ok(())
}

fn refused_until_the_ranks_reconnect(nic: Family, first_gpu: Option<Gpu>) {
    let mut setup = Setup { first_gpu, ..setup(Connections::Remote) };
    setup.config.nic = nic;
    setup.run(4, |fabric| {
        let (near, far) = (Rank(fabric.rank().0 ^ 1), Rank(fabric.rank().0 ^ 3));
        greet(fabric, &[near, far])?;
        let word = fabric.heap().alloc::<u64>(1)?;
        for peer in [far, near] {
            fabric.context().stream_calls(None).signal(peer, word.sym(), Signal::Add(1))?;
        }
        let (peer, kind, text) = failure(fabric);
        assert_eq!((peer, kind), (Some(near), ErrorKind::Refused(Refusal::NoSuchQp)));
        assert!(text.contains("`connections`"), "{text}");
        fabric.reconnect([(near, 0)])?;
        greet(fabric, &[near, far])?;
        assert_eq!(word.to_vec()?, [1]);
        Ok(())
    });
}

#[test]
fn a_request_within_a_host_is_refused_until_the_ranks_reconnect() {
    Family::ALL.iter().for_each(|&nic| refused_until_the_ranks_reconnect(nic, None));
}

#[test]
fn it_is_refused_on_both_simulators_too() {
    let open = |kind, arch| Some(Gpu::open(kind, 0, &Code::Folder(code(arch))).unwrap());
    refused_until_the_ranks_reconnect(Family::Bnxt, open(GpuKind::SimAmd, "gfx942"));
    refused_until_the_ranks_reconnect(Family::Mlx5, open(GpuKind::SimNvidia, "sm_90"));
}

#[test]
fn a_wait_within_a_host_times_out_and_is_aborted_like_any_other() {
    for (timeout, expected) in [
        (Duration::from_millis(50), ErrorKind::Timeout(Wait::Signal)),
        (Duration::from_secs(100_000), ErrorKind::Completion(Status::WrFlushErr)),
    ] {
        let mut setup = Setup { hosts: 1, ..setup(Connections::Remote) };
        setup.config.timeout = timeout;
        setup.run(2, |fabric| {
            let (other, word) = (Rank(1 - fabric.rank().0), fabric.heap().alloc(1)?.sym());
            fabric.context().stream_calls(None).wait_signal(other, word, 1)?;
            if expected != ErrorKind::Timeout(Wait::Signal) {
                fabric.context().abort();
            }
            assert_eq!(failure(fabric).1, expected);
            assert!(fabric.failures()?.iter().any(|it| it.qp() == Some((other, 0))));
            Ok(())
        });
    }
}

#[test]
fn a_rail_leaves_out_the_other_ranks_unless_hosts_differ_in_size() {
    setup(Connections::Rail).run(4, |fabric| {
        let [near, on_rail, across] = [1, 2, 3].map(|bits| Rank(fabric.rank().0 ^ bits));
        greet(fabric, &[near, on_rail])?;
        let word = fabric.heap().alloc(1)?.sym();
        fabric.context().stream_calls(None).signal(across, word, Signal::Set(1))?;
        assert_eq!(failure(fabric).1, ErrorKind::Refused(Refusal::NoSuchQp));
        Ok(())
    });
    setup(Connections::Rail).run(3, |fabric| {
        assert_eq!(fabric.context().config().connections, Connections::Full);
        let others = [1, 2].map(|step| Rank((fabric.rank().0 + step) % 3));
        greet(fabric, &others)
    });
}

#[test]
fn a_buffer_that_only_the_nic_can_guard_is_refused() {
    setup(Connections::Remote).run(4, |fabric| {
        let error = fabric.alloc_with(8, Access::ReadOnly).map(drop).unwrap_err();
        assert!(error.is_usage() && error.to_string().contains("connections"), "{error}");
        greet(fabric, &[Rank(fabric.rank().0 ^ 1)])
    });
}
