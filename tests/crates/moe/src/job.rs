//! A job whose ranks are threads of this process.

use std::time::Duration;
use wavebell::job::{Job, Options};
use wavebell::{Config, Context, Family, Gpu, Rank, Result};

#[derive(Clone, Debug)]
pub struct Setup {
    pub ranks: u32,
    pub hosts: u32,
    pub config: Config,
    /// Whether a rank is connected only to its own host, and to the rank with its number on the others.
    pub rails_only: bool,
    /// Where rank 0 runs, and where the others do.
    pub gpus: [Gpu; 2],
}

impl Setup {
    /// Ranks on the CPU, which map each other's memory within a host.
    pub fn new(ranks: u32, hosts: u32) -> Self {
        let mut config = Config::default();
        (config.nic, config.peer_memory, config.timeout) =
            (Family::Mlx5, true, Duration::from_secs(60));
        config.connections = wavebell::Connections::Remote;
        Self { ranks, hosts, config, rails_only: false, gpus: [Gpu::cpu(), Gpu::cpu()] }
    }

    /// Runs `work` on every rank, none of which leaves before all are done.
    pub fn run<T: Send>(&self, work: impl Fn(&Context) -> Result<T> + Sync) -> Vec<T> {
        let (size, done) = (self.ranks / self.hosts, std::sync::Barrier::new(self.ranks as usize));
        let rank = |job: Job| {
            job.set_timeout(Duration::from_secs(600));
            let (me, mut config) = (job.rank().0, self.config.clone());
            let is_peer = |rank: &u32| rank / size == me / size || rank % size == me % size;
            config.peers =
                self.rails_only.then(|| (0..self.ranks).filter(is_peer).map(Rank).collect());
            let context = Context::connect(job, &self.gpus[usize::from(me != 0)], &config).unwrap();
            let result =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&context).unwrap()));
            // A rank that has failed leaves at once, which ends the others' waits.
            let context = result.is_ok().then_some(context);
            done.wait();
            drop(context);
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        std::thread::scope(|scope| {
            let jobs =
                Job::threads(self.ranks, &Options::default().with_hosts(self.hosts)).unwrap();
            let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(|| rank(job))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }
}
