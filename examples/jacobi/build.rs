//! Builds the kernel for the GPUs that `WAVEBELL_ARCH` names, if any.

use wavebell::build::{Source, embed};

fn main() -> wavebell::Result<()> {
    embed(&Source::manifest("kernel/Cargo.toml"), &[])
}
