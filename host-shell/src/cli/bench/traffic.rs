//! What all ranks of a collective benchmark measure together.

use crate::cli::problem::Result;
use serde_json::Value;
use wavebell::Fabric;

/// The greatest `value` of any rank. With the longest time, all ranks choose the same number of calls.
pub fn greatest(fabric: &Fabric, value: f64) -> Result<f64> {
    let all = fabric.job().all_gather(&value.to_ne_bytes())?;
    Ok(bytemuck::pod_collect_to_vec::<u8, f64>(&all).into_iter().fold(0.0, f64::max))
}

/// What a rank's NICs had done at some time, where the transport counts it.
pub struct Traffic(Option<[u64; 3]>);

impl Traffic {
    pub fn so_far(fabric: &Fabric) -> Self {
        Self(fabric.counts().map(|now| [now.bytes, now.wqes(), now.doorbells]))
    }

    /// Adds to `row` what they have done since, as the mean over the ranks, and the most bytes of any.
    pub fn count_into(self, row: &mut Value, fabric: &Fabric) -> Result<()> {
        let both = self.0.zip(Self::so_far(fabric).0);
        for (at, name) in ["nic_bytes", "wqes", "doorbells"].into_iter().enumerate() {
            let sum = both.map(|(before, after)| fabric.job().sum(after[at] - before[at]));
            row[name] = sum.transpose()?.map(|sum| sum as f64 / f64::from(fabric.ranks())).into();
        }
        let most = both.map(|(before, after)| greatest(fabric, (after[0] - before[0]) as f64));
        row["most_nic_bytes"] = most.transpose()?.into();
        Ok(())
    }
}
