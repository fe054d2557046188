//! Fuzzes [`wavebell_fuzz::poller`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(poller);
