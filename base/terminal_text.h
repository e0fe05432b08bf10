/* terminal_text.h: text that was meant for a terminal, made plain; and plain text made safe for one. */
#pragma once

#include "base/buffer.h"

/* Appends `text` without its escape sequences (colours, cursor moves, titles). */
void terminal_strip_escapes(struct buffer *out, const char *text, size_t size);
/* Appends what a terminal would show at the end: no escapes, and each redrawn line in its last state. */
void terminal_final_text(struct buffer *out, const char *text, size_t size);
/* Appends `text` with control and direction-changing characters spelled out. Keeps newlines and tabs. */
void terminal_escape_controls(struct buffer *out, const char *text, size_t size);
