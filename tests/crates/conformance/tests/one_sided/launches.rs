//! Launches of several dimensions, large ones on the CPU, and what a kernel tells the host.

use crate::setups::{Setup, in_every_setup};
use wavebell::{Config, Gpu, Rank, Shape, run_threads};
use wavebell_one_sided_kernel::launches::*;
use wavebell_test_support::{in_own_process, noise};

in_every_setup!(
    every_thread_finds_its_place_in_three_dimensions,
    waves_and_threads_have_channels_of_their_own
);

fn census(setup: &Setup, ranks: u32, grid: [u32; 3], block: [u32; 3]) {
    let sizes = [0, 1, 2].map(|axis| grid[axis] * block[axis]);
    let all = u64::from(sizes.iter().product::<u32>());
    setup.run(ranks, |fabric| {
        let (counts, barrier) = (fabric.heap().alloc::<u64>(all + 1)?, fabric.heap().alloc(2)?);
        fabric.launch(Census, Shape::dim3(grid, block), [counts.sym(), barrier.sym()])?;
        assert!(counts.to_vec()? == vec![all; all as usize + 1]);
        Ok(())
    });
}

fn every_thread_finds_its_place_in_three_dimensions(setup: &Setup) {
    census(setup, 1, [2, 1, 3], [5, 3, 2]);
}

#[test]
fn the_cpu_holds_64_blocks_of_256_threads_for_each_of_several_ranks() {
    census(&Setup::plain(), 3, [16, 4, 1], [32, 8, 1]);
}

fn waves_and_threads_have_channels_of_their_own(setup: &Setup) {
    let waves = setup.threads.div_ceil(setup.gpu.wave_width());
    setup.run(4, |fabric| {
        let team = fabric.heap().team(&[0, 1, 2, 3].map(Rank), waves + 1)?.handle();
        let values = fabric.heap().alloc::<u8>(u64::from(waves + 1) * ITEMS)?;
        let mine = |rank| noise(values.len() as usize, rank);
        values.write(0, &mine(fabric.rank().0.into()))?;
        fabric.launch(
            Scoped,
            Shape::new(1, setup.threads),
            ScopedArgs { team, values: values.sym() },
        )?;
        let greater =
            |a: Vec<u8>, b: Vec<u8>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        assert_eq!(Some(values.to_vec()?), (0..4).map(mine).reduce(greater));
        Ok(())
    });
}

#[test]
fn an_index_out_of_bounds_is_a_sentence_with_its_place() {
    let launched = run_threads(1, &Gpu::cpu(), &Config::default(), |fabric| {
        let values = fabric.heap().alloc::<u64>(23)?;
        fabric.launch(Talk, Shape::dim3([2, 2, 1], [3, 2, 1]), [values.sym().none(), values.sym()])
    });
    let text = format!("{:?}", launched.unwrap_err());
    let (start, end) = text.split_once("launches.rs:").unwrap_or_else(|| panic!("{text}"));
    assert!(start.starts_with(
        "rank 0 failed: refused: index 23 does not lie within its buffer of 23 items, at "
    ));
    assert!(end.contains(", in thread (2, 1) of block (1, 1) of the kernel talk"), "{text}");
}

#[test]
fn a_kernel_prints_and_the_host_says_when_lines_are_lost() {
    let printed = in_own_process(&[], || {
        let gpus = [crate::setups::on_interpreter(), crate::setups::on_ptx_interpreter()];
        for setup in
            gpus.into_iter().filter_map(|setups| setups.into_iter().next()).chain([Setup::plain()])
        {
            setup.run(1, |fabric| {
                let lines = fabric.heap().alloc::<u64>(5000)?.sym();
                fabric.launch(Talk, Shape::new(1, 1), [lines.part(0, 2)?, lines])?;
                fabric.launch(Talk, Shape::new(1, 1), [lines, lines])
            });
        }
    });
    let Some(printed) = printed else { return };
    let first = "line 0 of rank 0: -3, 0.5, true, größer\nline 1 of rank 0: -2, 0.5, false, größer\nline 0 ";
    let gpus = if wavebell_test_support::is_full() { 3 } else { 1 };
    assert_eq!(printed.matches(first).count(), gpus, "{printed:.400}");
    assert_eq!(printed.matches("rank 0 has printed more than is kept").count(), gpus);
}

/// The NIC has stalled, so the first wait never ends. The trace says what was posted until then.
#[test]
fn a_quiet_posts_to_every_peer_before_it_waits_for_any() {
    let mut setup = Setup::plain();
    setup.config.faults.push("stall,rank=0,after=0".parse().unwrap());
    (setup.config.transport, setup.config.qps) = (Some(wavebell::TransportKind::Soft), 1);
    (setup.config.timeout, setup.config.queue_depth) = (std::time::Duration::from_millis(20), 64);
    let trace = tempfile::NamedTempFile::new().unwrap();
    setup.config.trace = Some(trace.path().into());
    setup.run(4, |fabric| {
        let word = fabric.heap().alloc::<u64>(1)?.sym();
        assert!(
            fabric.rank() != Rank(0) || fabric.launch(PutToAll, Shape::new(1, 1), word).is_err()
        );
        Ok(())
    });
    let trace: serde_json::Value = serde_json::from_reader(trace).unwrap();
    let events = trace.as_array().or(trace["traceEvents"].as_array()).unwrap();
    let times = |name: &str| {
        let named = events
            .iter()
            .filter(|event| event["name"].as_str().is_some_and(|it| it.starts_with(name)));
        named.filter_map(|event| event["ts"].as_f64()).collect::<Vec<_>>()
    };
    let (posts, waits) = (times("post"), times("wait"));
    assert_eq!((posts.len(), waits.len()), (8, 4), "{trace}");
    assert!(posts.iter().all(|post| waits.iter().all(|wait| post <= wait)), "{trace}");
}
