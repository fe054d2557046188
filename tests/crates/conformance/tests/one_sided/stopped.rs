//! A job that is stopped, as by Ctrl-Z, while its kernels wait.

use crate::setups::Setup;
use std::process::Command;
use std::sync::Barrier;
use std::time::Duration;
use wavebell::{Code, Gpu, GpuKind, Rank, Signal};
use wavebell_test_support::{code, in_own_process, succeed};

/// Each kernel's clock runs on through the stop, and its signal comes from a launch after that.
#[test]
fn a_kernel_waits_out_a_stop_that_is_longer_than_its_timeout() {
    in_own_process(&[], || {
        let open = |kind, arch| Gpu::open(kind, 0, &Code::Folder(code(arch))).unwrap();
        let gpus = [Gpu::cpu(), open(GpuKind::SimAmd, "gfx942"), open(GpuKind::SimNvidia, "sm_90")];
        let all = Barrier::new(2 * gpus.len() + 1);
        let job = |gpu: Gpu| {
            let mut setup = Setup { first_gpu: Some(gpu), ..Setup::plain() };
            setup.config.timeout = Duration::from_secs(4);
            setup.run(2, |fabric| {
                let word = fabric.heap().alloc(1)?.sym();
                let (is_first, stream) =
                    (fabric.rank() == Rank(0), fabric.context().stream_calls(None));
                // This also loads the kernel.
                stream.wait_signal(Rank(0), word, 0).and_then(|()| fabric.context().wait())?;
                all.wait();
                if is_first {
                    stream.wait_signal(Rank(1), word, 1)?;
                }
                all.wait();
                if !is_first {
                    stream.signal(Rank(0), word, Signal::Set(1))?;
                }
                fabric.context().drain()
            })
        };
        std::thread::scope(|scope| {
            gpus.into_iter().for_each(|gpu| drop(scope.spawn(|| job(gpu))));
            all.wait();
            let stop = "sleep 0.3; kill -STOP $PPID; sleep 5; kill -CONT $PPID; sleep 0.3";
            succeed(Command::new("sh").args(["-c", stop]));
            all.wait();
        });
    });
}
