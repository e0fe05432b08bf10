#include "broker/cli/client/local_broker.h"

#include "base/log.h"

int local_broker_open(struct local_broker *self, enum broker_mode mode, const struct broker_flags *flags,
                      const char *listen, struct error *err)
{
    uv_loop_init(&self->loop);
    struct broker_options options = {
        .mode = mode,
        .config_path = flags->config,
        .state_dir = flags->state_dir,
        .listen = listen,
        .python = flags->python,
        .workspace = flags->workspace,
        .environment = flags->environment,
        .ignores_profiles = flags->ignores_profiles,
        .mcp_config = flags->mcp_config,
        .mounts = (const char *const *)flags->mounts.items,
        .allowed_hosts = (const char *const *)flags->allowed_hosts.items,
    };
    self->broker = broker_new(&self->loop, &options, err);
    return self->broker ? 0 : -1;
}

void local_broker_close(struct local_broker *self)
{
    broker_destroy(&self->broker);
    loop_finish(&self->loop);
}

static void count_open(uv_handle_t *handle, void *count)
{
    *(size_t *)count += !uv_is_closing(handle);
}

void loop_finish(uv_loop_t *loop)
{
    size_t open = 0;
    uv_walk(loop, count_open, &open);
    /* A handle that was left open must not keep the process from ending. */
    uv_run(loop, open ? UV_RUN_NOWAIT : UV_RUN_DEFAULT);
    if (uv_loop_close(loop) != 0)
        log_warning("loop_left_open", "hint", "a timer or a watch was not destroyed");
}
