//! Fuzzes [`wavebell_fuzz::messages`].
#![cfg_attr(fuzzing, no_main)]

wavebell_fuzz::target!(messages);
