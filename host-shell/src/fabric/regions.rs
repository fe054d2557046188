//! The table in which kernels look buffers up.

use crate::gpu::{DeviceMemory, Gpu, Memory};
use crate::limits::MAX_BUFFERS;
use crate::{Error, Region, Result};
use std::sync::Arc;
use wavebell_core::raw::RegionRecord;

pub(super) struct Regions {
    /// The records of one region: one for each rank and NIC.
    width: usize,
    /// They end with those of one more region, which are zero.
    records: Vec<RegionRecord>,
    /// A free place has empty records, so a kernel that still names it reaches no memory.
    memory: Vec<Option<Arc<Memory>>>,
    on_device: Option<DeviceMemory>,
    changed: bool,
}

impl Regions {
    pub fn new(width: usize) -> Self {
        let records = vec![RegionRecord::default(); width];
        Self { width, records, memory: Vec::new(), on_device: None, changed: true }
    }

    pub fn count(&self) -> u32 {
        self.memory.len() as u32
    }

    /// The first free place. Ranks allocate and free together, so it is the same on all.
    pub fn vacancy(&self) -> Result<Region> {
        let place = self.memory.iter().position(Option::is_none).unwrap_or(self.memory.len());
        let table_bytes = (place + 2) * self.width * size_of::<RegionRecord>();
        if place >= MAX_BUFFERS as usize || table_bytes > u32::MAX as usize {
            return Err(Error::setting(
                "buffer",
                format!("there are {place} already, which is the limit"),
            ));
        }
        Ok(Region(place as u64))
    }

    /// The buffers that there are.
    pub fn all(&self) -> impl Iterator<Item = (Region, &Arc<Memory>)> {
        (0..)
            .zip(&self.memory)
            .filter_map(|(place, memory)| Some((Region(place), memory.as_ref()?)))
    }

    pub fn holds(&self, region: Region, memory: &Arc<Memory>) -> bool {
        let held = self.memory.get(region.0 as usize).and_then(Option::as_ref);
        held.is_some_and(|held| Arc::ptr_eq(held, memory))
    }

    pub fn set(&mut self, region: Region, entry: Option<(Arc<Memory>, Vec<RegionRecord>)>) {
        let place = region.0 as usize;
        self.memory.resize_with(self.memory.len().max(place + 1), || None);
        self.records.resize((self.memory.len() + 1) * self.width, RegionRecord::default());
        let row = &mut self.records[place * self.width..][..self.width];
        row.fill(RegionRecord::default());
        self.memory[place] = entry.map(|(memory, records)| {
            row.copy_from_slice(&records);
            memory
        });
        self.changed = true;
    }

    /// Brings the device's copy up to date, and returns its address.
    pub fn upload(&mut self, gpu: &Gpu) -> Result<u64> {
        let bytes = size_of_val(self.records.as_slice());
        let table = match self.on_device.take().filter(|table| table.len() >= bytes) {
            Some(table) => table,
            None => DeviceMemory::uninitialised(gpu, 2 * bytes)?,
        };
        let table = self.on_device.insert(table);
        if self.changed {
            table.write(0, &self.records)?;
            self.changed = false;
        }
        Ok(table.address())
    }
}
