// usage: guards CODE_OBJECT, which is for mlx5 alone. Misuse must give a status and a text.
#include "rank.hpp"
#include <initializer_list>

static wavebell_job *alone() {
    wavebell_job *job;
    OK(wavebell_job_join(nullptr, &job));
    return job;
}

static void refuses_job(wavebell_job *job, const char *why) {
    wavebell_fabric *fabric;
    char byte = 0;
    FAILS(wavebell_job_place(job, nullptr, nullptr, nullptr), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_job_barrier(job), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_job_all_gather(job, &byte, &byte, 1), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_job_check(job), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_connect(job, WAVEBELL_AMD, 0, nullptr, &fabric), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_job_close(job), WAVEBELL_BAD_HANDLE, why);
}

static void refuses_fabric(wavebell_fabric *fabric, const char *why) {
    const wavebell_net *net;
    uint64_t word = 0;
    uint32_t member = 0;
    wavebell_moe_shape shape = {sizeof shape, 1, 1, 1, 1, 0, 0};
    FAILS(wavebell_alloc(fabric, 8, &word), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_register(fabric, &word, 8, &word), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_team_create(fabric, &member, 1, 1, &word), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_exchange_create(fabric, &shape, &word), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_free(fabric, word), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_write(fabric, word, &word, 8), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_read(fabric, &word, word, 8), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_lend(fabric, &net), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_cancel(fabric), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_finish(fabric), WAVEBELL_BAD_HANDLE, why);
    FAILS(wavebell_close(fabric), WAVEBELL_BAD_HANDLE, why);
}

static void handles() {
    refuses_job(nullptr, "the job is null");
    refuses_fabric(nullptr, "the fabric is null");
    Rank rank(alone(), nullptr);
    refuses_job((wavebell_job *)rank.fabric, "never was one");
    OK(wavebell_job_close(rank.job));
    refuses_job(rank.job, "has been closed");
    OK(wavebell_close(rank.fabric));
    refuses_fabric(rank.fabric, "has been closed");
}

static void settings() {
    wavebell_job *job = alone();
    wavebell_fabric *fabric;
    for (auto [text, why] : {std::pair{"nic", "name=value"}, {"colour=red", "no such setting"},
                             {"nic=efa", "mlx5, bnxt, ionic"}, {"qps=0", "qps: must be"},
                             {"timeout=-1", "negative"}, {"fault=\xff", "fault"}}) {
        const char *list[] = {"transport=soft", text, nullptr};
        FAILS(wavebell_connect(job, WAVEBELL_AMD, 0, list, &fabric), WAVEBELL_REFUSED, why);
    }
    FAILS(wavebell_connect(job, 0, 0, nullptr, &fabric), WAVEBELL_REFUSED, "neither");
    FAILS(wavebell_connect(job, WAVEBELL_AMD, 99, nullptr, &fabric), WAVEBELL_REFUSED, "device 99");
    FAILS(wavebell_connect(job, WAVEBELL_AMD, 0, nullptr, nullptr), WAVEBELL_REFUSED, "is null");
    FAILS(wavebell_job_threads(0, nullptr, &job), WAVEBELL_REFUSED, "number of ranks");
    wavebell_unique_id id = {};
    FAILS(wavebell_job_join_id(&id, 0, nullptr, &job), WAVEBELL_REFUSED, "damaged");
    OK(wavebell_job_close(job));
}

static void memory() {
    Rank rank(alone(), nullptr);
    wavebell_addr at = rank.alloc(16), other;
    char bytes[32];
    FAILS(wavebell_read(rank.fabric, bytes, at + 8, 9), WAVEBELL_REFUSED, "leave an array");
    FAILS(wavebell_read(rank.fabric, bytes, at, UINT64_MAX), WAVEBELL_REFUSED, "cannot have");
    FAILS(wavebell_write(rank.fabric, at + 17, bytes, 0), WAVEBELL_REFUSED, "in no array");
    FAILS(wavebell_write(rank.fabric, at, nullptr, 1), WAVEBELL_REFUSED, "from is null");
    FAILS(wavebell_alloc(rank.fabric, UINT64_MAX, &other), WAVEBELL_REFUSED, "at most");
    FAILS(wavebell_free(rank.fabric, at + 1), WAVEBELL_BAD_HANDLE, "is no array");
    FAILS(wavebell_finish(rank.fabric), WAVEBELL_REFUSED, "wavebell_lend first");

    // A later header's shape is taken, unless it uses what this library lacks.
    struct { wavebell_moe_shape shape; uint32_t later; } grown = {{sizeof grown, 3, 8, 4, 2, 0, 0}, 1};
    FAILS(wavebell_exchange_create(rank.fabric, &grown.shape, &other), WAVEBELL_REFUSED, "not know");
    grown.later = 0;
    OK(wavebell_exchange_create(rank.fabric, &grown.shape, &other));
    EXPECT(grown.shape.capacity == 6);
    grown.shape.size = 8;
    FAILS(wavebell_exchange_create(rank.fabric, &grown.shape, &other), WAVEBELL_REFUSED, "sizeof");

    const wavebell_net *net;
    OK(wavebell_lend(rank.fabric, &net));
    FAILS(wavebell_lend(rank.fabric, &net), WAVEBELL_REFUSED, "wavebell_finish first");
    FAILS(wavebell_free(rank.fabric, at), WAVEBELL_REFUSED, "wavebell_finish first");
    OK(wavebell_finish(rank.fabric));
    OK(wavebell_free(rank.fabric, at));
    FAILS(wavebell_free(rank.fabric, at), WAVEBELL_BAD_HANDLE, "is no array");
    OK(wavebell_close(rank.fabric));
}

struct Attempt {
    wavebell_addr to, from;
    uint64_t bytes = 8;
    wavebell_scope scope = WAVEBELL_THREAD;
    wavebell_peer peer = 0;
    wavebell_team team = 0;
    dim3 blocks = 1;

    wavebell_status status(const wavebell_net *net) const {
        static void *place;
        if (!place) OK(hipMalloc(&place, sizeof(wavebell_status)));
        launch("attempt", blocks, 1, net, place, scope, peer, to, from, bytes, team);
        wavebell_status status;
        hipStream_t stream;
        OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
        OK(hipMemcpyDtoHAsync(&status, place, sizeof status, stream));
        OK(hipStreamSynchronize(stream));
        OK(hipStreamDestroy(stream));
        return status;
    }

    // The kernel and the host get the same status.
    wavebell_status on_device(Rank &rank) const {
        const wavebell_net *net;
        OK(wavebell_lend(rank.fabric, &net));
        wavebell_status in_kernel = status(net);
        EXPECT(wavebell_finish(rank.fabric) == in_kernel);
        return in_kernel;
    }
};

static void kernels() {
    Rank rank(alone(), nullptr);
    const Attempt good = {rank.alloc(8), rank.upload<uint64_t>({42})};
    auto but = [&](auto change) {
        Attempt attempt = good;
        change(attempt);
        return attempt.on_device(rank);
    };
    FAILS(but([](Attempt &a) { a.scope = 3; }), WAVEBELL_REFUSED, "none of the values");
    FAILS(but([](Attempt &a) { a.peer = 1; }), WAVEBELL_REFUSED, "no such queue pair");
    FAILS(but([](Attempt &a) { a.peer = WAVEBELL_ON_QP(0, 1); }), WAVEBELL_REFUSED, "QP 1");
    FAILS(but([](Attempt &a) { a.to = 0; }), WAVEBELL_REFUSED, "no such buffer");
    FAILS(but([](Attempt &a) { a.bytes = UINT64_MAX; }), WAVEBELL_REFUSED, "within its buffer");
    OK(but([&](Attempt &a) { a.blocks.y = 2, a.to = rank.alloc(8); }));
    FAILS(but([](Attempt &a) { a.team = a.from; }), WAVEBELL_BAD_HANDLE, "stale");
    wavebell_team team;
    OK(wavebell_team_create(rank.fabric, &rank.me, 1, 1, &team));
    OK(but([&](Attempt &a) { a.team = team; }));
    OK(wavebell_free(rank.fabric, team));
    FAILS(but([&](Attempt &a) { a.team = team; }), WAVEBELL_BAD_HANDLE, "stale");

    // A net is refused after wavebell_finish, and works again after the next wavebell_lend.
    const wavebell_net *net, *again;
    OK(wavebell_lend(rank.fabric, &net));
    launch("give_up", 1, 1, net);
    FAILS(wavebell_finish(rank.fabric), WAVEBELL_KERNEL_ERROR, "77");
    EXPECT(good.status(net) == WAVEBELL_BAD_HANDLE && good.status(nullptr) == WAVEBELL_BAD_HANDLE);
    EXPECT(rank.read<uint64_t>(good.to, 1)[0] == 0);
    OK(wavebell_lend(rank.fabric, &again));
    EXPECT(again == net && good.status(net) == WAVEBELL_OK);
    // Memory that is allocated meanwhile is reached through the same net.
    Attempt late = {rank.alloc(5 << 20), good.from};
    EXPECT(late.status(net) == WAVEBELL_OK);
    OK(wavebell_finish(rank.fabric));
    EXPECT(rank.read<uint64_t>(good.to, 1)[0] == 42 && rank.read<uint64_t>(late.to, 1)[0] == 42);

    // The address of a freed array does not reach the array that takes its place.
    OK(wavebell_free(rank.fabric, late.to));
    rank.alloc(5 << 20);
    FAILS(late.on_device(rank), WAVEBELL_REFUSED, "no such buffer");

    OK(wavebell_lend(rank.fabric, &net));
    OK(wavebell_cancel(rank.fabric));
    EXPECT(good.status(net) == WAVEBELL_NIC_ERROR);
    EXPECT(wavebell_close(rank.fabric) == WAVEBELL_NIC_ERROR);
}

static void fails_with(const char *setting, wavebell_status status, const char *why) {
    const char *list[] = {setting, nullptr};
    Rank rank(alone(), list);
    FAILS((Attempt{rank.alloc(8), rank.alloc(8)}.on_device(rank)), status, why);
    wavebell_close(rank.fabric);
}

// Two ranks meet by a unique id, and one puts from and into memory of the program's own.
static void own_memory() {
    wavebell_unique_id id;
    OK(wavebell_unique_id_create(2, 1, &id));
    void *own[2];
    for (void *&pointer : own) OK(hipMalloc(&pointer, 16));
    on_threads(2, [&](uint32_t me) {
        wavebell_job *job;
        OK(wavebell_job_join_id(&id, me, nullptr, &job));
        Rank rank(job, nullptr);
        uint32_t all[2];
        OK(wavebell_job_all_gather(job, all, &me, sizeof me));
        EXPECT(all[0] == 0 && all[1] == 1 && wavebell_job_check(job) == WAVEBELL_OK);
        wavebell_addr at;
        uint64_t words[] = {100 + me, 0};
        OK(wavebell_register(rank.fabric, own[me], sizeof words, &at));
        OK(wavebell_write(rank.fabric, at, words, sizeof words));
        OK(wavebell_job_barrier(job));
        if (me == 0) OK(Attempt{at + 8, at, 8, WAVEBELL_THREAD, 1}.on_device(rank));
        OK(wavebell_job_barrier(job));
        EXPECT(rank.read<uint64_t>(at + 8, 1)[0] == (me ? 100 : 0));
        OK(wavebell_free(rank.fabric, at));
        OK(wavebell_close(rank.fabric));
    });
    for (void *pointer : own) OK(hipFree(pointer));
}

int main(int, char **words) {
    EXPECT(wavebell_abi_version() == WAVEBELL_ABI_VERSION && !*wavebell_last_error());
    load(words[1]);
    handles();
    settings();
    memory();
    kernels();
    fails_with("nic=bnxt", WAVEBELL_BAD_HANDLE, "another NIC family");
    fails_with("fault=status=REM_ACCESS_ERR,rank=0,after=0", WAVEBELL_NIC_ERROR, "REM_ACCESS_ERR");
    own_memory();
}
