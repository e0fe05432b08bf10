/* Any text is a version and a range, and every version lies in the range that names it. */
#include "broker/doors/piston/version_range.h"

#include "base/memory.h"

#include <assert.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    auto_free char *text = xmemdup(data, size);
    auto_free char *version = version_as_semver(text);
    (void)version_in_range("3.11.2", text);
    assert(version_in_range(version, version));
    return 0;
}
