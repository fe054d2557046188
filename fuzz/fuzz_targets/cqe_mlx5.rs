//! Fuzzes [`wavebell_fuzz::cqe_mlx5`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(cqe_mlx5);
