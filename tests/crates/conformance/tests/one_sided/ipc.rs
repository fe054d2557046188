//! A GPU's own memory, as the caller's buffer and as peer memory: the shipped kernels on the
//! interpreter.
#![allow(unsafe_code)]

use crate::processes::in_processes;
use crate::registered::{GUARD, LEN, own};
use crate::setups::{INTERPRETER, Setup};
use serde_json::Value;
use std::sync::Arc;
use wavebell::build::Source;
use wavebell::{Code, Fabric, Gpu, GpuKind, Result, Shape};
use wavebell_kernels::peer_copy::{PeerCopy, Work};
use wavebell_test_support::{
    code, json_lines, load_interpreter, noise, program, succeed, wavebell_on_interpreter,
};

fn open(ordinal: u32) -> Gpu {
    load_interpreter();
    Gpu::open(GpuKind::Amd, ordinal, &Code::Build(Source::shipped())).unwrap()
}

/// Each rank puts the second half of a slice of its own allocation into the first half at the next
/// rank. Returns the bytes that its NIC moved, if they are counted.
fn pass_on(fabric: &mut Fabric, ordinal: u32) -> Result<Option<u64>> {
    let (me, ranks) = (fabric.rank().0, fabric.ranks());
    let (first, (start, whole)) = (4100 + 4 * me as usize, own(fabric, ordinal as i32)?);
    // SAFETY: the bytes lie within those of `own`, which are never freed.
    let array = unsafe { fabric.heap().register(start.wrapping_add(first).cast::<f32>(), 1200) }?;
    whole.write(first as u64 + 2400, &noise(2400, me.into()))?;
    let [to, from] = [0, 600].map(|first| array.sym().part(first, 600).unwrap());
    let work = Work { to, from, times: fabric.alloc(16)?.region(), calls: 1 };
    fabric.launch(PeerCopy, Shape::new(1, 64), work)?;
    fabric.heap().free(array)?;

    let mut expected = vec![GUARD; LEN];
    let halves = [(me + ranks - 1) % ranks, me].map(|rank| noise(2400, rank.into()));
    expected[first..][..4800].copy_from_slice(&halves.concat());
    assert!(whole.to_vec::<u8>()? == expected);
    Ok(fabric.counts().map(|counts| counts.bytes))
}

#[test]
fn a_slice_of_device_memory_is_reached_and_its_guard_bytes_are_not() {
    let _alone = INTERPRETER.lock();
    for peer_memory in [false, true] {
        let mut setup = Setup { gpu: open(0), ..Setup::plain() };
        setup.config.peer_memory = peer_memory;
        for bytes in setup.run(2, |fabric| pass_on(fabric, 0)).into_iter().flatten() {
            assert_eq!(bytes, if peer_memory { 0 } else { 2400 });
        }
    }
}

#[test]
fn another_process_reaches_it_through_ipc() {
    in_processes(2, &[], |job| {
        let (job, gpu, mut config) = (Arc::new(job), open(0), Setup::plain().config);
        for (peer_memory, bytes) in [(false, 2400), (true, 0)] {
            config.peer_memory = peer_memory;
            let mut fabric = Fabric::connect(job.clone(), &gpu, &config).unwrap();
            assert_eq!(pass_on(&mut fabric, 0).unwrap(), Some(bytes));
            fabric.close().unwrap();
        }
    });
}

#[test]
fn a_thread_on_another_gpu_reaches_it_through_peer_access() {
    in_processes(1, &[("WAVEBELL_STANDIN_DEVICES", "2")], |_| {
        let (gpus, mut config) = ([0, 1].map(open), Setup::plain().config);
        config.peer_memory = true;
        let jobs = wavebell::job::Job::threads(2, &Default::default()).unwrap();
        std::thread::scope(|scope| {
            for ((ordinal, gpu), job) in (0..).zip(&gpus).zip(jobs) {
                let config = &config;
                scope.spawn(move || {
                    job.set_timeout(config.timeout);
                    let mut fabric = Fabric::connect(job, gpu, config).unwrap();
                    assert_eq!(pass_on(&mut fabric, ordinal).unwrap(), Some(0));
                    fabric.close().unwrap();
                });
            }
        });
    });
}

#[test]
fn a_pointer_that_is_not_the_gpus_or_a_range_past_its_allocation_is_refused() {
    Setup { gpu: open(0), ..Setup::plain() }.run(1, |fabric| {
        let ((start, _), mut host) = (own(fabric, 0)?, [0u8; 8]);
        for (start, why) in [
            (host.as_mut_ptr(), "not memory of the GPU"),
            (start.wrapping_add(LEN - 7), "leave their allocation"),
        ] {
            // SAFETY: both are refused unread.
            let error = unsafe { fabric.register(start, 8) }.unwrap_err();
            assert!(error.is_usage() && error.to_string().contains(why), "{error}");
        }
        Ok(())
    });
}

/// The lines that two processes print, and what the stand-in said.
fn in_two_processes(arguments: &str, peers: &str) -> (Vec<Value>, String) {
    let mut command = wavebell_on_interpreter();
    command.args(["launch", "-n", "2", "--"]).arg(program()).args(arguments.split_whitespace());
    command.args(["--gpu", "amd", "--json", "--timeout", "300", "--code"]).arg(code("gfx942"));
    let output = succeed(command.env("WAVEBELL_STANDIN_PEERS", peers));
    (json_lines(&output), String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn peer_memory_is_the_gpus_unless_gpus_cannot_map_it_or_a_soft_nic_has_work() {
    for (peers, memory) in [("1", "gpu"), ("0", "host")] {
        let bench = "bench peer-copy --sizes 4K --requests 2 --repeats 1";
        let (lines, said) = in_two_processes(bench, peers);
        assert_eq!(lines[0]["memory"], memory);
        assert!(lines[0]["of_memcpy"].as_f64().unwrap() > 0.0);
        assert_eq!((&lines[1]["wqes"], &lines[1]["verified"]), (&0.into(), &true.into()));
        assert_eq!(said.contains("hip stand-in"), peers == "0", "{said}");
    }
    let mut command = wavebell_on_interpreter();
    let bench = "bench peer-copy --sizes 4K --requests 2 --repeats 1 --ranks 4 --hosts 2 --gpu amd \
                 --json --timeout 300 --code";
    command.args(bench.split_whitespace()).arg(code("gfx942"));
    assert_eq!(json_lines(&succeed(&mut command))[0]["memory"], "host");
}

#[test]
fn moe_holds_over_ipc() {
    let run =
        "run moe --peer-memory --tokens 5 --hidden 136 --experts 6 --top-k 3 --rounds 2 --fp8";
    let (lines, said) = in_two_processes(run, "1");
    let summary = lines.last().unwrap();
    assert_eq!((&summary["wqes"], &summary["verified"]), (&0.into(), &true.into()));
    assert!(!said.contains("hip stand-in"), "{said}");
}
