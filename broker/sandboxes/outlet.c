#include "broker/sandboxes/outlet.h"

#include "base/memory.h"
#include "broker/sandboxes/sandbox.h"
#include "sandbox/client/jail.h"
#include "sandbox/egress/authority.h"
#include "sandbox/egress/egress.h"
#include "sandbox/egress/gateway.h"
#include "sandbox/egress/secrets.h"

struct outlet {
    struct sandbox *sandbox; /* NULL once destroyed, if the bundle is still being written. */
    struct jail_request *listening;
    struct authority *authority;
    struct egress *egress;
    bool is_writing;
    const struct outlet_events *events;
    void *arg;
};

json_t *outlet_secrets(const struct sandbox_record *record, const struct profile *profile)
{
    return record->network ? secrets_merge(profile->secrets, record->secrets) : json_array();
}

bool outlet_needs_bundle(const struct sandbox_record *record, const struct profile *profile)
{
    return record->network && (record->secrets || json_array_size(profile->secrets) > 0 || profile->has_more_roots);
}

static void on_refused(void *arg, const char *notice)
{
    struct outlet *self = arg;
    self->events->refused(self->arg, notice);
}

/* A sandbox that wakes after a restart learns their values only from its save, which may come after the proxy. */
static json_t *present_secrets(void *arg)
{
    const struct outlet *self = arg;
    return outlet_secrets(&self->sandbox->record, self->sandbox->profile);
}

static void on_bundle_written(void *arg, const struct error *err)
{
    struct outlet *self = arg;
    self->is_writing = false;
    if (self->sandbox)
        self->events->opened(self->arg, err);
    else
        free(self);
}

static void write_bundle(struct outlet *self)
{
    const struct sandbox *sandbox = self->sandbox;
    auto_buffer struct buffer bundle = { 0 };
    if (self->authority)
        authority_write(self->authority, &bundle);
    buffer_append_text(&bundle, gateway_roots(sandbox->broker->gateway));
    struct file_root root = { .loop = sandbox->broker->loop,
                              .fd = jail_root_fd(sandbox->jail),
                              .uid = jail_host_uid(sandbox->jail),
                              .gid = jail_host_gid(sandbox->jail) };
    self->is_writing = true;
    files_write(&root, &(struct file_content){ EGRESS_BUNDLE, bundle.data, bundle.size, 0 }, 1, on_bundle_written,
                self);
}

static void on_listening(void *arg, int fd, const struct error *err)
{
    struct outlet *self = arg;
    const struct sandbox *sandbox = self->sandbox;
    self->listening = NULL;
    if (fd >= 0)
        self->egress = egress_new(fd, &(struct egress_config){ .loop = sandbox->broker->loop,
                                                               .gateway = sandbox->broker->gateway,
                                                               .network = sandbox->profile->network,
                                                               .narrowing = sandbox->record.narrowing,
                                                               .sandbox_id = sandbox->id,
                                                               .refused = on_refused,
                                                               .secrets = present_secrets,
                                                               .authority = self->authority,
                                                               .arg = self });
    if (fd >= 0 && outlet_needs_bundle(&sandbox->record, sandbox->profile))
        write_bundle(self);
    else
        self->events->opened(self->arg, fd < 0 ? err : NULL);
}

struct outlet *outlet_new(struct sandbox *sandbox, const struct outlet_events *events, void *arg, struct error *err)
{
    struct outlet *self = xnew(struct outlet);
    *self = (struct outlet){ .sandbox = sandbox, .events = events, .arg = arg };
    json_auto_t *secrets = present_secrets(self);
    if ((json_array_size(secrets) > 0 && !(self->authority = authority_new(err))) ||
        !(self->listening = jail_listen(sandbox->jail, EGRESS_PORT, on_listening, self, err)))
        outlet_destroy(&self);
    return self;
}

void outlet_destroy(struct outlet **pointer)
{
    struct outlet *self = take_ptr(pointer);
    if (!self)
        return;
    jail_request_cancel(&self->listening);
    egress_destroy(&self->egress);
    authority_destroy(&self->authority);
    self->sandbox = NULL;
    if (!self->is_writing)
        free(self);
}
