//! The one-sided layer, on every NIC and path.

mod atomics;
mod calls;
mod collectives;
mod commands;
mod connections;
mod heap;
mod hosts;
mod ipc;
mod launches;
mod processes;
mod registered;
mod schedules;
mod setups;
mod stopped;
mod stream;
mod transfers;
mod virtual_memory;
mod words;
