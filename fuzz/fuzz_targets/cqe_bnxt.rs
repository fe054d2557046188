//! Fuzzes [`wavebell_fuzz::cqe_bnxt`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(cqe_bnxt);
