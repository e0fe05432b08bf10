/* structured.h: a reply as `structuredContent`. Pure. */
#pragma once

#include <jansson.h>

/* A new object: the reply without its images and PDFs, and with each string cut to `text_bytes`. `reply` may be NULL.
 */
json_t *structured_content(const json_t *reply, size_t text_bytes);
