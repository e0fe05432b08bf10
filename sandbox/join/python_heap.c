#include "sandbox/join/python_heap.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define FILE_NAME "template"
#define MAX_SPANS 4096
#define BATCH_PAGES 512
#define SIZE_STEP 16
#define LARGEST_SMALL_OBJECT 512
#define LARGEST_CACHED_BLOCK 1032
/* So many bytes in a row mean that an allocator has reached unused memory. */
#define FRESH_BYTES 3000
#define MAX_BLOCKS_OF_A_SIZE 200000

/* In /proc/self/pagemap. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_OF_FILE (UINT64_C(1) << 61)
#define PAGE_IS_EXCLUSIVE (UINT64_C(1) << 56)

struct span {
    char *start;
    size_t size;
};

struct spans {
    struct span items[MAX_SPANS];
    size_t count;
};

static struct {
    size_t pool_bytes;
    struct spans pools, noted;
    struct span malloc_heap;
    const char *originals; /* The file, which begins with the pools in their order. NULL until it is shared. */
    size_t pools_size;
    ino_t inode;
} heap;

static size_t page_bytes(void)
{
    return (size_t)getpagesize();
}

static void add_span(struct spans *self, char *start, size_t size)
{
    struct span *last = self->count ? &self->items[self->count - 1] : NULL;
    if (last && last->start + last->size == start)
        last->size += size;
    else if (self->count < MAX_SPANS)
        self->items[self->count++] = (struct span){ start, size };
}

/* Other allocators count on MADV_DONTNEED to give zeroes, which a file's mapping does not. So only memory that begins
 * as a pool does is taken. Should Python change this, nothing is found and nothing shared. */
static bool is_pool(char *start, size_t pool_bytes)
{
    struct header {
        void *count, *free_block, *next, *previous;
        unsigned arena, size_class, next_offset, last_offset;
    } header;
    unsigned char is_resident = 0;
    if (mincore(start, 1, &is_resident) < 0 || !(is_resident & 1))
        return false;
    memcpy(&header, start, sizeof header);
    size_t block = ((size_t)header.size_class + 1) * SIZE_STEP;
    return block <= LARGEST_SMALL_OBJECT && header.last_offset == pool_bytes - block &&
           header.next_offset > sizeof header && header.next_offset <= pool_bytes &&
           (header.next_offset - sizeof header) % block == 0;
}

struct mapping {
    struct span span;
    size_t offset;
    ino_t inode;
    const char *name; /* With a newline, unless it is empty. */
};

/* Those that are private and writable. */
static void each_mapping(void (*visit)(const struct mapping *mapping))
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    auto_free char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        void *start, *end;
        int offset_at = 0, inode_at = 0, name_at = 0;
        if (sscanf(line, "%p-%p rw-p %n%*s %*s %n%*s %n", &start, &end, &offset_at, &inode_at, &name_at) == 2 &&
            name_at)
            visit(&(struct mapping){ { start, (size_t)((char *)end - (char *)start) },
                                     strtoull(line + offset_at, NULL, 16),
                                     strtoull(line + inode_at, NULL, 10),
                                     line + name_at });
    }
    fclose(maps);
}

static void add_pools(const struct mapping *mapping)
{
    size_t size = heap.pool_bytes;
    char *start = mapping->span.start, *end = start + mapping->span.size;
    if (strcmp(mapping->name, "[heap]\n") == 0 && !heap.malloc_heap.start)
        heap.malloc_heap.start = start;
    for (char *at = start + -(uintptr_t)start % size; !*mapping->name && at + size <= end; at += size)
        if (is_pool(at, size))
            add_span(&heap.pools, at, size);
}

static void find_heaps(size_t pool_bytes)
{
    heap.pools.count = 0;
    heap.pool_bytes = pool_bytes;
    if (pool_bytes % page_bytes() == 0)
        each_mapping(add_pools);
    if (heap.malloc_heap.start)
        heap.malloc_heap.size = (size_t)((char *)sbrk(0) - heap.malloc_heap.start) / page_bytes() * page_bytes();
}

/* Calls `visit` for each page that is in memory and no file's. `offset` is the span's in the file. */
static void each_own_page(struct span span, size_t offset, void (*visit)(char *page, uint64_t flags, size_t offset))
{
    auto_fd int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    size_t size = page_bytes(), pages = span.size / size;
    for (size_t done = 0, count = 0; done < pages; done += count) {
        uint64_t flags[BATCH_PAGES];
        char *first = span.start + done * size;
        count = pages - done < BATCH_PAGES ? pages - done : BATCH_PAGES;
        off_t place = (off_t)((uintptr_t)first / size * sizeof *flags);
        if (pread(pagemap, flags, count * sizeof *flags, place) != (ssize_t)(count * sizeof *flags))
            return;
        for (size_t i = 0; i < count; i++)
            if (flags[i] & PAGE_IS_PRESENT && !(flags[i] & PAGE_IS_OF_FILE))
                visit(first + i * size, flags[i], offset + (done + i) * size);
    }
}

static void note_if_written(char *page, uint64_t flags, size_t offset)
{
    (void)offset;
    if (flags & PAGE_IS_EXCLUSIVE)
        add_span(&heap.noted, page, page_bytes());
}

void cellblock_heap_note_written(size_t pool_bytes)
{
    find_heaps(pool_bytes);
    for (size_t i = 0; i < heap.pools.count; i++)
        each_own_page(heap.pools.items[i], 0, note_if_written);
}

/* A fork that allocated from the holes would change, and so keep, a whole page for each small object. */
static void fill_holes(void *(*allocate)(size_t), size_t largest)
{
    for (size_t size = largest; size > 0 && size <= largest; size -= SIZE_STEP) {
        uintptr_t last = 0;
        for (size_t count = 0, in_a_row = 0; in_a_row < FRESH_BYTES && count < MAX_BLOCKS_OF_A_SIZE; count++) {
            uintptr_t block = (uintptr_t)allocate(size);
            in_a_row = block - last < size + SIZE_STEP ? in_a_row + size : 0;
            last = block;
        }
    }
}

static bool is_only_thread(void)
{
    struct stat tasks;
    return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 3;
}

/* Nothing may write to the spans between the copying and the mapping, so this does not allocate. */
static void move_to_file(const struct spans *pools, struct span malloc_heap)
{
    auto_fd int fd = memfd_create(FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    size_t size = 0;
    for (size_t i = 0; i <= pools->count; i++) {
        struct span span = i < pools->count ? pools->items[i] : malloc_heap;
        if (write(fd, span.start, span.size) != (ssize_t)span.size)
            return;
        size += span.size;
    }
    struct stat status;
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 || fstat(fd, &status) < 0)
        return;
    /* The template maps every page, or a fork could tell from its pagemap which ones another has read. */
    const char *originals = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    if (originals == MAP_FAILED)
        return;
    for (size_t i = 0, offset = 0; i <= pools->count; i++) {
        struct span span = i < pools->count ? pools->items[i] : malloc_heap;
        if (span.size && mmap(span.start, span.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd,
                              (off_t)offset) == MAP_FAILED)
            abort();
        offset += span.size;
    }
    heap.originals = originals;
    heap.pools_size = size - malloc_heap.size;
    heap.inode = status.st_ino;
}

void cellblock_heap_share(size_t pool_bytes, void *(*allocate)(size_t))
{
    fill_holes(malloc, LARGEST_CACHED_BLOCK);
    fill_holes(allocate, LARGEST_SMALL_OBJECT);
    find_heaps(pool_bytes);
    if (is_only_thread())
        move_to_file(&heap.pools, heap.malloc_heap);
}

void cellblock_heap_prefetch(void)
{
    for (size_t i = 0; heap.originals && i < heap.noted.count; i++)
        madvise(heap.noted.items[i].start, heap.noted.items[i].size, MADV_POPULATE_WRITE);
    if (heap.originals)
        madvise(heap.malloc_heap.start, heap.malloc_heap.size, MADV_POPULATE_READ);
}

static void drop_if_unchanged(char *page, uint64_t flags, size_t offset)
{
    (void)flags;
    if (memcmp(page, heap.originals + offset, page_bytes()) == 0)
        madvise(page, page_bytes(), MADV_DONTNEED);
}

/* Python may have unmapped some pools since. malloc's heap is left alone, since other threads write to it. */
static void trim_pools(const struct mapping *mapping)
{
    if (mapping->inode != heap.inode || !strstr(mapping->name, "/memfd:" FILE_NAME) ||
        mapping->offset >= heap.pools_size)
        return;
    size_t room = heap.pools_size - mapping->offset;
    struct span pools = { mapping->span.start, mapping->span.size < room ? mapping->span.size : room };
    each_own_page(pools, mapping->offset, drop_if_unchanged);
}

void cellblock_heap_trim(void)
{
    if (!heap.originals)
        return;
    each_mapping(trim_pools);
    madvise((void *)heap.originals, heap.pools_size, MADV_DONTNEED);
}
