//! Fuzzes [`wavebell_fuzz::cqe_ionic`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(cqe_ionic);
