//! One-sided calls and collectives on the caller's stream.

use crate::context::{Connection, lock};
use crate::errors::argument;
use pyo3::prelude::*;
use wavebell::layout::{Element, Op};
use wavebell::{Collective, Context, GpuStream, Rank, Signal, Sym, Team};

/// The most blocks that share a collective.
const CHANNELS: u32 = 8;

/// PyTorch's handle of a stream as the library's.
#[allow(unsafe_code)]
pub fn gpu_stream(handle: usize) -> Option<GpuStream> {
    // SAFETY: Python passes the current stream of the context's device, and PyTorch destroys no stream.
    Some(unsafe { GpuStream::from_raw(std::ptr::with_exposed_provenance_mut(handle)) })
}

/// The collective of this name. A sum's name ends in its type, as in `all_reduce f32`.
fn collective(name: &str, root: Rank) -> Option<Collective> {
    let (name, item) = name.split_once(' ').unwrap_or((name, ""));
    let element = || Element::all().find(|element| element.to_string() == item);
    Some(match name {
        "barrier" => Collective::Barrier,
        "broadcast" => Collective::Broadcast(root.0),
        "all_gather" => Collective::AllGather,
        "all_to_all" => Collective::AllToAll,
        "all_reduce" => Collective::AllReduce(Op::Sum, element()?),
        "reduce_scatter" => Collective::ReduceScatter(Op::Sum, element()?),
        _ => return None,
    })
}

/// Launches the call of this name. `rank` is its peer or its root.
pub fn launch(
    py: Python<'_>,
    connection: &Connection,
    name: &str,
    [to, from]: [Sym<u8>; 2],
    (rank, value): (Rank, u64),
    stream: usize,
) -> PyResult<()> {
    let launch = |call: &(dyn Fn(wavebell::StreamCalls<'_>) -> wavebell::Result<()> + Sync)| {
        connection.launch(
            py,
            |context| call(context.stream_calls(gpu_stream(stream))),
            Context::wait,
        )
    };
    match name {
        "put" => launch(&|calls| calls.put(rank, to, from)),
        "get" => launch(&|calls| calls.get(rank, to, from)),
        "signal_set" => launch(&|calls| calls.signal(rank, to.cast(), Signal::Set(value))),
        "signal_add" => launch(&|calls| calls.signal(rank, to.cast(), Signal::Add(value))),
        "wait" => launch(&|calls| calls.wait_signal(rank, to.cast(), value)),
        _ => {
            let unknown = || argument("operation", format!("there is no {name:?}"));
            let (collective, team) =
                (collective(name, rank).ok_or_else(unknown)?, team(py, connection)?);
            launch(&|calls| calls.collective(team, collective, to, from))
        }
    }
}

/// The team of all ranks, which the first collective makes.
fn team(py: Python<'_>, connection: &Connection) -> PyResult<Team> {
    if let Some(team) = &*lock(&connection.team) {
        return Ok(team.handle());
    }
    let members: Vec<_> = (0..connection.context.ranks()).map(Rank).collect();
    let team = connection.waiting(py, |context| context.heap().team(&members, CHANNELS))?;
    Ok(lock(&connection.team).insert(team).handle())
}
