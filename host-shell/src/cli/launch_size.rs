//! The options for the size of a launch whose kernel takes any.

use super::bench::count;
use clap::Args;
use wavebell::{Gpu, GpuKind, Shape};

#[derive(Args)]
pub struct LaunchSize {
    /// The blocks of a launch [default: 1 on the CPU, 2 on a GPU]
    #[arg(long, value_name = "N", value_parser = count::<1024>)]
    blocks: Option<u32>,
    /// The threads in a block [default: 1 on the CPU, two waves on a GPU]
    #[arg(long, value_name = "N", value_parser = count::<1024>)]
    threads: Option<u32>,
}

impl LaunchSize {
    pub fn blocks(&self, gpu: &Gpu) -> u32 {
        self.blocks.unwrap_or(if gpu.kind() == GpuKind::Cpu { 1 } else { 2 })
    }

    pub fn shape(&self, gpu: &Gpu) -> Shape {
        let threads = if gpu.kind() == GpuKind::Cpu { 1 } else { 2 * gpu.wave_width() };
        Shape::new(self.blocks(gpu), self.threads.unwrap_or(threads))
    }
}
