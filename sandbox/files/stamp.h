/* stamp.h: telling that a file has not changed, without reading it. These block.
 *
 * The change time alone would miss writes through a shared mapping. So a file that is open for writing gets no stamp,
 * and in memory, where even a new mapping leaves that time alone, the access time counts too. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Zeroed, it matches nothing. */
struct file_stamp {
    uint64_t inode;
    int64_t changed_ns, accessed_ns;
};

bool stamp_needs_access_time(int folder_fd);
/* Call before reading `fd`, which is open with O_RDONLY and O_NOATIME. Fills `status`, or returns -1 with errno set. */
int stamp_take(struct file_stamp *self, int fd, bool with_access_time, struct stat *status);
bool stamp_matches(const struct file_stamp *self, const struct stat *status);

/* For a file that the caller has just made. Follow with stamp_settle, before any code may touch the file. */
struct file_stamp stamp_of(const struct stat *status, bool with_access_time);
/* Clears a stamp so fresh that the next change could get the same time. */
void stamp_settle(struct file_stamp *self);
