#include "broker/doors/mcp/resource_uri.h"

#include "base/encoding.h"
#include "base/json.h"

#include <string.h>

#define OFFICE "application/vnd.openxmlformats-officedocument."

const char *resource_media_type(const char *path)
{
    static const char *const by_ending[][2] = {
        { ".csv", "text/csv" },
        { ".docx", OFFICE "wordprocessingml.document" },
        { ".gif", "image/gif" },
        { ".gz", "application/gzip" },
        { ".html", "text/html" },
        { ".ipynb", "application/x-ipynb+json" },
        { ".jpeg", "image/jpeg" },
        { ".jpg", "image/jpeg" },
        { ".json", "application/json" },
        { ".md", "text/markdown" },
        { ".mp3", "audio/mpeg" },
        { ".mp4", "video/mp4" },
        { ".parquet", "application/vnd.apache.parquet" },
        { ".pdf", "application/pdf" },
        { ".png", "image/png" },
        { ".pptx", OFFICE "presentationml.presentation" },
        { ".svg", "image/svg+xml" },
        { ".tsv", "text/tab-separated-values" },
        { ".txt", "text/plain" },
        { ".webp", "image/webp" },
        { ".xls", "application/vnd.ms-excel" },
        { ".xlsx", OFFICE "spreadsheetml.sheet" },
        { ".zip", "application/zip" },
    };
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(by_ending); i++)
        if (strcasecmp(ending, by_ending[i][0]) == 0)
            return by_ending[i][1];
    return NULL;
}

json_t *resource_describe(const char *sandbox_id, const char *path)
{
    auto_buffer struct buffer uri = { 0 };
    buffer_append_text(&uri, RESOURCE_SCHEME);
    percent_encode(&uri, sandbox_id, "");
    buffer_append_text(&uri, *path == '/' ? "" : "/workspace/");
    percent_encode(&uri, path, "/");
    return json_pack("{ss so ss*}", "uri", uri.data, "name", json_text(path), "mimeType", resource_media_type(path));
}

json_t *resource_locate(const char *uri)
{
    if (strncmp(uri, RESOURCE_SCHEME, strlen(RESOURCE_SCHEME)) != 0)
        return NULL;
    const char *id = uri + strlen(RESOURCE_SCHEME), *slash = strchr(id, '/');
    auto_buffer struct buffer path = { 0 };
    if (!slash || slash == id || percent_decode(&path, slash, strlen(slash)) < 0)
        return NULL;
    return json_pack("{so so}", "sandbox_id", json_bytes(id, (size_t)(slash - id)), "path", json_text(path.data));
}
