#include "broker/doors/jupyter/documents.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/jupyter/kernels.h"

#include <string.h>

#define MAX_DOCUMENTS_PER_KERNEL 64
#define MAX_TEXT_BYTES 4096

static const char *const text_fields[] = { "path", "name", "type" };

static const char *id_of(const struct visit *visit)
{
    return json_get_text(visit->params, "name");
}

/* The key's attachment that has the visit's document, or NULL. */
static struct attachment *find_holder(const struct visit *visit)
{
    const struct attachments *attachments = visit->shared;
    list_each (attachment, &attachments->all, struct attachment, link)
        if (json_object_get(attachment->documents, id_of(visit)))
            return attachments_find(attachments, visit->chain.principal, attachment->id);
    return NULL;
}

/* On NULL the visit has been refused. */
static struct attachment *holder_of(struct visit *visit)
{
    struct attachment *holder = find_holder(visit);
    if (!holder)
        visit_refuse_with(visit, ERR_NOT_FOUND, "there is no session named %s", id_of(visit));
    return holder;
}

static json_t *describe(const struct attachment *holder, const char *id, const json_t *kernel)
{
    json_t *model = json_copy(json_object_get(holder->documents, id));
    json_object_update_new(model, json_pack("{ss so}", "id", id, "kernel", attachment_describe(holder, kernel)));
    if (strcmp(json_get_text(model, "type"), "notebook") == 0)
        json_object_set_new(
            model, "notebook",
            json_pack("{sO sO}", "path", json_object_get(model, "path"), "name", json_object_get(model, "name")));
    return model;
}

static void add_documents(json_t *models, const struct attachment *attachment, const json_t *kernel)
{
    const char *id = NULL;
    json_t *document = NULL;
    json_object_foreach (attachment->documents, id, document)
        json_array_append_new(models, describe(attachment, id, kernel));
}

void documents_list(struct visit *visit)
{
    kernels_list(visit, add_documents);
}

static void on_described(struct visit *visit, const json_t *kernel)
{
    const struct attachment *holder = holder_of(visit);
    if (holder)
        visit_reply(visit, http_method_is(visit->request, "POST") ? 201 : 200, describe(holder, id_of(visit), kernel));
}

void documents_get(struct visit *visit)
{
    const struct attachment *holder = holder_of(visit);
    if (holder)
        visit_call(visit, "describe_kernel", hub_args(holder->hub), (struct step){ .done = on_described });
}

/* On false the visit has been refused. */
static bool check_body(struct visit *visit)
{
    for (size_t i = 0; i < COUNT_OF(text_fields); i++) {
        const json_t *value = json_object_get(visit->body, text_fields[i]);
        if (value && !json_is_null(value) && (!json_is_string(value) || json_string_length(value) > MAX_TEXT_BYTES)) {
            visit_refuse_with(visit, ERR_INVALID, "%s must be a string of at most %d bytes", text_fields[i],
                              MAX_TEXT_BYTES);
            return false;
        }
    }
    return true;
}

static void apply_body(const struct visit *visit, json_t *document)
{
    for (size_t i = 0; i < COUNT_OF(text_fields); i++)
        if (json_get_text(visit->body, text_fields[i]))
            json_object_set(document, text_fields[i], json_object_get(visit->body, text_fields[i]));
}

/* Finds the kernel that the body names by its id, or else starts one. */
static void find_kernel(struct visit *visit, kernel_fn *found)
{
    const json_t *wanted = json_object_get(visit->body, "kernel");
    const char *id = json_get_text(wanted, "id");
    struct attachment *attachment = id ? attachments_find(visit->shared, visit->chain.principal, id) : NULL;
    if (!id)
        kernels_start(visit, json_get_text(wanted, "name"), found);
    else if (!attachment)
        visit_refuse_with(visit, ERR_NOT_FOUND, "there is no kernel named %s", id);
    else if (json_object_size(attachment->documents) >= MAX_DOCUMENTS_PER_KERNEL)
        visit_refuse_with(visit, ERR_RATE_LIMITED, "the kernel has %d sessions, which is the limit",
                          MAX_DOCUMENTS_PER_KERNEL);
    else
        found(visit, attachment, NULL);
}

static void on_kernel_found(struct visit *visit, struct attachment *attachment, const json_t *unused)
{
    (void)unused;
    char id[ATTACHMENT_ID_SIZE];
    attachment_make_id(attachment, id);
    json_t *document = json_pack("{ss ss ss}", "path", "", "name", "", "type", "notebook");
    apply_body(visit, document);
    json_object_set_new(attachment->documents, id, document);
    json_object_set_new(visit->params, "name", json_string(id));
    documents_get(visit);
}

/* The id of the key's document at `path`, or NULL. */
static const char *find_path(const struct visit *visit, const json_t *path)
{
    const struct attachments *attachments = visit->shared;
    const char *id = NULL, *scope = json_get_text(visit->params, "scope");
    json_t *document = NULL;
    list_each (attachment, &attachments->all, struct attachment, link)
        json_object_foreach (attachment->documents, id, document)
            if (json_equal(json_object_get(document, "path"), path) &&
                attachments_find(attachments, visit->chain.principal, attachment->id) &&
                (!scope || strcmp(scope, json_get_text(attachment->hub->chain.scope, "sandbox_id")) == 0))
                return id;
    return NULL;
}

static void on_open_body(struct visit *visit)
{
    if (!check_body(visit))
        return;
    const json_t *path = json_object_get(visit->body, "path");
    const char *earlier = find_path(visit, path);
    if (!json_is_string(path)) {
        visit_refuse_with(visit, ERR_INVALID, "a session needs a path");
    } else if (earlier) {
        json_object_set_new(visit->params, "name", json_string(earlier));
        documents_get(visit);
    } else {
        find_kernel(visit, on_kernel_found);
    }
}

void documents_open(struct visit *visit)
{
    visit_read_json(visit, on_open_body);
}

/* The kernel goes with its last document. */
static void leave(struct visit *visit, struct attachment *holder, void (*done)(struct visit *, const json_t *))
{
    json_object_del(holder->documents, id_of(visit));
    if (json_object_size(holder->documents) == 0)
        kernels_delete(visit, holder, done);
    else
        done(visit, NULL);
}

static void on_moved(struct visit *visit, const json_t *unused)
{
    (void)unused;
    documents_get(visit);
}

static void move_to(struct visit *visit, struct attachment *attachment, const json_t *unused)
{
    (void)unused;
    struct attachment *holder = holder_of(visit);
    if (!holder)
        return;
    json_t *document = json_object_get(holder->documents, id_of(visit));
    apply_body(visit, document);
    if (attachment == holder) {
        documents_get(visit);
        return;
    }
    json_object_set(attachment->documents, id_of(visit), document);
    /* Choosing the kernelspec of the kernel's own sandbox must not delete that sandbox. */
    if (holder->owns_sandbox && json_equal(json_object_get(holder->hub->chain.scope, "sandbox_id"),
                                           json_object_get(attachment->hub->chain.scope, "sandbox_id"))) {
        holder->owns_sandbox = false;
        attachment->owns_sandbox = true;
    }
    leave(visit, holder, on_moved);
}

static void on_change_body(struct visit *visit)
{
    const json_t *wanted = json_object_get(visit->body, "kernel");
    struct attachment *holder = check_body(visit) ? holder_of(visit) : NULL;
    if (holder && (json_get_text(wanted, "id") || json_get_text(wanted, "name")))
        find_kernel(visit, move_to);
    else if (holder)
        move_to(visit, holder, NULL);
}

void documents_change(struct visit *visit)
{
    visit_read_json(visit, on_change_body);
}

static void on_closed(struct visit *visit, const json_t *unused)
{
    (void)unused;
    visit_reply(visit, 204, NULL);
}

void documents_close(struct visit *visit)
{
    struct attachment *holder = holder_of(visit);
    if (holder)
        leave(visit, holder, on_closed);
}
