//! Starting the ranks of `run` and `bench`, and finding where a failure began.
//!
//! Under a launcher this process is one rank. Otherwise it starts itself once for each rank, or,
//! where ranks must share a GPU, a thread for each, since processes would take turns on it.

use super::cause::{Report, conclude, tell};
use super::demand::Demand;
use super::options::JobOptions;
use super::problem::{Problem, Result, note, print};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;
use wavebell::inspect::cause::{Cause, Symptom, Verdict};
use wavebell::job::{self, Job, Launch, Outcome, UniqueId};
use wavebell::{Config, Gpu, GpuKind, Rank, Running};

/// Set for the ranks that this command starts, which report to it instead of printing.
const HAS_PARENT: &str = "WAVEBELL_REPORT_TO_PARENT";
/// Set for a [`child`], which dies with its parent.
const IS_CHILD: &str = "WAVEBELL_HAS_GUARDIAN";
/// The rank and the unique id with which a [`child`] joins another job than its launcher's.
const CHILDS_JOB: &str = "WAVEBELL_JOB_OF_CHILD";
const OPEN_MPI_RANK: &str = "OMPI_COMM_WORLD_RANK";
const DEFAULT_RANKS: u32 = 2;
/// The shortest time for which a rank may be silent on the host, since processes take a while to
/// start. A rank that is busy is waited for without a limit: its own waits all have one.
const LEAST_HOST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the ranks of a failed job have to report why.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// How long they have if they write a trace too, or if waiting costs nothing.
const LONG_GRACE: Duration = Duration::from_secs(10);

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
    /// The memory that it needs, once it has passed the check.
    fn demand(&self, ranks: u32) -> Result<Demand>;
    /// Returns the lines of results. Those of rank 0 are printed.
    fn run(&self, context: &Context<'_>) -> Result<Vec<String>>;
}

/// Waits for a launch, calling `tick` now and then.
pub fn watch(mut running: Running<'_>, mut tick: impl FnMut()) -> Result<()> {
    let (job, mut pause) = (running.job(), Duration::from_micros(100));
    while !running.is_done()? {
        tick();
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(20));
    }
    running.wait().map_err(|error| announce(job, error))
}

/// Waits for the launches of `context`, as [`watch`] does for a fabric's.
pub fn watch_context(context: &wavebell::Context) -> Result<()> {
    context.wait().map_err(|error| announce(context.job(), error))
}

/// The others hear of the cause before this rank's queue pairs go, and fail their requests.
fn announce(job: &Job, error: wavebell::Error) -> Problem {
    let problem = Problem::from(error);
    drop(Report::of(job, problem.clone()));
    problem
}

/// Runs one rank. If it fails, the other ranks are told where that began.
fn run_rank(
    program: &dyn Program,
    job: &Arc<Job>,
    gpu: impl FnOnce(&Job) -> Result<Gpu>,
) -> Report {
    let options = program.options();
    job.set_timeout(options.config().timeout.max(LEAST_HOST_TIMEOUT));
    let run =
        |gpu| program.run(&Context { job: Arc::clone(job), gpu: &gpu, config: options.config() });
    match gpu(job).and_then(run) {
        Ok(lines) => Report::Done(if job.rank() == Rank(0) { lines } else { Vec::new() }),
        Err(problem) => Report::of(job, problem),
    }
}

/// Leaves another rank the time to print the cause. Open MPI's launcher ends the job when the first
/// rank exits with an error, so there a long wait delays nothing and a short one could lose the cause.
fn wait_for_the_report() {
    let is_open_mpi = std::env::var_os(OPEN_MPI_RANK).is_some();
    std::thread::sleep(if is_open_mpi { LONG_GRACE } else { FAILURE_GRACE });
}

/// Under a launcher, one rank prints the cause of a failed job: rank 0, unless the others blame it,
/// since it may be dead. The rest wait a moment, since a launcher may kill all ranks when the first
/// one exits with an error.
fn report_under_launcher(job: &Job, as_json: bool) -> Result<ExitCode> {
    let speaker =
        |cause: &Cause| Rank((cause.rank() == Rank(0) && !cause.admitted && job.size() > 1).into());
    if let Some(cause) = Cause::known_to(job).filter(|cause| job.rank() == speaker(cause)) {
        return tell(&cause, &[], as_json);
    }
    wait_for_the_report();
    Ok(ExitCode::FAILURE)
}

pub fn job_options(options: &JobOptions) -> job::Options {
    let mut job = job::Options::default().with_ranks(options.ranks).with_hosts(options.hosts);
    job.busy_timeout = Some(Duration::MAX);
    job.timeout = options.timeout().map_or(job.timeout, |timeout| timeout.max(LEAST_HOST_TIMEOUT));
    job
}

/// Chooses the GPU, and says why if `announce`.
fn choose(options: &JobOptions, announce: bool) -> Result<(GpuKind, u32)> {
    options.check_transport()?;
    let (kind, count, gpu) = options.choose_gpu()?;
    gpu.into_iter().filter(|_| announce).for_each(note);
    Ok((kind, count))
}

/// Checks the settings and the memory of a job, of whose `ranks` this machine has `here`, and
/// chooses the GPU.
fn admit(program: &dyn Program, ranks: u32, here: u32, announce: bool) -> Result<(GpuKind, u32)> {
    let (options, config) = (program.options(), program.options().config());
    config.check(ranks)?;
    program.check(ranks)?;
    let (kind, count) = choose(options, announce)?;
    if here > 0 {
        program.demand(ranks)?.check(&config, kind, ranks, here)?;
    }
    Ok((kind, count))
}

fn join(options: &job::Options) -> Result<Job> {
    let Ok(text) = std::env::var(CHILDS_JOB) else { return Ok(Job::join(options)?) };
    let parse = |(rank, id): (&str, &str)| Some((Rank(rank.parse().ok()?), hex::decode(id).ok()?));
    let damaged = || Problem::usage(format_args!("{CHILDS_JOB} is damaged"));
    let (rank, id) = text.split_once(' ').and_then(parse).ok_or_else(damaged)?;
    Ok(Job::with_id(&UniqueId::from_bytes(&id)?, rank, options)?)
}

fn as_rank(program: &dyn Program) -> Result<ExitCode> {
    let (options, has_parent) = (program.options(), std::env::var_os(HAS_PARENT).is_some());
    let job = join(&job_options(options)).map(Arc::new);
    let report = match job.as_ref().map_err(Problem::clone) {
        Err(Problem::Failed(Symptom::Echo { rank, message })) => {
            Report::Failed(Verdict::Followed(Cause::of_sentence(rank, message), None))
        }
        Err(problem) => Report::Refused(problem),
        Ok(job) => run_rank(program, job, |job| {
            let here = match job.on_one_machine() {
                true => job.size(),
                false => job.placement().ranks_of(job.host()).len() as u32,
            };
            // A parent has looked at the machine already.
            let here = if has_parent { 0 } else { here };
            let announce = job.rank() == Rank(0) && !has_parent;
            let (kind, count) = admit(program, job.size(), here, announce)?;
            // No rank takes memory while another is finding out how much there is.
            job.barrier()?;
            Ok(Gpu::open(kind, job.local_rank() % count, &options.code())?)
        }),
    };
    if has_parent {
        print(serde_json::to_string(&report).map_err(Problem::failed)?)?;
        return Ok(u8::from(!matches!(report, Report::Done(_))).into());
    }
    match (&report, job) {
        (Report::Failed(_), Ok(job)) => report_under_launcher(&job, options.json),
        _ => conclude(&[report], options.json),
    }
}

/// This command, with the arguments that it was given.
fn this_command() -> Result<(PathBuf, impl Iterator<Item = OsString>)> {
    let program = std::env::current_exe()
        .map_err(|error| Problem::failed(format_args!("cannot find this program: {error}")))?;
    Ok((program, std::env::args_os().skip(1)))
}

/// This program, with no arguments yet, as a process that dies with this one. Under a launcher it
/// may take a `place` in another job: its rank there, and the bytes of that job's unique id.
pub fn child(place: Option<(Rank, &[u8; UniqueId::LEN])>) -> Result<Command> {
    let mut command = Command::new(this_command()?.0);
    command.envs(place.map(|(rank, id)| (CHILDS_JOB, format!("{rank} {}", hex::encode(id)))));
    command.env(IS_CHILD, "1");
    Ok(command)
}

/// An MPI's launcher kills all ranks as soon as one dies of a signal, so none could report why. So
/// under one the rank runs as a child of this process, which then exits normally.
fn run_as_child() -> Result<ExitCode> {
    let status = child(None)?.args(this_command()?.1).status();
    let status =
        status.map_err(|error| Problem::failed(format_args!("cannot start the rank: {error}")))?;
    if let Some(signal) = status.signal() {
        note(format_args!("error: a rank's process was killed by signal {signal}"));
        wait_for_the_report();
    }
    Ok(ExitCode::from(status.code().map_or(1, |code| code as u8)))
}

/// What `rank` reported, or what its end says if it could not report.
fn report_of(outcome: &Outcome, rank: Rank) -> Report {
    let last_line = outcome.stdout(rank).trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    serde_json::from_slice(last_line.unwrap_or_default()).unwrap_or_else(|_| {
        let status = outcome.statuses()[rank.index()];
        // The launcher itself kills the ranks that are still running after the grace period.
        Report::Failed(match status.signal().filter(|_| outcome.first_failure() == Some(rank)) {
            Some(signal) => {
                Verdict::Began(Cause::new(rank.0, format_args!("was killed by signal {signal}")))
            }
            None => Verdict::Silent(Cause::new(
                rank.0,
                format_args!("did not answer, and ended without a result ({status})"),
            )),
        })
    })
}

fn as_processes(options: &JobOptions, ranks: u32) -> Result<ExitCode> {
    let (program, arguments) = this_command()?;
    let grace = match options.trace {
        Some(_) => LONG_GRACE,
        None => (options.config().timeout / 2).clamp(FAILURE_GRACE, 2 * FAILURE_GRACE),
    };
    let launch = Launch::new(ranks, program).args(arguments).env(HAS_PARENT, "1");
    let outcome = launch.grace(grace).capture_stdout().run()?;
    if outcome.interrupted().is_some() {
        note("interrupted");
        return Ok(outcome.exit_code().into());
    }
    let reports: Vec<_> = (0..ranks).map(|rank| report_of(&outcome, Rank(rank))).collect();
    conclude(&reports, options.json)
}

fn as_threads(program: &dyn Program, ranks: u32, kind: GpuKind, count: u32) -> Result<ExitCode> {
    let options = program.options();
    let jobs = Job::threads(ranks, &job_options(options))?;
    let open = |ordinal| Gpu::open(kind, ordinal, &options.code());
    let gpus = (0..count.min(ranks)).map(open).collect::<wavebell::Result<Vec<_>>>()?;
    let reports: Vec<_> = std::thread::scope(|scope| {
        let start = |(job, gpu): (Job, &Gpu)| {
            let gpu = gpu.clone();
            let rank = move || run_rank(program, &Arc::new(job), |_| Ok(gpu));
            std::thread::Builder::new().spawn_scoped(scope, rank)
        };
        let threads: Vec<_> = jobs.into_iter().zip(gpus.iter().cycle()).map(start).collect();
        let finish = |thread: std::io::Result<std::thread::ScopedJoinHandle<'_, _>>| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => Report::Refused(Problem::usage(format_args!(
                "--ranks: cannot start a rank's thread: {error}"
            ))),
        };
        threads.into_iter().map(finish).collect()
    });
    conclude(&reports, options.json)
}

/// By default, streams share a few hardware queues, so a kernel could be queued behind one that is
/// waiting for it. These variables ask for more. The runtimes read them when they start.
#[allow(unsafe_code)]
fn ask_for_hardware_queues() {
    for name in ["CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"] {
        if std::env::var_os(name).is_none() {
            // SAFETY: the command has not started a thread yet.
            unsafe { std::env::set_var(name, "32") };
        }
    }
}

/// glibc reserves 64 MiB of address space for each thread that allocates, as long as it can. Under
/// `ulimit -v`, that would leave an unpredictable amount for the job.
#[allow(unsafe_code)]
fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    if wavebell::inspect::machine::address_space().is_some() {
        // SAFETY: the command has not started a thread yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

pub fn run(program: &dyn Program) -> Result<ExitCode> {
    limit_malloc_arenas();
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set(IS_CHILD) {
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
    }
    if Job::launched() {
        let is_mpi = ["PMI_FD", "PMI_PORT", OPEN_MPI_RANK].into_iter().any(is_set);
        if is_mpi && !is_set(HAS_PARENT) && !is_set(IS_CHILD) {
            return run_as_child();
        }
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
    ask_for_hardware_queues();
    match admit(program, ranks, ranks, true)? {
        (kind, count) if kind != GpuKind::Cpu && count < ranks => {
            as_threads(program, ranks, kind, count)
        }
        _ => as_processes(options, ranks),
    }
}
