//! Fuzzes [`wavebell_fuzz::layouts`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(layouts);
