#include "kernel_mgr/output/collector_bundle.h"

#include "base/buffer.h"

#include <stdbool.h>
#include <string.h>

enum form { FORM_TEXT, FORM_BASE64, FORM_JSON };

static const struct format {
    const char *mime_type, *field;
    enum form form;
} formats[] = {
    { "text/plain", "text", FORM_TEXT },        { "text/html", "html", FORM_TEXT },
    { "text/markdown", "markdown", FORM_TEXT }, { "text/latex", "latex", FORM_TEXT },
    { "image/svg+xml", "svg", FORM_TEXT },      { "application/javascript", "javascript", FORM_TEXT },
    { "image/png", "png", FORM_BASE64 },        { "image/jpeg", "jpeg", FORM_BASE64 },
    { "application/pdf", "pdf", FORM_BASE64 },  { "application/json", "json", FORM_JSON },
    { "e2b/data", "data", FORM_JSON },          { "e2b/chart", "chart", FORM_JSON },
};

/* A bundle may give text as a list of lines. NULL if it is neither that nor a string. */
static json_t *joined_text(json_t *value)
{
    if (!json_is_array(value))
        return json_is_string(value) ? json_incref(value) : NULL;
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *line = json_array_get(value, i);
        if (!json_is_string(line))
            return NULL;
        buffer_append(&text, json_string_value(line), json_string_length(line));
    }
    return json_stringn_nocheck(buffer_text(&text), text.size);
}

/* Kernels wrap base64 in lines, which strict decoders refuse. */
static json_t *without_line_ends(json_t *text)
{
    const char *at = json_string_value(text);
    if (!strpbrk(at, "\r\n"))
        return json_incref(text);
    auto_buffer struct buffer joined = { 0 };
    while (*at) {
        size_t size = strcspn(at, "\r\n");
        buffer_append(&joined, at, size);
        at += size + strspn(at + size, "\r\n");
    }
    return json_stringn_nocheck(buffer_text(&joined), joined.size);
}

static json_t *in_form(json_t *value, enum form form)
{
    if (form == FORM_JSON)
        return json_incref(value);
    json_auto_t *text = joined_text(value);
    return text && form == FORM_BASE64 ? without_line_ends(text) : take_ptr(&text);
}

json_t *result_from_bundle(json_t *bundle)
{
    json_t *result = json_object();
    json_auto_t *extra = json_is_object(bundle) ? json_copy(bundle) : json_object();
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        json_t *value = in_form(json_object_get(extra, format->mime_type), format->form);
        if (!value)
            continue;
        json_object_set_new(result, format->field, value);
        json_object_del(extra, format->mime_type);
    }
    if (json_object_size(extra) > 0)
        json_object_set(result, "extra", extra);
    return result;
}

static bool is_json_type(const char *mime_type)
{
    size_t size = strlen(mime_type);
    return strcmp(mime_type, "application/json") == 0 ||
           (strncmp(mime_type, "application/", 12) == 0 && strcmp(mime_type + size - 5, "+json") == 0 &&
            !strchr(mime_type, '\n'));
}

json_t *bundle_for_notebook(json_t *bundle)
{
    json_t *valid = json_object();
    const char *mime_type;
    json_t *value;
    json_object_foreach (bundle, mime_type, value)
        json_object_set_new(valid, mime_type, in_form(value, is_json_type(mime_type) ? FORM_JSON : FORM_TEXT));
    return valid;
}

json_t *bundle_from_result(json_t *result)
{
    json_auto_t *bundle = json_object();
    json_object_update(bundle, json_object_get(result, "extra"));
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++)
        json_object_set(bundle, format->mime_type, json_object_get(result, format->field));
    return bundle_for_notebook(bundle);
}
