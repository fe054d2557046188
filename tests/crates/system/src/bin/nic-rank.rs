//! Jobs of threads, most for the stand-in libraries, which it reaches into. Usage: `nic-rank CASE FAMILY`.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use wavebell::job::{Job, Options};
use wavebell::layout::{Element, Op};
use wavebell::{
    Collective, Compare, Config, Connections, Context, Fabric, Family, Gpu, Net, Nic, Rank, Reduce,
    Region, Scope, Shape, Signal, Sym, TransportKind, kernel,
};

/// The start of `Counters` in `standin.hpp`.
#[repr(C)]
struct Counters {
    calls: AtomicI64,
    failing_call: AtomicI64,
    live: AtomicI64,
    complaints: AtomicI64,
    live_qps: AtomicI64,
}

fn counters() -> &'static Counters {
    // SAFETY: the symbol is such a structure, of a library that is never unloaded.
    let found = unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"standin_counters".as_ptr()).cast::<Counters>().as_ref()
    };
    found.expect("the stand-ins are loaded")
}

/// Adds 1 to the last rank's word.
fn report<N: Nic>(net: Net<N>, word: Region) -> wavebell_core::Result<()> {
    let last = net.qp(Rank(net.ranks() - 1), 0)?;
    last.signal(last.remote(word)?, Signal::Add(1))?;
    last.quiet()
}
kernel!(Report = report(Region));

fn work(fabric: &mut Fabric) -> wavebell::Result<TransportKind> {
    let word = fabric.alloc(8)?;
    fabric.launch(Report, Shape::new(1, 1), word.region())?;
    fabric.job().barrier()?;
    let is_last = fabric.rank().0 + 1 == fabric.ranks();
    assert_eq!(word.to_vec::<u64>().unwrap(), [if is_last { fabric.ranks().into() } else { 0 }]);
    Ok(fabric.transport())
}

/// Copies the first word to the second, and sets the third.
fn put_and_set<N: Nic>(net: Net<N>, words: Region) -> wavebell_core::Result<()> {
    let qp = net.qp(Rank(0), 0)?;
    let (ours, theirs) = (qp.local(words)?, qp.remote(words)?);
    qp.put_signal(theirs.slice(8..16)?, ours.slice(0..8)?, theirs.slice(16..24)?, Signal::Set(7))?;
    qp.quiet()
}
kernel!(PutAndSet = put_and_set(Region));

fn set_signal(fabric: &mut Fabric) -> wavebell::Result<()> {
    let words = fabric.alloc(24)?;
    words.write(0, &[5u64, 0, 1])?;
    fabric.launch(PutAndSet, Shape::new(1, 1), words.region())?;
    assert_eq!(words.to_vec::<u64>()?, [5, 5, 7]);
    Ok(())
}

/// Signals the other of two ranks, and waits for its signal.
fn greet<N: Nic>(net: Net<N>, word: Sym<u64>) -> wavebell_core::Result<()> {
    let other = net.peer(Rank(1 - net.rank().0))?;
    other.signal(word, Signal::Set(1))?;
    other.wait_until(word, Compare::Eq(1))?;
    net.quiet(Scope::Thread)
}
kernel!(Greet = greet(Sym<u64>));

fn greet_each_other(fabric: &mut Fabric) -> wavebell::Result<TransportKind> {
    let word = fabric.heap().alloc::<u64>(1)?;
    fabric.launch(Greet, Shape::new(1, 1), word.sym()).map(|()| fabric.transport())
}

/// This process's buffers and their mappings.
fn memory() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:wavebell")).count()
}

/// Runs a job once for each call that it makes, with that call failing. Prints each outcome.
fn fail_each_call(ranks: u32, config: &Config) {
    let counters = counters();
    for failing in 1.. {
        counters.calls.store(0, SeqCst);
        counters.failing_call.store(failing, SeqCst);
        let outcome = wavebell::run_threads(ranks, &Gpu::cpu(), config, work);
        let left = (counters.live.load(SeqCst), counters.complaints.load(SeqCst), memory());
        assert_eq!(left, (0, 0, 0), "objects, complaints and memory after {outcome:?}");
        match outcome {
            Ok(kinds) => println!("{kinds:?}"),
            Err(error) => println!("{error}"),
        }
        if counters.calls.load(SeqCst) < failing {
            return;
        }
    }
}

/// Two ranks, each on a NIC of its own.
fn on_two_nics(config: &Config, work: fn(&mut Fabric) -> wavebell::Result<TransportKind>) {
    std::thread::scope(|scope| {
        for job in Job::threads(2, &Options::default()).unwrap() {
            let mut config = config.clone();
            config.link.devices = vec![format!("{}_{}", config.nic, job.rank())];
            scope.spawn(move || {
                let mut fabric = Fabric::connect(job, &Gpu::cpu(), &config).unwrap();
                work(&mut fabric).and_then(|_| fabric.close()).unwrap();
            });
        }
    });
}

/// Rank 1 leaves, and rank 0 prints what becomes of a request to it.
fn dead_peer(config: &Config) {
    let connect = |job| {
        let mut fabric = Fabric::connect(job, &Gpu::cpu(), config).unwrap();
        (fabric.alloc(8).unwrap(), fabric)
    };
    let [ours, theirs] = Job::threads(2, &Options::default()).unwrap().try_into().ok().unwrap();
    let (word, mut fabric) = std::thread::scope(|scope| {
        scope.spawn(|| connect(theirs));
        connect(ours)
    });
    let failed = fabric.launch(Report, Shape::new(1, 1), word.region()).unwrap_err();
    let wavebell::Error::Kernel(failure) = failed else { panic!("{failed}") };
    println!("{:?} of {:?}", failure.error().kind(), failure.echo_of().map(|rank| rank.0));
}

/// One rank with 256 queue pairs, which replaces each of them and then uses the first.
fn many_qps(config: &mut Config) {
    config.qps = 256;
    let replace_all = |fabric: &mut Fabric| {
        fabric.reconnect((0..256).map(|index| (Rank(0), index)))?;
        work(fabric)
    };
    wavebell::run_threads(1, &Gpu::cpu(), config, replace_all).unwrap();
}

/// Eight ranks with four queue pairs to a peer. Prints how many the NIC has in all, on one host and on
/// two, for each kind of connection.
fn count_qps(config: &mut Config) {
    (config.peer_memory, config.qps) = (true, 4);
    for hosts in [1, 2] {
        for connections in [Connections::Full, Connections::Remote, Connections::Rail] {
            config.connections = connections;
            let rank = |job| {
                let mut fabric = Fabric::connect(job, &Gpu::cpu(), config)?;
                let all: Vec<Rank> = (0..8).map(Rank).collect();
                let team = fabric.heap().team_with(&all, 1, Reduce::Early)?.handle();
                let (sum, one) =
                    (Collective::AllReduce(Op::Sum, Element::U64), fabric.heap().alloc(1)?);
                one.write(0, &[1u64])?;
                fabric.context().stream_calls(None).collective(team, sum, one.sym(), one.sym())?;
                fabric.context().wait()?;
                assert_eq!(one.to_vec()?, [8]);
                let live = counters().live_qps.load(SeqCst);
                fabric.close().map(|()| live)
            };
            let jobs = Job::threads(8, &Options::default().with_hosts(hosts)).unwrap();
            std::thread::scope(|scope| {
                let mut ranks: Vec<_> =
                    jobs.into_iter().map(|job| scope.spawn(|| rank(job))).collect();
                println!("{}", ranks.remove(0).join().unwrap().unwrap());
            });
        }
    }
}

/// Connects a context. Prints its transport, or else the error's variant and source.
fn connect(config: &Config) {
    match Context::connect(Job::join(&Options::default()).unwrap(), &Gpu::cpu(), config) {
        Ok(context) => println!("{}", context.transport()),
        Err(error) => {
            let variant = match error {
                wavebell::Error::Library { .. } => "Library",
                wavebell::Error::Verbs { .. } => "Verbs",
                _ => panic!("{error}"),
            };
            println!("{variant} from {}", std::error::Error::source(&error).expect("a source"));
        }
    }
}

fn main() {
    let [case, family] = [1, 2].map(|at| std::env::args().nth(at).expect("a case and a family"));
    let mut config = Config::default();
    config.nic = *Family::ALL.iter().find(|known| known.name() == family).expect("a family");
    config.timeout = std::time::Duration::from_secs(120);
    match case.as_str() {
        "fail-alone" => fail_each_call(1, &config),
        "fail-in-pair" => fail_each_call(2, &config),
        "dead-peer" => {
            config.timeout = std::time::Duration::from_secs(16);
            dead_peer(&config);
        }
        "connect" => connect(&config),
        "connect-failing" => {
            counters().failing_call.store(4, SeqCst);
            connect(&config);
        }
        "many-qps" => many_qps(&mut config),
        "count-qps" => count_qps(&mut config),
        "set-signal" => _ = wavebell::run_threads(1, &Gpu::cpu(), &config, set_signal).unwrap(),
        "two-nics" => on_two_nics(&config, work),
        "two-nics-mapped" => {
            config.peer_memory = true;
            on_two_nics(&config, greet_each_other);
        }
        _ => panic!("no case {case}"),
    }
}
