//! Every probe's machine code runs on the interpreter, and its result is checked.

use crate::shipped;
use wavebell_core::raw::{Depth, Format, Place, Position, Psn};
use wavebell_core::{ErrorKind, Family, QpNumber, Rank, Refusal, Request, with_nic};
use wavebell_counts::measure::{Library, WAVES, checked_put};
use wavebell_counts::nic::{Geometry, MTU, QP};
use wavebell_counts::ours::Wavebell;
use wavebell_counts::{Send, requests};
use wavebell_kernels::probes::{Put, PutSignal, Quiet};

/// Each family with a ring that never fills, and with its smallest one just before the counters wrap.
fn geometries() -> impl Iterator<Item = Geometry> {
    Family::ALL.iter().flat_map(|&family| {
        let depth = with_nic!(family, N => N::DEPTHS.0);
        [Geometry::roomy(family), Geometry { family, depth, start: u32::MAX - 20 }]
    })
}

#[test]
fn every_instruction_of_every_shipped_kernel_is_modelled() {
    let code = shipped();
    assert!(!code.kernels().is_empty());
    for instruction in code.instructions() {
        assert_eq!(instruction.unmodelled(), None, "at {:#x}", instruction.address());
    }
}

#[test]
fn a_wqe_write_stores_the_bytes_that_the_host_encodes() {
    let code = shipped();
    for &family in Family::ALL {
        let geometry = Geometry::roomy(family);
        let (mut gpu, mut probes) = (Wavebell::connect(code, geometry, 0), requests::distinct(100));
        for (thread, probe) in (0..).zip(&mut probes) {
            // Positions on many laps, and packet numbers across their wrap.
            (probe.peer, probe.qp) = (Rank(thread * 0x0288_1001), 0xff_ffc0 + thread);
        }
        probes[7].from = probes[7].from.slice(0..0).unwrap();
        gpu.write_wqes(&probes).unwrap();
        for probe in &probes {
            let (depth, position) = (Depth(geometry.depth), Position(probe.peer.0));
            let place = Place {
                qp: QpNumber(QP),
                depth,
                position,
                psn: Psn(probe.qp),
                mtu_log2: MTU.ilog2(),
            };
            let wqe = with_nic!(family, N => N::encode_send(&Request::write(probe.to, probe.from), place));
            let (entry, words) = (gpu.nic().entry(position.0), wqe.slots.map(|slot| slot.0));
            let stored = entry.len() - 16 * usize::from(wqe.ends_early);
            assert_eq!(entry[..stored], bytemuck::bytes_of(&words)[..stored], "{family} {probe:?}");
            assert_eq!(gpu.nic().send(position.0), requests::write(probe), "{family}");
            assert_eq!(wqe.table.is_some(), family == Family::Bnxt);
            if let Some((offset, word)) = wqe.table {
                assert_eq!(gpu.nic().table.read::<u64>(offset as usize), word);
            }
        }
    }
}

#[test]
fn puts_from_any_number_of_lanes_and_waves_all_reach_the_nic() {
    let code = shipped();
    for geometry in geometries() {
        for (threads, blocks, seeds) in
            [(1, 1, 4), (64, 1, 4), (1, 2, 200), (3, WAVES, 50), (100, 8, 4)]
        {
            for seed in 0..seeds {
                checked_put::<Wavebell>(code, geometry, threads, blocks, seed).unwrap();
            }
        }
    }
}

#[test]
fn a_wave_rings_once_for_all_its_lanes_in_their_order() {
    let code = shipped();
    for &family in Family::ALL {
        let (mut gpu, probes) =
            (Wavebell::connect(code, Geometry::roomy(family), 0), requests::distinct(64));
        gpu.put(&probes, 1).unwrap();
        let log = gpu.nic().log();
        assert!(log.sends.into_iter().eq(requests::writes(&probes, 1)), "{family}");
        assert_eq!(log.doorbells, 1, "{family}");
    }
}

#[test]
fn lanes_with_different_peers_ring_one_doorbell_at_a_time() {
    const PEERS: u32 = 5;
    let code = shipped();
    for (geometry, seed) in
        geometries().flat_map(|geometry| (0..8).map(move |seed| (geometry, seed)))
    {
        let (mut gpu, mut probes) =
            (Wavebell::new(code, geometry, PEERS, seed), requests::distinct(64));
        // Two lanes in seven name no rank, and so sit the post out.
        (0..).zip(&mut probes).for_each(|(lane, probe)| probe.peer = Rank(lane * 3 % (PEERS + 2)));
        let counts = gpu.run::<Put>(&probes, 4).unwrap().total();
        assert_eq!(counts.most_lanes_in_watched_store, 1, "{geometry:?}");
        assert_eq!(
            gpu.error().map(|error| error.kind()),
            Some(ErrorKind::Refused(Refusal::NoSuchQp))
        );
        for (peer, nic) in (0..).zip(&gpu.nics) {
            let own: Vec<_> =
                probes.iter().copied().filter(|probe| probe.peer == Rank(peer)).collect();
            assert_eq!(
                nic.log().check(requests::writes(&own, 4)),
                Ok(()),
                "{geometry:?}, seed {seed}"
            );
        }
    }
}

#[test]
fn a_put_that_does_not_fit_its_destination_is_refused_in_its_lane_only() {
    let code = shipped();
    for geometry in geometries() {
        let (mut gpu, mut probes) = (Wavebell::connect(code, geometry, 0), requests::distinct(8));
        probes[0].to = probes[0].to.slice(0..1).unwrap();
        gpu.run::<Put>(&probes, 1).unwrap();
        assert!(matches!(gpu.error().map(|error| error.kind()), Some(ErrorKind::Refused(_))));
        assert_eq!(
            gpu.nic().log().check(requests::writes(&probes[1..], 1)),
            Ok(()),
            "{geometry:?}"
        );
    }
}

#[test]
fn each_signal_follows_its_put_even_an_empty_one() {
    let code = shipped();
    for (geometry, seed) in
        geometries().flat_map(|geometry| (0..8).map(move |seed| (geometry, seed)))
    {
        let (mut gpu, mut probes) =
            (Wavebell::connect(code, geometry, seed), requests::distinct(70));
        probes[3].from = probes[3].from.slice(0..0).unwrap();
        gpu.run::<PutSignal>(&probes, 3).unwrap();
        assert_eq!(gpu.error(), None, "{geometry:?}, seed {seed}");
        let pairs: Vec<_> =
            probes.iter().map(|probe| [requests::write(probe), requests::signal(probe)]).collect();
        let log = gpu.nic().log();
        assert_eq!(log.check(pairs.repeat(3).concat()), Ok(()), "{geometry:?}, seed {seed}");
        assert!(
            log.sends.as_chunks().0.iter().all(|pair| pairs.contains(pair)),
            "{geometry:?}, seed {seed}"
        );
    }
}

#[test]
fn quiet_returns_once_everything_has_completed() {
    let code = shipped();
    for (geometry, seed) in
        geometries().flat_map(|geometry| (0..16).map(move |seed| (geometry, seed)))
    {
        let (mut gpu, probes) = (Wavebell::connect(code, geometry, seed), requests::distinct(33));
        gpu.run::<Quiet>(&probes, 1).unwrap();
        assert_eq!(gpu.nic().log().doorbells, 0, "an idle queue needs no request");
        gpu.put(&probes, 3).unwrap();
        let counts = gpu.run::<Quiet>(&probes, 1 + seed as u32 % 4).unwrap().total();
        assert_eq!(gpu.error(), None, "{geometry:?}, seed {seed}");
        assert!(counts.invalidates > 0, "what reads fetched must become visible");

        let (counters, mut log) = (gpu.counters(0), gpu.nic().log());
        let end = Position(geometry.start).plus(log.sends.len() as u32);
        assert_eq!(
            [counters.reserved.position(), counters.progress.completed()],
            [end; 2],
            "{geometry:?}, seed {seed}"
        );
        log.sends.retain(|&send| send != Send::Empty);
        assert_eq!(log.check(requests::writes(&probes, 3)), Ok(()), "{geometry:?}, seed {seed}");
    }
}
