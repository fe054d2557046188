// An hsakmt that is compiled against the real header, checks its arguments by the header's names,
// and fails the call whose number is in `fail_at`.
#include <hsakmt.h>
#include <stdlib.h>

int fail_at, calls, held;
static HSAuint64 pointers[3] = {11, 22, 33};
static void *ring;

#define STEP(valid, change)                                              \
    if (++calls == fail_at || !(valid)) return HSAKMT_STATUS_ERROR;      \
    held += change;

HSAKMT_STATUS hsaKmtOpenKFD(void) { STEP(1, 1) return HSAKMT_STATUS_KERNEL_ALREADY_OPENED; }
HSAKMT_STATUS hsaKmtCloseKFD(void) { STEP(held == 1, -1) return HSAKMT_STATUS_SUCCESS; }

HSAKMT_STATUS hsaKmtAcquireSystemProperties(HsaSystemProperties *system) {
    STEP(system && sizeof *system == 16, 0) return HSAKMT_STATUS_SUCCESS;
}

HSAKMT_STATUS hsaKmtAllocMemory(HSAuint32 node, HSAuint64 size, HsaMemFlags flags, void **address) {
    HsaMemFlags wanted = {.ui32 = {.NonPaged = 1, .HostAccess = 1, .ExecuteAccess = 1, .NoNUMABind = 1, .Uncached = 1}};
    STEP(node == 3 && flags.Value == wanted.Value, 1)
    *address = ring = calloc(size, 1);
    return HSAKMT_STATUS_SUCCESS;
}

HSAKMT_STATUS hsaKmtFreeMemory(void *address, HSAuint64 size) {
    STEP(address == ring && size == 4096 && held == 2, -1)
    free(ring);
    return HSAKMT_STATUS_SUCCESS;
}

HSAKMT_STATUS hsaKmtMapMemoryToGPU(void *address, HSAuint64 size, HSAuint64 *other) {
    STEP(address == ring && size == 4096 && !other, 1) return HSAKMT_STATUS_SUCCESS;
}

HSAKMT_STATUS hsaKmtUnmapMemoryToGPU(void *address) { STEP(address == ring && held == 3, -1) return HSAKMT_STATUS_SUCCESS; }

HSAKMT_STATUS hsaKmtCreateQueue(HSAuint32 node, HSA_QUEUE_TYPE type, HSAuint32 percent, HSA_QUEUE_PRIORITY priority,
                                void *address, HSAuint64 size, HsaEvent *event, HsaQueueResource *queue) {
    STEP(node == 3 && type == HSA_QUEUE_SDMA && percent == 100 && priority == HSA_QUEUE_PRIORITY_NORMAL &&
             address == ring && size == 4096 && !event && sizeof *queue <= 40, 1)
    queue->QueueId = 77;
    queue->Queue_read_ptr_aql = &pointers[0];
    queue->Queue_write_ptr_aql = &pointers[1];
    queue->Queue_DoorBell_aql = &pointers[2];
    return HSAKMT_STATUS_SUCCESS;
}

// Debian's header is older than this call, and than the type HSA_QUEUE_SDMA_BY_ENG_ID.
HSAKMT_STATUS hsaKmtCreateQueueExt(HSAuint32 node, HSA_QUEUE_TYPE type, HSAuint32 percent, HSA_QUEUE_PRIORITY priority,
                                   HSAuint32 engine, void *address, HSAuint64 size, HsaEvent *event, HsaQueueResource *queue) {
    if (type != 6 || engine != 6) return HSAKMT_STATUS_ERROR;
    return hsaKmtCreateQueue(node, HSA_QUEUE_SDMA, percent, priority, address, size, event, queue);
}

HSAKMT_STATUS hsaKmtDestroyQueue(HSA_QUEUEID id) { STEP(id == 77, -1) return HSAKMT_STATUS_SUCCESS; }
