#include "broker/doors/jupyter/kernels.h"

#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/jupyter/specs.h"

#include <string.h>

#define NEW_CONTEXT "python"

struct start {
    struct visit *visit;
    char *spec_name;
    json_t *new_sandbox_id; /* Until an attachment takes the sandbox over. */
    kernel_fn *started;
};

struct listing {
    json_t *kernels; /* By attachment. Null for another key's, and for one that could not be described. */
    char asked[ATTACHMENT_ID_SIZE];
    kernel_model_fn *add;
};

static void discard_new_sandbox(struct start *self)
{
    if (self->new_sandbox_id)
        chain_call(&self->visit->chain, "discard_sandbox",
                   json_pack("{so}", "sandbox_id", take_ptr(&self->new_sandbox_id)), NULL);
}

static void start_free(void *state)
{
    auto_free struct start *self = state;
    discard_new_sandbox(self);
    free(self->spec_name);
}

static void refuse_spec(struct visit *visit)
{
    const struct start *self = visit->state;
    visit_refuse_with(visit, ERR_NOT_FOUND, "there is no kernelspec named %s", self->spec_name);
}

static void on_attach_failed(struct visit *visit, const struct error *err)
{
    discard_new_sandbox(visit->state);
    visit_refuse(visit, err);
}

static void on_attached(struct visit *visit, const json_t *kernel)
{
    struct start *self = visit->state;
    struct error err;
    struct attachment *attachment =
        attachments_add(visit->shared, visit->chain.principal, json_get_text(kernel, "sandbox_id"),
                        json_get_text(kernel, "context_id"), self->spec_name, &err);
    if (!attachment) {
        on_attach_failed(visit, &err);
        return;
    }
    attachment->owns_sandbox = self->new_sandbox_id != NULL;
    json_decref(take_ptr(&self->new_sandbox_id));
    self->started(visit, attachment, kernel);
}

static void attach_to_named(struct visit *visit)
{
    const struct start *self = visit->state;
    const char *name = self->spec_name, *dot = strchr(name, '.');
    if (dot)
        visit_call(visit, "attach_frontend",
                   json_pack("{so so}", "sandbox_id", json_bytes(name, (size_t)(dot - name)), "context_id",
                             json_text(dot + 1)),
                   (struct step){ .done = on_attached });
    else
        refuse_spec(visit);
}

static void call_on_new_context(struct visit *visit, const char *operation,
                                void (*done)(struct visit *, const json_t *))
{
    const struct start *self = visit->state;
    visit_call(visit, operation, json_pack("{sO ss}", "sandbox_id", self->new_sandbox_id, "context_id", NEW_CONTEXT),
               (struct step){ .done = done, .failed = on_attach_failed });
}

static void on_context_made(struct visit *visit, const json_t *unused)
{
    (void)unused;
    call_on_new_context(visit, "attach_frontend", on_attached);
}

static void on_context_probed(struct visit *visit, const json_t *probed)
{
    if (json_get_bool(probed, "exists"))
        on_context_made(visit, NULL);
    else
        call_on_new_context(visit, "create_context", on_context_made);
}

static void on_sandbox_made(struct visit *visit, const json_t *made)
{
    struct start *self = visit->state;
    self->new_sandbox_id = json_incref(json_object_get(made, "sandbox_id"));
    call_on_new_context(visit, "probe_context", on_context_probed);
}

static void on_sandbox_refused(struct visit *visit, const struct error *err)
{
    if (strcmp(err->code, "environment_not_found") == 0)
        refuse_spec(visit);
    else
        visit_refuse(visit, err);
}

static void attach_to_default(struct visit *visit, const json_t *found)
{
    struct start *self = visit->state;
    json_auto_t *specs = specs_describe(json_object_get(found, "contexts"), NULL, false);
    free(self->spec_name);
    self->spec_name = xstrdup(json_get_text(specs, "default"));
    attach_to_named(visit);
}

void kernels_start(struct visit *visit, const char *spec_name, kernel_fn *started)
{
    struct start *self = visit->state = xnew(struct start);
    *self =
        (struct start){ visit, xstrdup(spec_name && *spec_name ? spec_name : NEW_SANDBOX_SPEC), .started = started };
    visit->free_state = start_free;
    const char *environment = strcmp(self->spec_name, NEW_SANDBOX_SPEC) != 0 ? self->spec_name : NULL;
    json_t *scope = json_object_get(visit->params, "scope");
    if (environment && (scope || strchr(environment, '.')))
        attach_to_named(visit);
    else if (scope)
        visit_call(visit, "list_attachable", json_pack("{sO}", "only", scope),
                   (struct step){ .done = attach_to_default });
    else
        visit_call(visit, "create_sandbox",
                   json_pack("{s{ss} ss*}", "metadata", "created_by", JUPYTER_DOOR, "environment", environment),
                   (struct step){ .done = on_sandbox_made, .failed = on_sandbox_refused });
}

static void listing_free(void *state)
{
    auto_free struct listing *self = state;
    json_decref(self->kernels);
}

static void list_next(struct visit *visit);

static void on_listed(struct visit *visit, const json_t *kernel)
{
    const struct listing *self = visit->state;
    json_object_set_new(self->kernels, self->asked, json_deep_copy(kernel));
    list_next(visit);
}

static void on_unlisted(struct visit *visit, const struct error *err)
{
    (void)err;
    list_next(visit);
}

/* The answer is of one moment. A frontend drops a session that a list lacks, as when it has just changed its kernel. */
static void list_next(struct visit *visit)
{
    const struct attachments *attachments = visit->shared;
    struct listing *self = visit->state;
    list_each (attachment, &attachments->all, struct attachment, link) {
        if (json_object_get(self->kernels, attachment->id))
            continue;
        json_object_set_new(self->kernels, attachment->id, json_null());
        if (attachments_find(attachments, visit->chain.principal, attachment->id)) {
            memcpy(self->asked, attachment->id, sizeof(self->asked));
            visit_call(visit, "describe_kernel", hub_args(attachment->hub),
                       (struct step){ on_listed, .failed = on_unlisted });
            return;
        }
    }
    json_auto_t *models = json_array();
    list_each (attachment, &attachments->all, struct attachment, link)
        if (json_is_object(json_object_get(self->kernels, attachment->id)))
            self->add(models, attachment, json_object_get(self->kernels, attachment->id));
    http_reply_json(visit->request, 200, models);
}

void kernels_list(struct visit *visit, kernel_model_fn *add)
{
    struct listing *self = visit->state = xnew(struct listing);
    *self = (struct listing){ .kernels = json_object(), .add = add };
    visit->free_state = listing_free;
    list_next(visit);
}

void kernels_delete(struct visit *visit, struct attachment *attachment, void (*done)(struct visit *, const json_t *))
{
    json_t *sandbox_id = json_object_get(attachment->hub->chain.scope, "sandbox_id");
    json_t *doomed = attachment->owns_sandbox ? json_pack("{sO}", "sandbox_id", sandbox_id) : NULL;
    attachment_remove(attachment, "the frontend has detached");
    if (doomed)
        visit_call(visit, "delete_sandbox", doomed, (struct step){ .done = done });
    else
        done(visit, NULL);
}
