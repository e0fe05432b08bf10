/* error_codes.h: every `code` that an error can have. The tests refuse one that is missing here, and /openapi.json
 * publishes them as x-error-codes. */
#pragma once

struct error_code {
    const char *code, *meaning;
};

/* In the order of the alphabet, and ended by `{ 0 }`. */
extern const struct error_code error_codes[];
