// One rank of the example, but for the launch. It is C, and the same for HIP and CUDA.
#include "wavebell.h"
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if ((call) != WAVEBELL_OK) {                                                               \
            fprintf(stderr, "%s: %s\n", #call, wavebell_last_error());                             \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

// Launches pass_on with these arguments on GPU `ordinal`, and waits for it.
static void launch(int ordinal, void **arguments);

static void run_rank(wavebell_gpu gpu, int gpus, wavebell_settings settings) {
    wavebell_job *job;
    wavebell_fabric *fabric;
    uint32_t rank, local_rank;
    CHECK(wavebell_job_join(NULL, &job));
    CHECK(wavebell_job_place(job, &rank, NULL, &local_rank));
    int ordinal = (int)local_rank % gpus;
    CHECK(wavebell_connect(job, gpu, ordinal, settings, &fabric));

    char text[64] = {0};
    uint64_t bytes = sizeof text, round = 1;
    wavebell_addr ours, theirs, count;
    CHECK(wavebell_alloc(fabric, bytes, &ours));
    CHECK(wavebell_alloc(fabric, bytes, &theirs));
    CHECK(wavebell_alloc(fabric, sizeof(uint64_t), &count));
    snprintf(text, sizeof text, "greetings from rank %u", rank);
    CHECK(wavebell_write(fabric, ours, text, bytes));

    const wavebell_net *net;
    CHECK(wavebell_lend(fabric, &net));
    void *arguments[] = {&net, &ours, &theirs, &bytes, &count, &round};
    launch(ordinal, arguments);
    CHECK(wavebell_finish(fabric));

    CHECK(wavebell_read(fabric, text, theirs, bytes));
    printf("rank %u has %s\n", rank, text);
    CHECK(wavebell_close(fabric));
    CHECK(wavebell_job_close(job));
}
