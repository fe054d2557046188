//! Having a kernel put and get on a direct queue pair, before a job depends on such queues.
//!
//! That shows what no call of the host can: that the NIC hears the GPU's doorbell and reads what it
//! has stored, and that the GPU sees the NIC's CQEs.

use super::queues::{RecordSettings, padded_marks, placement};
use crate::gpu::{DeviceMemory, Dispatch, Gpu};
use crate::transport::Loopback;
use crate::{Config, Error, GpuKind, Kernel, Result, Shape};
use bytemuck::Zeroable;
use std::time::Duration;
use wavebell_core::raw::{
    CheckedWords, NetRecord, Parameters, QpRecord, TimeoutWords, enter, wavebell_check_queue,
};
use wavebell_core::{Local, Remote, kernel, with_nic};

kernel!(CheckQueue = wavebell_check_queue(CheckedWords));

/// The bounds on the check's timeout. The lower one allows for a busy machine.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
const PATTERN: u64 = 0x0123_4567_89ab_cdef;

fn symbol(config: &Config) -> String {
    format!("{}_{}", CheckQueue::NAME, config.nic)
}

pub(super) fn is_in_code(gpu: &Gpu, config: &Config) -> bool {
    // Asking the runtime for a kernel that is missing would leave an error there.
    let is_declared = gpu.signature(CheckQueue::NAME).is_some();
    gpu.kind() == GpuKind::Cpu || is_declared && gpu.has_kernel(&symbol(config))
}

pub(super) fn put_and_get(
    gpu: &Gpu,
    config: &Config,
    timeout_words: TimeoutWords,
    loopback: &Loopback<'_>,
) -> Result<()> {
    let Loopback { qp, memory, record: region, .. } = loopback;
    let local = Local::new(region.address, region.len, region.local_key);
    let remote = Remote::new(region.address, region.len, region.remote_key);
    memory.write(0, bytemuck::bytes_of(&[PATTERN, 0, 0, 0]))?;

    let mut record = QpRecord::zeroed();
    (record.sink, record.peer_sink) = (local.slice(32..40)?, remote.slice(32..40)?);
    (record.flush, record.timeout_words) = (loopback.flush_words, timeout_words);
    let timeout = config.timeout.clamp(TIMEOUTS[0], TIMEOUTS[1]);
    let settings = RecordSettings {
        nic: config.nic,
        timeout: (timeout.as_secs_f64() * gpu.clock_rate() as f64) as u64,
        placement: placement(gpu, config.nic, loopback.nic_handler),
    };
    let words = padded_marks(qp.send.depth) + padded_marks(qp.receive.depth);
    let marks = DeviceMemory::uninitialised(gpu, 8 * words)?;
    marks.write(0, &settings.connect(&mut record, qp, marks.address()))?;
    let (table, status) = (DeviceMemory::new(gpu, &[record])?, DeviceMemory::new(gpu, &[0u64])?);
    let net = NetRecord {
        qp_table: table.address(),
        status: status.address(),
        ranks: 1,
        qps: 1,
        nics: 1,
        blocks: 1,
        threads: 1,
        ..NetRecord::zeroed()
    };
    let dispatch = Dispatch {
        symbol: symbol(config),
        entry: with_nic!(config.nic, N => enter::<CheckQueue, N>),
        parameters: Parameters::new(&net, &CheckedWords { local, remote }),
        shape: Shape::new(1, 1).independent(),
    };
    let mut run = gpu.run();
    run.push(None, dispatch)?;
    run.wait()?;

    if let Some(error) = wavebell_core::Error::from_bits(status.read(0, 1)?[0]) {
        return Err(Error::Transport(error.kind().to_string()));
    }
    let mut words = [0u64; 4];
    memory.read(0, bytemuck::bytes_of_mut(&mut words))?;
    match words {
        [PATTERN, PATTERN, PATTERN, 1] => Ok(()),
        _ => Err(Error::Transport("the bytes that arrived differ from those sent".into())),
    }
}
