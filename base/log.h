/* log.h: one line of key=value pairs per event, on stderr. Values are quoted and escaped, so they may be hostile. */
#pragma once

#include <stddef.h>

enum log_level { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR };

/* Process-wide; set once, before any thread. The default is LOG_LEVEL_WARNING. */
void log_set_level(enum log_level level);
/* Takes pairs of strings, then NULL. A pair with a NULL value is left out. */
__attribute__((sentinel)) void log_event(enum log_level level, const char *event, ...);

#define log_debug(...) log_event(LOG_LEVEL_DEBUG, __VA_ARGS__, NULL)
#define log_info(...) log_event(LOG_LEVEL_INFO, __VA_ARGS__, NULL)
#define log_warning(...) log_event(LOG_LEVEL_WARNING, __VA_ARGS__, NULL)
#define log_error(...) log_event(LOG_LEVEL_ERROR, __VA_ARGS__, NULL)
