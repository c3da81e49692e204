// Preloaded into a process, this records each aligned block that is taken, and when it is freed.
// onnxruntime's CPU allocator takes every weight, tensor and kernel buffer that way.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);

enum { kBuckets = 1 << 16, kMostEvents = 1 << 20 };

typedef struct Entry {
  void* block;
  int64_t size;
  struct Entry* next;
} Entry;

int64_t events[kMostEvents];  // a block's size when it is taken, and minus that when it is freed
int64_t event_count;          // the reader may set it back to 0

static Entry* buckets[kBuckets];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static Entry** bucket_of(void* block) { return &buckets[(uintptr_t)block / 64 % kBuckets]; }

static void record(int64_t change) {
  if (event_count == kMostEvents) abort();
  events[event_count++] = change;
}

void* aligned_alloc(size_t alignment, size_t size) {
  void* block = __libc_memalign(alignment, size);
  Entry* entry = malloc(sizeof(Entry));
  if (!block || !entry) abort();
  pthread_mutex_lock(&lock);
  *entry = (Entry){block, (int64_t)size, *bucket_of(block)};
  *bucket_of(block) = entry;
  record(entry->size);
  pthread_mutex_unlock(&lock);
  return block;
}

int posix_memalign(void** result, size_t alignment, size_t size) {
  *result = aligned_alloc(alignment, size);
  return 0;
}

void free(void* block) {
  pthread_mutex_lock(&lock);
  Entry** link = bucket_of(block);
  while (*link && (*link)->block != block) link = &(*link)->next;
  Entry* entry = *link;
  if (entry) {
    *link = entry->next;
    record(-entry->size);
  }
  pthread_mutex_unlock(&lock);
  __libc_free(entry);
  __libc_free(block);
}
