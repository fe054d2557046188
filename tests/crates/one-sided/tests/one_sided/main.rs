//! The one-sided layer, on every NIC and path.

mod atomics;
mod calls;
mod collectives;
mod commands;
mod heap;
mod moe;
mod setups;
mod transfers;
