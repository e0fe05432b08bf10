/* python_heap.h: what makes a Python template's forks quick and small. Call these with the GIL held.
 *
 * Python counts references, so a fork copies each page on which it so much as looks at an object, and the page is the
 * same as the template's again a moment later. The template therefore moves its heap into a sealed file in memory,
 * which it maps privately. A fork then has no page tables to copy for it, and can hand back the pages that still match
 * the file. A page is compared with the template's alone, so no sandbox can learn of another's. */
#pragma once

#include "sandbox/join/join.h"

#include <stddef.h>

/* In the template. `pool_bytes` is the size of a pool of Python's small-object allocator. */

/* Notes the pages that it has written since its last fork, while that child lives, as those that a cell will need. */
CELLBLOCK_EXPORT void cellblock_heap_note_written(size_t pool_bytes);
/* Last. `allocate` is PyObject_Malloc. What cannot be moved stays as it is. */
CELLBLOCK_EXPORT void cellblock_heap_share(size_t pool_bytes, void *(*allocate)(size_t));

/* In a fork. */

/* Copies the noted pages now, so that a cell does not wait for them one by one. */
CELLBLOCK_EXPORT void cellblock_heap_prefetch(void);
/* Hands back the pages that match. No other thread may write to a small object meanwhile. */
CELLBLOCK_EXPORT void cellblock_heap_trim(void);
