/* output_stream.h: the two streams that code prints to. */
#pragma once

enum output_stream { OUTPUT_STDOUT, OUTPUT_STDERR, OUTPUT_STREAM_COUNT };

static inline const char *output_stream_name(enum output_stream stream)
{
    return stream == OUTPUT_STDERR ? "stderr" : "stdout";
}
