//! Starting the ranks of `run` and `bench`, and finding where a failure began.
//!
//! Under a launcher this process is one rank. Otherwise it starts itself once for each rank, or,
//! where ranks must share a GPU, a thread for each, since processes would take turns on it.

use super::options::JobOptions;
use super::problem::{Problem, Result, note, print};
use serde::{Deserialize, Serialize};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use wavebell::job::{self, Job, Launch, Outcome};
use wavebell::{Config, Gpu, GpuKind, Rank, Running};

/// Set for the ranks that this command starts, which report to it instead of printing.
const HAS_PARENT: &str = "WAVEBELL_REPORT_TO_PARENT";
const DEFAULT_RANKS: u32 = 2;
/// How long ranks wait for each other on the host, where one may be reading or writing a file,
/// unless `--timeout` says. A rank that ends is noticed at once in any case.
const HOST_TIMEOUT: Duration = Duration::from_secs(600);
/// The least that they wait, as processes take a while to start.
const LEAST_HOST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a rank has to work with.
pub struct Context<'a> {
    pub job: Arc<Job>,
    pub gpu: &'a Gpu,
    pub config: Config,
}

/// What every rank of a job does.
pub trait Program: Sync {
    fn options(&self) -> &JobOptions;
    /// Refuses bad input before any rank starts.
    fn check(&self, ranks: u32) -> Result<()>;
    /// Returns the lines of results. Those of rank 0 are printed.
    fn run(&self, context: &Context<'_>) -> Result<Vec<String>>;
}

/// How a rank ended.
#[derive(Serialize, Deserialize)]
enum Report {
    Done(Vec<String>),
    /// The failure began here.
    Began(Problem),
    /// It began at another rank, as the job showed, or at first hand a queue pair.
    Followed {
        cause: String,
        first_hand: bool,
    },
}

/// Waits for a launch, calling `tick` now and then. If another rank fails meanwhile, the kernel's
/// waits are cut short.
pub fn watch(mut running: Running<'_>, mut tick: impl FnMut()) -> Result<()> {
    let mut pause = Duration::from_micros(100);
    while !running.is_done()? {
        if running.job().check().is_err() {
            running.cancel();
            break;
        }
        tick();
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(20));
    }
    Ok(running.wait()?)
}

/// Runs one rank. If it fails, the other ranks are told where that began.
fn act(program: &dyn Program, job: &Arc<Job>, gpu: impl FnOnce(&Job) -> Result<Gpu>) -> Report {
    let options = program.options();
    job.set_timeout(
        options.timeout.map_or(HOST_TIMEOUT, |timeout| timeout.max(LEAST_HOST_TIMEOUT)),
    );
    let run =
        |gpu| program.run(&Context { job: Arc::clone(job), gpu: &gpu, config: options.config() });
    let me = job.rank();
    match gpu(job).and_then(run) {
        Ok(lines) => Report::Done(lines),
        Err(Problem::Echo { rank, message }) => match job.check() {
            Err(known) => Report::Followed { cause: known.to_string(), first_hand: false },
            Ok(()) => {
                let detail = format!("does not answer; rank {me} has this: {message}");
                job.abort(Rank(rank), &detail);
                Report::Followed { cause: format!("rank {rank} {detail}"), first_hand: true }
            }
        },
        Err(Problem::Failed(message)) => {
            let detail = format!("failed: {message}");
            job.abort(me, &detail);
            Report::Began(Problem::Cause(format!("rank {me} {detail}")))
        }
        Err(problem) => {
            job.abort(me, "refused its input");
            Report::Began(problem)
        }
    }
}

/// Under a launcher, one rank first_hand for a failed job: the lowest but for the cause, which may be
/// dead. The others stay a moment, since a launcher may end all ranks when the first one fails.
fn speak_for(job: &Job) -> Result<ExitCode> {
    let Err(known) = job.check() else { return Ok(ExitCode::FAILURE) };
    let speaker = Rank(u32::from(known.rank() == Some(Rank(0)) && job.size() > 1));
    if job.rank() == speaker {
        return Err(Problem::Cause(known.to_string()));
    }
    std::thread::sleep(Duration::from_millis(500));
    Ok(ExitCode::FAILURE)
}

/// The job's results, or the one problem that the others follow from.
fn conclude(reports: Vec<Report>) -> Result<ExitCode> {
    let first = reports.into_iter().min_by_key(|report| match report {
        Report::Began(_) => 0,
        Report::Followed { first_hand, .. } => 2 - u8::from(*first_hand),
        Report::Done(_) => 3,
    });
    match first {
        Some(Report::Began(problem)) => Err(problem),
        Some(Report::Followed { cause, .. }) => Err(Problem::Cause(cause)),
        Some(Report::Done(lines)) => lines.iter().try_for_each(print).map(|()| ExitCode::SUCCESS),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn job_options(options: &JobOptions) -> job::Options {
    let mut job = job::Options::default().with_ranks(options.ranks).with_hosts(options.hosts);
    job.timeout = options.timeout.map_or(job.timeout, |timeout| timeout.max(LEAST_HOST_TIMEOUT));
    job
}

/// Chooses the GPU, and says why if `aloud`.
fn choose(options: &JobOptions, aloud: bool) -> Result<(GpuKind, u32)> {
    options.check_transport()?;
    let (kind, count, gpu) = options.choose_gpu()?;
    gpu.into_iter().filter(|_| aloud).for_each(note);
    Ok((kind, count))
}

fn as_rank(program: &dyn Program) -> Result<ExitCode> {
    let (options, has_parent) = (program.options(), std::env::var_os(HAS_PARENT).is_some());
    let job = Job::join(&job_options(options)).map(Arc::new).map_err(Problem::from);
    let report = match &job {
        Err(Problem::Echo { message, .. }) => {
            Report::Followed { cause: message.clone(), first_hand: true }
        }
        Err(problem) => Report::Began(problem.clone()),
        Ok(job) => {
            let first = job.rank() == Rank(0);
            let report = act(program, job, |job| {
                options.config().check(job.size())?;
                program.check(job.size())?;
                let (kind, count) = choose(options, first && !has_parent)?;
                Ok(Gpu::open(kind, job.local_rank() % count, &options.code())?)
            });
            if matches!(report, Report::Done(_)) && !first {
                Report::Done(Vec::new())
            } else {
                report
            }
        }
    };
    if has_parent {
        print(serde_json::to_string(&report).map_err(Problem::failed)?)?;
        return Ok(if matches!(report, Report::Done(_)) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        });
    }
    match (&report, job) {
        (Report::Began(Problem::Cause(_)) | Report::Followed { .. }, Ok(job)) => speak_for(&job),
        _ => conclude(vec![report]),
    }
}

/// What `rank` reported, or what its end says if it could not report.
fn report_of(outcome: &Outcome, rank: Rank) -> Report {
    let last_line = outcome.stdout(rank).trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    serde_json::from_slice(last_line.unwrap_or_default()).unwrap_or_else(|_| {
        let status = outcome.statuses()[rank.index()];
        let cause = match status.signal() {
            Some(signal) => format!("rank {rank} was killed by signal {signal}"),
            None => format!("rank {rank} ended without a result ({status})"),
        };
        // The launcher itself ends the ranks that outstay a failure.
        match outcome.first_failure() == Some(rank) && status.signal().is_some() {
            true => Report::Began(Problem::Cause(cause)),
            false => Report::Followed { cause, first_hand: false },
        }
    })
}

fn as_processes(ranks: u32) -> Result<ExitCode> {
    let program = std::env::current_exe()
        .map_err(|error| Problem::failed(format_args!("cannot find this program: {error}")))?;
    let launch = Launch::new(ranks, program).args(std::env::args_os().skip(1)).env(HAS_PARENT, "1");
    let outcome = launch.grace(Duration::from_secs(1)).capture_stdout().run()?;
    if outcome.interrupted().is_some() {
        note("interrupted");
        return Ok(outcome.exit_code().into());
    }
    conclude((0..ranks).map(|rank| report_of(&outcome, Rank(rank))).collect())
}

fn as_threads(program: &dyn Program, ranks: u32, kind: GpuKind, count: u32) -> Result<ExitCode> {
    let options = program.options();
    let jobs = Job::threads(ranks, &job_options(options))?;
    let open = |ordinal| Gpu::open(kind, ordinal, &options.code());
    let gpus = (0..count.min(ranks)).map(open).collect::<wavebell::Result<Vec<_>>>()?;
    conclude(std::thread::scope(|scope| {
        let start = |(job, gpu): (Job, &Gpu)| {
            let gpu = gpu.clone();
            scope.spawn(move || act(program, &Arc::new(job), |_| Ok(gpu)))
        };
        let threads: Vec<_> = jobs.into_iter().zip(gpus.iter().cycle()).map(start).collect();
        let finish = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(finish).collect()
    }))
}

/// Streams share a few hardware queues by default, and a kernel that stands behind a waiting one
/// would keep that waiting. The runtimes read these when they start.
#[allow(unsafe_code)]
fn ask_for_hardware_queues() {
    for name in ["CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"] {
        if std::env::var_os(name).is_none() {
            // SAFETY: the command has not started a thread yet.
            unsafe { std::env::set_var(name, "32") };
        }
    }
}

pub fn run(program: &dyn Program) -> Result<ExitCode> {
    if Job::launched() {
        return as_rank(program);
    }
    let options = program.options();
    let ranks = options.ranks.unwrap_or(DEFAULT_RANKS);
    if !(1..=job::MAX_LOCAL_RANKS).contains(&ranks) {
        return Err(Problem::usage(format_args!(
            "--ranks: must be from 1 to {}, not {ranks}",
            job::MAX_LOCAL_RANKS
        )));
    }
    options.config().check(ranks)?;
    program.check(ranks)?;
    ask_for_hardware_queues();
    match choose(options, true)? {
        (kind, count) if kind != GpuKind::Cpu && count < ranks => {
            as_threads(program, ranks, kind, count)
        }
        _ => as_processes(ranks),
    }
}
