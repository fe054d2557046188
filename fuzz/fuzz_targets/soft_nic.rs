//! Fuzzes [`wavebell_fuzz::soft_nic`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(soft_nic);
