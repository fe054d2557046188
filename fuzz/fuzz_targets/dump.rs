//! Fuzzes [`wavebell_fuzz::dump`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(dump);
