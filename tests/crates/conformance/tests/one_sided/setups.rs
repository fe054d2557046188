//! The jobs that every test of a kernel runs in.

use std::sync::OnceLock;
use std::time::Duration;
use wavebell::build::Source;
use wavebell::job::{Job, Options};
use wavebell::{Code, Config, Fabric, Family, Gpu, GpuKind, Result, Shape};
use wavebell_test_support::{full, is_full, load_interpreter, root};

#[derive(Clone, Debug)]
pub struct Setup {
    pub gpu: Gpu,
    /// Where rank 0 runs, if not where the others do.
    pub first_gpu: Option<Gpu>,
    pub config: Config,
    pub hosts: u32,
    pub blocks: u32,
    pub threads: u32,
}

impl Setup {
    pub fn plain() -> Self {
        let mut config = Config::default();
        (config.qps, config.queue_depth, config.timeout) = (2, 8, Duration::from_secs(300));
        Self { gpu: Gpu::cpu(), first_gpu: None, config, hosts: 1, blocks: 1, threads: 2 }
    }

    pub fn shape(&self) -> Shape {
        Shape::new(self.blocks, self.threads)
    }

    /// Runs `work` on `ranks` threads, none of which leaves before all are done.
    pub fn run<T: Send>(
        &self,
        ranks: u32,
        work: impl Fn(&mut Fabric) -> Result<T> + Sync,
    ) -> Vec<T> {
        println!("{ranks} ranks in {self:?}");
        let options = Options::default().with_hosts(self.hosts.min(ranks));
        let rank = |job: Job| {
            job.set_timeout(Duration::from_secs(600));
            let gpu = self.first_gpu.as_ref().filter(|_| job.rank().0 == 0).unwrap_or(&self.gpu);
            let mut fabric = Fabric::connect(job, gpu, &self.config)?;
            let value = work(&mut fabric)?;
            fabric.job().barrier()?;
            Result::<T>::Ok(value)
        };
        std::thread::scope(|scope| {
            let jobs = Job::threads(ranks, &options).unwrap().into_iter();
            let threads: Vec<_> = jobs.map(|job| scope.spawn(|| rank(job).unwrap())).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
}

pub fn is_soft() -> bool {
    std::env::var("WAVEBELL_TRANSPORT").ok().is_none_or(|name| name == "soft")
}

/// Each NIC under jitter, then peer memory alone, and then beside the queues.
fn on(gpus: [&Gpu; 2]) -> Vec<Setup> {
    let paths = Family::ALL.iter().map(|&nic| (nic, false, 1));
    let paths = paths.chain([(Family::Mlx5, true, 1), (Family::Ionic, true, 2)]);
    let setup = |(number, (nic, peer_memory, hosts)): (usize, _)| {
        let mut setup = Setup { gpu: gpus[number % 2].clone(), hosts, ..Setup::plain() };
        (setup.config.nic, setup.config.peer_memory) = (nic, peer_memory);
        // Only the soft NIC takes faults.
        if is_soft() {
            setup.config.faults.push(format!("jitter,seed={number}").parse().unwrap());
        }
        // The last wave is short, unless waves have one lane.
        (setup.blocks, setup.threads) = (2, (setup.gpu.wave_width() * 9).div_ceil(8));
        setup
    };
    // Connecting takes seconds in the guest, so by default a real transport gets two of them.
    let wanted = |(number, _): &(usize, _)| is_soft() || is_full() || number % 3 == 1;
    paths.enumerate().filter(wanted).map(setup).collect()
}

pub fn on_cpu() -> Vec<Setup> {
    on([&Gpu::cpu_with_waves(4).unwrap(), &Gpu::cpu()])
}

fn code() -> Code {
    Code::Build(Source::manifest(root().join("tests/kernels/one-sided/Cargo.toml")))
}

pub fn on_interpreter() -> Vec<Setup> {
    static GPU: OnceLock<Gpu> = OnceLock::new();
    if !full() {
        return Vec::new();
    }
    let gpu = GPU.get_or_init(|| {
        load_interpreter();
        Gpu::open(GpuKind::Amd, 0, &code()).unwrap()
    });
    on([gpu, gpu])
}

pub fn on_ptx_interpreter() -> Vec<Setup> {
    static GPU: OnceLock<Gpu> = OnceLock::new();
    if !full() {
        return Vec::new();
    }
    let gpu = GPU.get_or_init(|| Gpu::open(GpuKind::SimNvidia, 0, &code()).unwrap());
    on([gpu, gpu])
}

/// Makes three tests of each function of a [`Setup`].
macro_rules! in_every_setup {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn on_cpu() {
                crate::setups::on_cpu().iter().for_each(super::$name);
            }

            #[test]
            fn on_interpreter() {
                // Its compute units hold one job at a time.
                let _alone = crate::setups::INTERPRETER.lock();
                crate::setups::on_interpreter().iter().for_each(super::$name);
            }

            #[test]
            fn on_interpreter_of_ptx() {
                let _alone = crate::setups::INTERPRETER.lock();
                crate::setups::on_ptx_interpreter().iter().for_each(super::$name);
            }
        }
    )*};
}
pub(crate) use in_every_setup;

pub static INTERPRETER: std::sync::Mutex<()> = std::sync::Mutex::new(());
