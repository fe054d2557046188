//! Prints the steps of every rank in a collective, for `tests/collective_time.py`.

use wavebell::layout::{Element, Op};
use wavebell::{Collective, Reduce};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, ranks, bytes] = &arguments[..] else { panic!("usage: schedule NAME RANKS BYTES") };
    let (ranks, bytes): (u32, u64) = (ranks.parse().unwrap(), bytes.parse().unwrap());
    let part = (bytes / 4 / u64::from(ranks)).max(1) * 4;
    let all = part * u64::from(ranks);
    let (collective, arrays) = match name.as_str() {
        "barrier" => (Collective::Barrier, [0, 0]),
        "broadcast" => (Collective::Broadcast(0), [bytes, bytes]),
        "allgather" => (Collective::AllGather, [all, part]),
        "alltoall" => (Collective::AllToAll, [all, all]),
        "reduce-scatter" => (Collective::ReduceScatter(Op::Sum, Element::F32), [part, all]),
        _ => (Collective::AllReduce(Op::Sum, Element::F32), [bytes, bytes]),
    };
    for me in 0..ranks {
        let steps =
            wavebell_conformance::schedules::steps(ranks, me, Reduce::Early, collective, arrays);
        let steps =
            steps.iter().map(|step| serde_json::json!([step.numbers, step.awaited, step.sent]));
        println!("{}", serde_json::Value::from_iter(steps));
    }
}
