//! Tests of the `wavebell` command. They are all in `tests/`.
