//! Ranks, rendezvous and host collectives.
