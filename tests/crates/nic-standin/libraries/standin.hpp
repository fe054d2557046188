// Stand-ins for libibverbs and the vendors' libraries, for ranks that are threads of one process.
//
// They learn rings, sizes, peers, rights and states only from the calls that they are given. A
// wrong call is refused, with a line on standard error, and counted as a complaint.
//
// Devices are those of $WAVEBELL_ROOT/sys. STANDIN_SWITCH_MTU drops larger packets, and
// STANDIN_NO_DMA_BUF and STANDIN_NO_PEER_MEMORY take those ways to GPU memory away.
// STANDIN_QUEUE_DEPTH replaces the limit of 1024 entries in a queue, and STANDIN_NO_ATOMICS takes
// those away. A port whose file `standin_grh` holds 1 needs a global route header.
// STANDIN_DEAF_TO loses the doorbells of the `gpu`, of the `cpu` thread, or of both.
// STANDIN_LATE_WRITES keeps writes of more than a word from a GPU until they are flushed.
// With STANDIN_RAILS_ONLY, a RoCE port has a route only to its own address.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

// As in src/lib.rs.
enum Family : uint32_t { MLX5, BNXT, IONIC, PLAIN };
enum Operation : uint32_t { NOTHING, WRITE, READ, SEND, ATOMIC };
struct Queue {
    Family family;
    bool receives;
    uint32_t qp, depth, mtu, cq_number, cq_depth, psn;
    char *ring, *table, *record, *cq, *cq_record;
    uint64_t rung, done, produced, consumed;
};
struct Request {
    Operation operation;
    uint32_t len, local_key, remote_key;
    uint64_t local, remote;
    bool is_inline, has_immediate;
    uint32_t immediate;
    char bytes[32];
};
extern "C" {
bool soft_ring(Queue *, uint64_t word);
bool soft_release(Queue *, uint64_t word);
bool soft_fetch(const Queue *, Request *);
uint64_t soft_apply(const Queue *, uint64_t old);
bool soft_complete(Queue *, uint32_t status, const Request *);
}

struct Counters {
    long calls, failing_call, live, complaints, live_qps, post_sends, sends, dma_bufs, peer_pins, gpu_rings;
    long service_level, traffic_class, mtu, pkey_index, umems, second_pipeline, relayed;
    // Inline words that the host has posted on mlx5 while they could overtake a write.
    long unordered_words;
};
extern "C" Counters standin_counters;
extern std::recursive_mutex nic;

// Something that a call has made. It cannot be destroyed while another needs it.
struct Thing {
    std::vector<Thing *> needs;
    int users = 0;
    virtual ~Thing() = default;
};
extern std::map<const void *, Thing *> things;

struct Refusal { int error; };
void require(bool holds, const char *what);
#define REQUIRE(condition) require(condition, #condition)

template <class T> T *find(const void *handle) {
    T *thing = things.count(handle) ? dynamic_cast<T *>(things[handle]) : nullptr;
    require(thing, "a live object of the right kind");
    return thing;
}

template <class T> T *find_by_id(uint32_t id) {
    for (auto [handle, thing] : things)
        if (T *found = dynamic_cast<T *>(thing); found && found->id == id) return found;
    return nullptr;
}

// Makes a thing known by `handle`, and returns that.
template <class Handle> Handle *keep(Handle *handle, Thing *thing, std::vector<Thing *> needs) {
    for (Thing *needed : thing->needs = needs) needed->users++;
    things[handle] = thing;
    standin_counters.live++;
    return handle;
}
int destroy(const void *handle);
uint32_t next_id();

// Runs a call that may be made to fail, and returns its error number.
int call(const std::function<void()> &body);

// The same for a call that returns a pointer.
template <class Body> auto make(Body body) {
    decltype(body()) made = nullptr;
    if (int error = call([&] { made = body(); })) errno = error;
    return made;
}

using Gid = std::array<uint8_t, 16>;

// A page whose stores the NIC sees one by one.
struct DoorbellPage {
    char *start;
    std::function<void(size_t offset, uint64_t word)> on_store;
    DoorbellPage();
    ~DoorbellPage();
};

// How a rank's NICs misbehave. A rank is a thread, which sets these with the `standin_` calls.
struct Faults {
    // The status of the request that comes after so many others. STALL stops the NICs instead.
    static constexpr int STALL = -1;
    std::map<uint64_t, int> statuses;
    uint64_t served = 0;
    bool is_stalled = false;
    // How long a send queue is left alone after each doorbell.
    std::chrono::milliseconds delay{};
};
extern thread_local std::shared_ptr<Faults> own_faults;

struct Context : Thing {
    std::shared_ptr<Faults> faults = own_faults;
    verbs_context extended{};
    std::string name;
    Family family;
    bool devx = false;
    DoorbellPage doorbells;
    // The writes to GPU memory that kernels cannot see until the NIC has read such memory.
    std::vector<std::pair<char *, std::string>> late_writes;
    void flush();
    bool is_ethernet() const;
    // Whether packets need a global route header.
    bool needs_header() const;
    // Refuses a destination on another rail.
    void resolve(const ibv_ah_attr &) const;
    uint16_t lid() const;
    uint32_t mtu() const;
    Gid gid(int index) const;
};
ibv_context *open_context(ibv_device *, bool devx);

struct Domain : Thing {
    ibv_pd handle{};
    Context *context;
    uint32_t id;
    ibv_parent_domain_init_attr parent{};
    bool rings_in_nic[2] = {true, true};
    uint8_t pipelines = 3;
};

// Memory that the NIC can reach.
struct Pinned {
    char *start = nullptr;
    size_t len = 0;
    // Its address on the GPU, if it is there.
    uint64_t on_gpu = 0;
    char *at(size_t offset, size_t bytes) const;
    // The same for a ring, which starts on a page.
    char *ring_at(size_t offset, size_t bytes) const { return REQUIRE(offset % 4096 == 0), at(offset, bytes); }
};
// Where the stand-in for HIP or CUDA keeps this memory of its GPU, if it does.
char *on_gpu(uint64_t address, size_t len);
Pinned pin(const void *address, size_t len);
Pinned pin_dma_buf(int file, uint64_t offset, size_t len);

struct Umem : Thing {
    uint32_t id = next_id();
    Pinned memory;
    Umem() { standin_counters.umems++; }
    ~Umem() override;
};

struct Cq : Thing {
    ibv_cq handle{};
    uint32_t id = next_id(), depth = 0;
    char *ring = nullptr, *record = nullptr;
    std::deque<ibv_wc> completions;
};

struct Qp : Thing {
    struct Counted {
        Counted() { standin_counters.live_qps++; }
        ~Counted() { standin_counters.live_qps--; }
    } counted;
    ibv_qp handle{};
    uint32_t id = next_id();
    Domain *domain;
    // Without rings, the host posts to it.
    Queue queues[2]{};
    Cq *cqs[2];
    DoorbellPage *doorbells = nullptr;
    std::chrono::steady_clock::time_point last_doorbell;
    ibv_qp_state state = IBV_QPS_RESET;
    uint32_t rights = 0, peer = 0, mtu = 0, psns[2]{};
    Gid source{}, destination{};
    uint16_t destination_lid = 0;
    // Whether the host has posted a write whose completion it has not polled yet.
    bool has_open_write = false;
    void attach(Family, int side, char *ring, uint32_t depth);
};
Qp *new_qp(Domain *, Cq *send, Cq *receive);
void modify(Qp *, const ibv_qp_attr *, int mask);
// Takes a store to `page` for a side of queue pair `id`, or for CQ `id`.
void ring(DoorbellPage *page, uint32_t id, int side, uint64_t word);
void release(DoorbellPage *page, uint32_t id, uint64_t word);

struct AddressHandle : Thing {
    ibv_ah handle{};
    std::array<uint8_t, 6> mac;
    // What mlx5dv_init_obj points to.
    alignas(8) char vector[48]{};
};

struct Region : Thing {
    ibv_mr handle{};
    uint32_t id = next_id(), domain, rights;
    uint64_t address;
    Pinned memory;
};

// Returns an ibv_wc_status, or -1 if the request must wait: for a receive, or on a stalled NIC.
int execute(Qp *, const Request &, const std::function<uint64_t(uint64_t)> &atomic);
std::array<uint8_t, 6> mac_of(const uint8_t *gid);

ibv_cq_ex *ionic_create_cq(ibv_context *, ibv_cq_init_attr_ex *);
ibv_pd *ionic_create_domain(ibv_context *, ibv_parent_domain_init_attr *);
ibv_qp *ionic_create_qp(Domain *, ibv_qp_init_attr *);
