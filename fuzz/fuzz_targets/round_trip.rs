//! Fuzzes [`wavebell_fuzz::round_trip`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(round_trip);
