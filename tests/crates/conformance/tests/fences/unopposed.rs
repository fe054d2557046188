//! The fences without which neither loom nor the interpreter objects, and why each must stay.
//!
//! A name is a file, a function and a call, with a number if the function has several. The rules are
//! those of the code sequences under "Memory Model GFX942" in LLVM's AMDGPU guide:
//!
//! - acquire: `s_waitcnt vmcnt(0)` after the paired atomic load, and before what follows. The guide
//!   gives a branch on the loaded value no such effect.
//! - release: `s_waitcnt vmcnt(0)` after all earlier loads and stores, and before the paired atomic
//!   store.
//! - scope: `sc1` on a read-modify-write of system scope.

pub const UNOPPOSED: &[&str] = &[
    // Nothing objects, since the CQE's loads have returned before it is judged. The release rule
    // needs it: they come before the store that lets the NIC write it again.
    "queue/poll consume order_system 2",
    // Nothing objects, since an owner is its own poller, and has acquired already. The acquire rule
    // needs it: the NIC's read of an entry comes before its next store.
    "queue/sharing reserve load_first",
    // Nothing objects, since whoever hands the queue on orders this too. The release rule needs it:
    // the marks come before the hint that lets a poster ring.
    "queue/mod restore_shared_state order_device",
    // Nothing objects, since only NVIDIA's code has it. The acquire rule needs it: a signal's load
    // comes before that of the count of flushes.
    "queue/flush wait_for_flush order_system",
    // Nothing objects, since a branch has waited for the load. The acquire rule needs it: the
    // engine's read of an entry comes before its next store.
    "sdma/ring reserve order_system",
    // Nothing objects, since a branch has waited for the load. The acquire rule needs it: the last
    // publisher's doorbell comes before this one's.
    "sdma/ring publish order_system",
    // Nothing objects, since a CU keeps the order of accesses to one word. The release rule needs
    // it: one lane's store of an error comes before the others' loads.
    "sdma/ring wait order_device",
    // Nothing objects, since a branch has waited for the load. The acquire rule needs it: every
    // acquire; loom objects to two of the ordered loads.
    "the acquire's wait",
    "load_first's wait",
    // Nothing objects, since only NVIDIA's code has them, for rings in GPU memory, and these rings
    // are the host's. A fence of the GPU's scope would not cover a payload in host memory, or stores
    // to a peer's.
    "queue/publish release release_to_nic",
    "shmem/signal release_before_post release_to_nic",
    // Nothing objects, since this NIC has read a face when its post returns. The release rule needs
    // it: the first thread's wait for the NIC comes before any thread's change of the field.
    "halo send sync_block",
    // Nothing objects, since a load of system scope passes gfx942's caches. PTX's model needs it, and
    // its interpreter does object.
    "shmem/transfer get_bytes acquire_from_nic",
    // Nothing objects, since the peers here share one GPU. The scope rule needs it: atomics in
    // another GPU's memory.
    "a system atomic's sc1",
];
