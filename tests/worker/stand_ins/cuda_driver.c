/* Stands in for libcuda.so.1, with cuda.h's signatures. Its "GPU" is ordinary memory. */
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_CONTEXT = 201 };
static int is_initialised, primary_context;
static void *current_context, *blocks[64];
int allocations, allocation_limit = 64, frees, copies_to_pinned;

int cuInit(unsigned flags) { is_initialised = 1; return flags ? INVALID_VALUE : 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return is_initialised ? 0 : NOT_INITIALIZED; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &primary_context; return device; }
int cuCtxSetCurrent(void *context) { current_context = context; return 0; }
int cuMemFreeHost(void *address) { free(address); frees++; return 0; }

int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    if (current_context != &primary_context) return INVALID_CONTEXT;
    if (!bytes || flags) return INVALID_VALUE;
    if (allocations >= allocation_limit) return OUT_OF_MEMORY;
    *address = blocks[allocations++] = malloc(bytes);
    return 0;
}

int is_pinned(void *address) {
    for (int index = 0; index < allocations; index++)
        if (blocks[index] == address) return 1;
    return 0;
}

int cuMemcpyDtoH_v2(void *host, unsigned long long device, size_t bytes) {
    memcpy(host, (void *)device, bytes);
    copies_to_pinned += is_pinned(host);
    return 0;
}
