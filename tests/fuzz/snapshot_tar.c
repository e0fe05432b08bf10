/* Any tar is either refused or whole, and closing its folder gives back every byte that it took. */
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/snapshots/blobs.h"
#include "broker/snapshots/manifest.h"
#include "broker/snapshots/tar.h"
#include "sandbox/storage/walk.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/mman.h>

static char state_folder[] = "/dev/shm/cellblock-fuzz-XXXXXX";
static struct storage *storage;

static void remove_state(void)
{
    walk_remove(AT_FDCWD, state_folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (!storage) {
        assert(mkdtemp(state_folder) && atexit(remove_state) == 0);
        storage = storage_new(state_folder);
        storage_limits(storage)->key_bytes = 1 << 20;
    }
    auto_fd int fd = memfd_create("tar", MFD_CLOEXEC);
    assert(fd_write_all(fd, input, size) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    struct error err;
    struct save_folder folder = SAVE_FOLDER_CLOSED;
    assert(save_folder_open(&folder, storage, "key", NULL, SAVE_HOLD_OR_CREATE, &err) == 0);
    json_auto_t *manifest = tar_read(&folder, fd, &err), *sizes = json_object();
    manifest_add_blobs(manifest, sizes);
    assert(blobs_check(&folder, sizes, &err) == 0);
    save_folder_close(&folder);
    assert(storage_figure(storage, STORAGE_BYTES) == 0);
    return 0;
}
