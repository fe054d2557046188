//! Collectives across hosts, launched by the host, against the same done in one place.

use crate::setups::Setup;
use wavebell::layout::{Element, Op};
use wavebell::moe::bf16;
use wavebell::{
    Code, Collective, Config, Connections, Fabric, Gpu, GpuKind, Rank, Reduce, Result, SdmaEngine,
    Signal, Team,
};
use wavebell_gfx942::OBSERVER;
use wavebell_test_support::{code, in_own_process, is_full, noise};

fn setup(hosts: u32) -> Setup {
    let mut setup = Setup { hosts, ..Setup::plain() };
    (setup.config.peer_memory, setup.config.connections) = (true, Connections::Remote);
    setup
}

fn team_of_all(fabric: &mut Fabric, reduce: Reduce) -> Result<Team> {
    let all: Vec<Rank> = (0..fabric.ranks()).map(Rank).collect();
    Ok(fabric.heap().team_with(&all, 2, reduce)?.handle())
}

/// Bytes that are finite numbers of moderate size in every type.
fn input(member: usize, len: usize) -> Vec<u8> {
    noise(len, member as u64).into_iter().map(|byte| byte & 0x87 | 0x38).collect()
}

/// The items of `terms` reduced in order. Floats of 16 bits are rounded at the end.
fn reduced(op: Op, element: Element, terms: &[Vec<u8>]) -> Vec<u8> {
    let size = element.size() as usize;
    let item = |at: usize| {
        let bits = terms
            .iter()
            .map(|term| term[at..at + size].iter().rfold(0, |n, &b| n << 8 | u64::from(b)));
        let bits = match (op, element) {
            (Op::Sum, Element::Bf16) => {
                bf16::from_f32(bits.map(|it| bf16::from_bits(it as u16).to_f32()).sum())
                    .to_bits()
                    .into()
            }
            _ => bits.reduce(|a, b| op.apply(element, a, b)).unwrap(),
        };
        bits.to_le_bytes().into_iter().take(size)
    };
    (0..terms[0].len()).step_by(size).flat_map(item).collect()
}

/// The bytes of `from`, and what member `me` must have in `to`, which starts as zero.
fn expected(collective: Collective, team: Team, reduce: Reduce, part: usize) -> (usize, Vec<u8>) {
    let (me, size) = (team.index().unwrap() as usize, team.size() as usize);
    let whole = || (0..size).map(|member| input(member, part)).collect::<Vec<_>>();
    let mine = || {
        (0..size).map(|it| input(it, size * part)[me * part..][..part].to_vec()).collect::<Vec<_>>()
    };
    let sum = |op, element, terms: Vec<Vec<u8>>| {
        let group = if reduce == Reduce::Early { team.host_size() as usize } else { 1 };
        let hosts: Vec<_> = terms.chunks(group).map(|host| reduced(op, element, host)).collect();
        reduced(op, element, &hosts)
    };
    match collective {
        Collective::BroadcastToOthers(root) if root as usize == me => (part, vec![0; part]),
        Collective::Broadcast(root) | Collective::BroadcastToOthers(root) => {
            (part, input(root as usize, part))
        }
        Collective::AllGather => (part, whole().concat()),
        Collective::AllToAll => (size * part, mine().concat()),
        Collective::ReduceScatter(op, element) => (size * part, sum(op, element, mine())),
        Collective::AllReduce(op, element) => (part, sum(op, element, whole())),
        _ => (0, Vec::new()),
    }
}

/// Launches all `calls` with no wait between them, and then checks each with the bytes around it.
fn check(
    fabric: &mut Fabric,
    team: Team,
    reduce: Reduce,
    calls: &[(Collective, usize)],
    by_sdma: bool,
) -> Result<()> {
    let mut arrays = Vec::new();
    for &(collective, part) in calls {
        let (from_len, expected) = expected(collective, team, reduce, part);
        // The arrays are aligned no more than their items must be.
        let skew = match collective {
            Collective::ReduceScatter(_, it) | Collective::AllReduce(_, it) => it.size(),
            _ => 1,
        };
        let to = fabric.heap().alloc::<u8>(expected.len() as u64 + 2 * skew)?;
        let from = fabric.heap().alloc::<u8>(from_len as u64 + skew)?;
        from.write(skew, &input(fabric.rank().index(), from_len))?;
        arrays.push((to, from, expected, skew));
    }
    let stream = fabric.context().stream_calls(None);
    for (&(collective, _), (to, from, expected, skew)) in calls.iter().zip(&arrays) {
        let (to, from) =
            (to.sym().part(*skew, expected.len() as u64)?, from.sym().slice(*skew..from.len())?);
        match by_sdma {
            true => stream.collective_by_sdma(team, collective, to, from),
            false => stream.collective(team, collective, to, from),
        }?;
    }
    fabric.context().wait()?;
    for (call, (to, _, expected, skew)) in calls.iter().zip(&arrays) {
        let margin = vec![0; *skew as usize];
        assert!(to.to_vec()? == [&margin[..], expected, &margin].concat(), "{call:?} in {team:?}");
    }
    Ok(())
}

const SUM: Collective = Collective::AllReduce(Op::Sum, Element::F32);

/// Every algorithm, with these bytes in a part.
fn every_kind(parts: &[usize]) -> Vec<(Collective, usize)> {
    let kinds = [
        Collective::ReduceScatter(Op::Sum, Element::F32),
        Collective::AllGather,
        SUM,
        Collective::Broadcast(3),
        Collective::AllToAll,
        Collective::BroadcastToOthers(0),
        Collective::AllReduce(Op::Sum, Element::Bf16),
        Collective::Barrier,
    ];
    parts.iter().flat_map(|&part| kinds.map(|kind| (kind, part))).collect()
}

/// With slots of 1 KiB, the longer parts take many more chunks than there are slots.
#[test]
fn calls_of_every_kind_and_size_follow_each_other_under_jitter() {
    for (seed, (ranks, hosts, reduce)) in [
        (6, 2, Reduce::Early),
        (6, 3, Reduce::Ordered),
        (10, 3, Reduce::Early),
        (5, 2, Reduce::Early),
        (4, 1, Reduce::Early),
    ]
    .into_iter()
    .enumerate()
    {
        let mut setup = setup(hosts);
        if crate::setups::is_soft() {
            setup.config.faults.push(format!("jitter,seed={seed}").parse().unwrap());
        }
        setup.run(ranks, |fabric| {
            let team = team_of_all(fabric, reduce)?.with_slots(10);
            check(fabric, team, reduce, &every_kind(&[4, 1204, 0, 9004, 36]), false)
        });
    }
}

#[test]
fn arrays_that_peers_cannot_map_go_through_the_nic() {
    let mut setup = setup(2);
    setup.config.connections = Connections::Full;
    setup.run(4, |fabric| {
        let team = team_of_all(fabric, Reduce::Early)?;
        let (part, me) = (600_000, fabric.rank().index());
        let to = fabric.alloc_with(4 * part, wavebell::Access::NoAtomics)?;
        to.write(me as u64 * part, &input(me, part as usize))?;
        let all = wavebell::Sym::<u8>::new(to.region(), 0, 4 * part);
        let mine = all.part(me as u64 * part, part)?;
        fabric.context().stream_calls(None).collective(team, Collective::AllGather, all, mine)?;
        fabric.context().wait()?;
        assert!(
            to.to_vec::<u8>()?
                == expected(Collective::AllGather, team, Reduce::Early, part as usize).1
        );
        Ok(())
    });
}

fn every_type() -> Vec<(Collective, usize)> {
    let pairs = Element::all().flat_map(|element| Op::all().map(move |op| (op, element)));
    let is_checked = |&(op, element): &(Op, Element)| {
        // `reduced` rounds the other calls on floats of 16 bits at each step.
        let is_exact =
            !matches!(element, Element::F16 | Element::Bf16) || matches!(op, Op::Min | Op::Max);
        op.supports(element) && (op as u8) < Op::Replace as u8 && is_exact
    };
    let call = |(op, element): (Op, Element)| {
        (Collective::AllReduce(op, element), 11 * element.size() as usize)
    };
    pairs.filter(is_checked).map(call).collect()
}

#[test]
fn every_operation_works_on_every_type() {
    setup(1).run(3, |fabric| {
        let team = team_of_all(fabric, Reduce::Ordered)?;
        check(fabric, team, Reduce::Ordered, &every_type(), false)?;
        // In f16, 2048 + 1 rounds back to 2048, so only a sum in f32 gives 2050.
        let values = fabric.heap().alloc::<u16>(1)?;
        values.write(0, &[if fabric.rank() == Rank(0) { 0x6800 } else { 0x3c00 }])?;
        let sum = Collective::AllReduce(Op::Sum, Element::F16);
        fabric.context().stream_calls(None).collective(team, sum, values.sym(), values.sym())?;
        fabric.context().wait()?;
        assert_eq!(values.to_vec()?, [0x6801]);
        Ok(())
    });
}

/// Rank 0 runs on the simulator. Calls this small take one block there, as on the CPU.
#[test]
fn the_shipped_kernel_agrees_with_the_cpu_on_both_simulators() {
    for (kind, arch) in [(GpuKind::SimAmd, "gfx942"), (GpuKind::SimNvidia, "sm_90")] {
        let first_gpu = Some(Gpu::open(kind, 0, &Code::Folder(code(arch))).unwrap());
        let mut calls = every_kind(&[36, 1204]);
        calls.extend(every_type().into_iter().step_by(if is_full() { 1 } else { 13 }));
        Setup { first_gpu, ..setup(2) }.run(4, |fabric| {
            let team = team_of_all(fabric, Reduce::Early)?.with_slots(10);
            check(fabric, team, Reduce::Early, &calls, false)
        });
    }
}

#[test]
fn the_copy_engines_gather_and_exchange_within_a_host() {
    let simulated = Gpu::open(GpuKind::SimAmd, 0, &Code::Folder(code("gfx942"))).unwrap();
    for first_gpu in [None, Some(simulated)] {
        Setup { first_gpu, ..setup(1) }.run(3, |fabric| {
            let team = team_of_all(fabric, Reduce::Ordered)?;
            // An engine that got the copies of all links would stop.
            fabric.context().open_sdma_links(SdmaEngine::StallAfter(6), 128)?;
            let calls = [(Collective::AllGather, 100_003), (Collective::AllToAll, 777)];
            check(fabric, team, Reduce::Ordered, &calls, true)
        });
    }
}

#[test]
fn the_host_puts_gets_signals_and_waits_on_a_stream() {
    Setup::plain().run(2, |fabric| {
        let (arrays, word) = (fabric.heap().alloc::<u32>(3)?, fabric.heap().alloc(1)?.sym());
        let (me, at) = (fabric.rank().0, |index| arrays.sym().at(index));
        arrays.write(0, &[7 + me])?;
        let (stream, peer) = (fabric.context().stream_calls(None), Rank(1 - me));
        stream.put(peer, at(1)?, at(0)?)?;
        stream.signal(peer, word, Signal::Add(1))?;
        stream.wait_signal(peer, word, 1)?;
        stream.get(peer, at(2)?, at(1)?)?;
        fabric.context().wait()?;
        assert_eq!(arrays.to_vec()?, [7 + me, 8 - me, 7 + me]);
        assert!(
            stream.put(peer, at(0)?, arrays.sym()).unwrap_err().to_string().contains("do not fit")
        );
        Ok(())
    });
}

/// The counts are of one rank's dependent trips to memory on gfx942, with eight ranks on a host.
///
/// A signal that comes late adds trips, and nothing takes any away. So the calls go on until one
/// has found its signals in time.
#[test]
fn a_small_all_reduce_takes_few_trips_to_memory() {
    const MOST_CALLS: usize = 1000;
    static TRIPS: std::sync::Mutex<Vec<u64>> = std::sync::Mutex::new(Vec::new());
    in_own_process(&[], || {
        OBSERVER.get_or_init(|| {
            |_, report| TRIPS.lock().unwrap().push(report.longest_path().round_trips)
        });
        let first_gpu = Some(Gpu::open(GpuKind::SimAmd, 0, &Code::Folder(code("gfx942"))).unwrap());
        for (ranks, most) in [(16, 30), (64, 45)].into_iter().take(1 + usize::from(is_full())) {
            let is_met = || TRIPS.lock().unwrap().iter().any(|&trips| trips <= most);
            let mut setup = Setup { first_gpu: first_gpu.clone(), ..setup(ranks / 8) };
            // A wait for room in a short ring adds trips too.
            setup.config.queue_depth = Config::default().queue_depth;
            setup.run(ranks, |fabric| {
                let (team, values) =
                    (team_of_all(fabric, Reduce::Ordered)?, fabric.heap().alloc::<f32>(2)?.sym());
                for _ in 0..MOST_CALLS {
                    fabric.context().stream_calls(None).collective(team, SUM, values, values)?;
                    fabric.context().wait()?;
                    if fabric.job().sum(is_met().into())? > 0 {
                        break;
                    }
                }
                Ok(())
            });
            assert!(is_met(), "trips at {ranks} ranks: {:?}", TRIPS.lock().unwrap());
            eprintln!("trips at {ranks} ranks: {:?}", std::mem::take(&mut *TRIPS.lock().unwrap()));
        }
    });
}
