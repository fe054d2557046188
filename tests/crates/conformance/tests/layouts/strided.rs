//! Puts and gets between two layouts.

use crate::interpreter;
use wavebell::layout::{Datatype, Element, Layout};
use wavebell::{Buffer, Config, Fabric, Family, Gpu, Scope, Shape};
use wavebell_conformance::layouts::Recipe;
use wavebell_conformance::layouts::random::Case;
use wavebell_core::layout::{LONG_RUN, Landing, Route};
use wavebell_core::{ErrorKind, Refusal};
use wavebell_kernels::layout::{RingArgs, StridedRing};
use wavebell_test_support::noise;

const ROUTES: [Route; 3] = [Route::Direct, Route::Packed, Route::Staged];
const SCOPES: [Scope; 3] = [Scope::Thread, Scope::Wave, Scope::Block];

/// Moves each rank's `from` to a neighbour's `to`, checks that, and returns the WQEs that it took.
fn ring(
    fabric: &mut Fabric,
    [to, from]: [&Case; 2],
    puts: bool,
    route: Route,
    scope: Scope,
) -> wavebell::Result<u64> {
    let lens = [to.len, from.len, 2 * (to.len + from.len + to.offsets.len()), 8, 1 << 20];
    let buffers = lens.map(|len| fabric.alloc(len as u64).unwrap());
    let [target, source, staging, signal, _] = buffers.each_ref().map(Buffer::region);
    let (me, ranks) = (fabric.rank().0, fabric.ranks());
    let background = noise(to.len, 99);
    buffers[0].write(0, &background)?;
    buffers[1].write(0, &noise(from.len, me.into()))?;
    let args = RingArgs {
        to: to.flat.place(&buffers[4], 0)?,
        from: from.flat.place(&buffers[4], to.flat.table_len())?,
        target,
        source,
        staging,
        signal,
        put: puts.into(),
        route: route as u32,
        scope: scope as u32,
    };
    let wqes =
        |fabric: &Fabric| fabric.counts().map_or(0, |counts| counts.wqes_by_nic.iter().sum());
    let (before, shape) = (wqes(fabric), Shape::new(1, fabric.gpu().wave_width() + 3));
    fabric.job().barrier()?;
    fabric.launch(StridedRing, shape, args)?;
    let sender = if puts { me + ranks - 1 } else { me + 1 } % ranks;
    let expected = to.scatter(&background, &from.gather(&noise(from.len, sender.into())));
    assert!(
        buffers[0].to_vec::<u8>().unwrap() == expected,
        "{puts} {route:?} {scope:?} {:?} {:?}",
        to.recipe,
        from.recipe
    );
    let taken = wqes(fabric) - before;
    buffers.into_iter().try_for_each(|buffer| fabric.free(buffer)).map(|()| taken)
}

/// Every way, direction and scope, with a random layout at one end or the other.
fn every_way(gpu: &Gpu, first_seed: u64) {
    for (family, &nic) in (0..).zip(Family::ALL) {
        let mut config = Config::default();
        (config.nic, config.queue_depth) = (nic, 16);
        config.timeout = std::time::Duration::from_secs(120);
        config.faults.push(format!("jitter,seed={first_seed}").parse().unwrap());
        wavebell::run_threads(2, gpu, &config, |fabric| {
            for way in 0..18 {
                let seed = first_seed + 18 * family + way as u64;
                let mut cases = (seed << 8..).map(|seed| Case::target(seed, None));
                let random = cases.find(|case| (20..300).contains(&case.offsets.len())).unwrap();
                let partner = random.partner(Element::U8, seed);
                let ends =
                    if (seed + family) % 4 < 2 { [&random, &partner] } else { [&partner, &random] };
                ring(fabric, ends, way % 2 == 0, ROUTES[way / 2 % 3], SCOPES[way / 6])?;
            }
            Ok(())
        })
        .unwrap();
    }
}

#[test]
fn random_layouts_arrive_by_every_route_on_the_cpu() {
    every_way(&Gpu::cpu(), 0);
    every_way(&Gpu::cpu_with_waves(32).unwrap(), 100);
}

#[test]
fn random_layouts_arrive_by_every_route_on_the_interpreter() {
    every_way(&interpreter(), 200);
}

#[test]
fn random_layouts_arrive_by_every_route_as_ptx() {
    if wavebell_test_support::full() {
        let code = wavebell::Code::Folder(wavebell_test_support::code("sm_90"));
        every_way(&Gpu::open(wavebell::GpuKind::SimNvidia, 0, &code).unwrap(), 200);
    }
}

fn vector(count: u64, run: u64) -> Case {
    Case::new(Recipe::Vector(count, run, run as i64 + 8, Recipe::Of(Element::U8).into()))
}

#[test]
fn a_put_takes_one_wqe_for_each_run_or_one_in_all() {
    // Runs of 300 and of 200 bytes end together 4 times, so they cut each other into 8 + 12 - 4.
    let (to, from) = (vector(8, 300), vector(12, 200));
    let gpu = Gpu::cpu_with_waves(4).unwrap();
    wavebell::run_threads(1, &gpu, &Config::default(), |fabric| {
        for (route, writes) in ROUTES.into_iter().zip([16, 8, 1]) {
            for scope in SCOPES {
                assert_eq!(
                    ring(fabric, [&to, &from], true, route, scope)?,
                    writes + 1,
                    "{route:?} {scope:?}"
                );
            }
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn with_peer_memory_only_the_signal_can_take_a_wqe() {
    let (to, from) = (vector(8, 300), vector(12, 200));
    let mut config = Config::default();
    config.peer_memory = true;
    wavebell::run_threads(2, &Gpu::cpu_with_waves(4).unwrap(), &config, |fabric| {
        for (route, scope) in ROUTES.into_iter().flat_map(|it| SCOPES.map(|scope| (it, scope))) {
            for puts in [true, false] {
                let wqes = ring(fabric, [&to, &from], puts, route, scope)?;
                assert!(wqes <= 1, "{wqes} for {puts} {route:?} {scope:?}");
            }
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn the_route_follows_the_length_of_the_runs() {
    let layout = |run: u64, stride: u64| -> Layout {
        let vector = Datatype::of(Element::U8).vector(64, run, stride as i64);
        vector.unwrap().flatten().unwrap().regular().unwrap()
    };
    let long = layout(LONG_RUN, 2 * LONG_RUN);
    let (dense, sparse) = (layout(8, 16), layout(LONG_RUN - 1, 4 * LONG_RUN));
    let puts =
        [(long, long), (long, dense), (sparse, long)].map(|(to, from)| Route::for_put(&to, &from));
    assert_eq!(puts, ROUTES);
    assert_eq!(puts.map(Route::landing), [Landing::InPlace, Landing::InPlace, Landing::Staged]);
    let gets =
        [(long, sparse), (dense, long), (long, dense)].map(|(to, from)| Route::for_get(&to, &from));
    assert_eq!(gets, ROUTES);
}

#[test]
fn a_put_between_unequal_or_into_overlapping_layouts_is_refused() {
    let twice = Case::new(Recipe::Vector(4, 6, 5, Recipe::Of(Element::U8).into()));
    for (to, refusal) in [(vector(5, 6), Refusal::SizesDiffer), (twice, Refusal::BlocksOverlap)] {
        let from = vector(4, 6);
        let put =
            |fabric: &mut Fabric| ring(fabric, [&to, &from], true, Route::Direct, Scope::Block);
        let Err(wavebell::Error::Kernel(failure)) =
            wavebell::run_threads(1, &Gpu::cpu(), &Config::default(), put)
        else {
            panic!("it was not refused");
        };
        assert_eq!(failure.error().kind(), ErrorKind::Refused(refusal));
    }
}
