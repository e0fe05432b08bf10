#include "sandbox/join/private_memory.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static int replace_with_copy(char *start, size_t size, bool executable)
{
    void *copy =
        mmap(NULL, size, PROT_READ | PROT_WRITE | (executable ? PROT_EXEC : 0), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return -1;
    memcpy(copy, start, size);
    return mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED ? -1 : 0;
}

int make_memory_private(struct error *err)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return error_errno(err, "open /proc/self/maps");
    auto_free char *line = NULL;
    size_t capacity = 0;
    int result = 0;
    while (result == 0 && getline(&line, &capacity, maps) > 0) {
        void *start, *end;
        char mode[5];
        if (sscanf(line, "%p-%p %4s", &start, &end, mode) == 3 && mode[1] == 'w' && mode[3] == 's' &&
            replace_with_copy(start, (size_t)((char *)end - (char *)start), mode[2] == 'x') < 0)
            result = error_errno(err, "make a shared mapping private");
    }
    fclose(maps);
    return result;
}
