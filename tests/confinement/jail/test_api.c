/* The asynchronous interface, against real sandboxes: what no door can reach or time precisely. */
#include "base/buffer.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "sandbox/client/template.h"
#include "sandbox/wire/message.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define DEADLINE_MS 60000
#define PYTHON "/usr/bin/python3"

/* Each fork runs the Python text that it finds on its stdin. The mapping stands for one that a library might make. */
#define TEMPLATE_SOURCE                                                                                                \
    "import ctypes, mmap, os, sys\n"                                                                                   \
    "join = ctypes.CDLL('" SANDBOX_LIBEXEC "/libcellblock-join.so')\n"                                                 \
    "shared = mmap.mmap(-1, 1)\n"                                                                                      \
    "while join.cellblock_next_request(3) == 0:\n"                                                                     \
    "    if os.fork() == 0 and join.cellblock_join() == 0:\n"                                                          \
    "        exec(sys.stdin.read())\n"                                                                                 \
    "        sys.exit()\n"                                                                                             \
    "    join.cellblock_release()\n"

struct world {
    uv_loop_t loop;
    struct spawner *spawner;
    struct template *template;
    struct jail *jail;
};

/* What the callbacks of one sandbox, template, process or request have said. */
struct record {
    struct process *process;
    bool started, over;
    int fd; /* A process's output, or a request's socket. */
    struct process_exit exit;
    struct error err;
    char text[4096];
};

static const struct jail_limits limits = { .memory_mb = 256, .cpus = 1, .processes = 32, .disk_mb = 16 };

static void raise_flag(void *arg)
{
    *(bool *)arg = true;
}

static void on_readable(void *arg, int events)
{
    (void)events;
    raise_flag(arg);
}

static void wait_for(struct world *world, const bool *flag)
{
    bool late = false;
    struct timer *deadline = timer_new(&world->loop, raise_flag, &late);
    timer_start(deadline, DEADLINE_MS);
    while (!*flag && !late)
        uv_run(&world->loop, UV_RUN_ONCE);
    timer_destroy(&deadline);
    assert_true(*flag);
}

static void on_ready(void *arg)
{
    ((struct record *)arg)->started = true;
}

static void on_started(void *arg, int pid)
{
    assert_true(pid > 1);
    on_ready(arg);
}

static void on_failed(void *arg, const struct error *err)
{
    struct record *record = arg;
    record->err = *err;
    record->over = true;
}

static void on_exited(void *arg, const struct process_exit *exit)
{
    struct record *record = arg;
    record->exit = *exit;
    record->over = true;
}

static void on_socket(void *arg, int fd, const struct error *err)
{
    *(struct record *)arg = (struct record){ .fd = fd, .over = true, .err = err ? *err : (struct error){ 0 } };
}

static void on_sandbox_ended(void *arg, enum jail_end cause, const struct error *err)
{
    (void)cause;
    if (!arg)
        fail_msg("%s", err->message);
    else
        on_failed(arg, err);
}

static void on_template_died(void *arg, const struct error *err, const char *output)
{
    struct record *record = arg;
    if (!record) {
        fail_msg("%s: %s", err->message, output);
        return;
    }
    snprintf(record->text, sizeof record->text, "%s", output);
    on_failed(record, err);
}

static const struct process_events recording = { .started = on_started, .failed = on_failed, .exited = on_exited };

static struct jail *new_sandbox(struct world *world, struct jail_spec spec, struct record *record)
{
    struct error err;
    spec.limits = limits;
    struct jail_events events = { record ? on_ready : NULL, on_sandbox_ended };
    struct jail *jail = jail_new(world->spawner, &spec, &events, record, &err);
    assert_non_null(jail);
    return jail;
}

static struct template *new_template(struct world *world, char *source, struct record *record)
{
    struct error err;
    struct template_spec spec = { .argv = (char *[]){ PYTHON, "-I", "-S", "-u", "-c", source, NULL } };
    struct template_events events = { record ? on_ready : NULL, on_template_died };
    struct template *template = template_new(world->spawner, &spec, &events, record, &err);
    assert_non_null(template);
    return template;
}

static void spawn(struct world *world, struct process_spec spec, struct record *record)
{
    struct error err;
    int output[2];
    assert_int_equal(jail_pipe(world->jail, output, &err), 0);
    *record = (struct record){ .fd = output[0] };
    spec.fds[0] = -1;
    spec.fds[1] = spec.fds[2] = output[1];
    spec.fd_count = 3;
    record->process = process_spawn(world->jail, &spec, &recording, record, &err);
    assert_non_null(record->process);
    close(output[1]);
}

static void spawn_shell(struct world *world, char *script, struct record *record)
{
    spawn(world, (struct process_spec){ .argv = (char *[]){ "sh", "-c", script, NULL } }, record);
}

static void fork_template(struct world *world, struct template *template, const char *source, struct record *record)
{
    struct error err;
    int input[2], output[2];
    assert_int_equal(jail_pipe(world->jail, input, &err), 0);
    assert_int_equal(jail_pipe(world->jail, output, &err), 0);
    assert_int_equal(fd_write_all(input[1], source, strlen(source)), 0);
    *record = (struct record){ .fd = output[0] };
    record->process =
        template_spawn(template, world->jail, (int[]){ input[0], output[1], output[1], -1 }, &recording, record, &err);
    assert_non_null(record->process);
    close(input[0]);
    close(input[1]);
    close(output[1]);
}

/* Waits for its end and for that of its output, which every descendant holds. */
static const char *finish(struct world *world, struct record *record)
{
    wait_for(world, &record->over);
    auto_buffer struct buffer output = { 0 };
    struct error err;
    alarm(DEADLINE_MS / 1000);
    assert_int_equal(fd_read_all(record->fd, sizeof record->text - 1, &output, &err), 0);
    alarm(0);
    snprintf(record->text, sizeof record->text, "%s", buffer_text(&output));
    fd_close(&record->fd);
    process_destroy(&record->process);
    return record->text;
}

static const char *next_output(struct world *world, struct record *record)
{
    wait_for(world, &record->started);
    ssize_t size = read(record->fd, record->text, sizeof record->text - 1);
    assert_true(size > 0);
    record->text[size] = '\0';
    return record->text;
}

static void a_process_gets_its_arguments_environment_and_folder(void **state)
{
    struct record run;
    char *argv[] = { "sh", "-c", "echo $0 $GREETING $PWD >/dev/stdout; exit 7", "a b", NULL };
    spawn(*state, (struct process_spec){ .argv = argv, .envp = (char *[]){ "GREETING=hi", NULL }, .cwd = "/tmp" },
          &run);
    assert_string_equal(finish(*state, &run), "a b hi /tmp\n");
    assert_int_equal(run.exit.code, 7);
    assert_true(run.exit.peak_memory_bytes > 0);
}

static void an_environment_of_over_a_megabyte_arrives_whole(void **state)
{
    enum { COUNT = 40, SIZE = 32000 };
    char *envp[COUNT + 1] = { 0 };
    for (int i = 0; i < COUNT; i++)
        envp[i] = xasprintf("V%02d=%0*d", i, SIZE - 5, 0);
    struct record run;
    spawn(*state, (struct process_spec){ .argv = (char *[]){ "wc", "-c", "/proc/self/environ", NULL }, .envp = envp },
          &run);
    for (int i = 0; i < COUNT; i++)
        free(envp[i]);
    assert_int_equal(strtol(finish(*state, &run), NULL, 10), COUNT * SIZE);
}

static void a_failed_start_names_its_cause(void **state)
{
    const struct {
        char *program, *cwd, *code;
    } cases[] = {
        { "no-such-program", NULL, "program_not_found" },
        { "true", "no/such/folder", "cwd_not_found" },
        { "/etc/passwd", NULL, "not_executable" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct record run;
        spawn(*state, (struct process_spec){ .argv = (char *[]){ cases[i].program, NULL }, .cwd = cases[i].cwd }, &run);
        finish(*state, &run);
        assert_false(run.started);
        assert_string_equal(run.err.code, cases[i].code);
        assert_non_null(strstr(run.err.message, cases[i].cwd ? cases[i].cwd : cases[i].program));
    }
}

static void killing_a_tree_reaches_daemons_and_spares_neighbours(void **state)
{
    struct record tree, neighbour;
    spawn_shell(*state, "exec sleep 600", &neighbour);
    spawn_shell(*state, "(setsid sh -c 'echo up; exec sleep 600' &); exec sleep 600", &tree);
    assert_string_equal(next_output(*state, &tree), "up\n");
    process_kill_tree(tree.process);
    finish(*state, &tree);
    assert_int_equal(tree.exit.signal, SIGKILL);
    process_signal(neighbour.process, SIGTERM);
    finish(*state, &neighbour);
    assert_int_equal(neighbour.exit.signal, SIGTERM);
}

static void an_adopted_process_reports_its_exit_and_outlives_its_parents_tree(void **state)
{
    struct world *world = *state;
    struct record parent, child = { 0 };
    struct error err;
    spawn_shell(world, "(setsid sh -c 'echo $$; exec sleep 600' &); exec sleep 600", &parent);
    int pid = (int)strtol(next_output(world, &parent), NULL, 10);
    child.process = process_adopt(world->jail, pid, &recording, &child, &err);
    process_kill_tree(parent.process);
    wait_for(world, &parent.over);
    process_signal(child.process, SIGUSR1);
    wait_for(world, &child.over);
    assert_int_equal(child.exit.signal, SIGUSR1);
    process_destroy(&child.process);
    finish(world, &parent);
}

static void killing_descendants_spares_those_from_before_the_mark(void **state)
{
    struct record run;
    spawn_shell(*state,
                "exec 2>/dev/null; trap 'sleep 600 & new=$!; (setsid sleep 600 &); echo started' USR1\n"
                "sleep 600 & old=$!; echo up; until [ $new ]; do :; done\n"
                "wait $new; echo $?; kill $old; wait $old; echo $?",
                &run);
    next_output(*state, &run);
    struct process_mark mark = process_mark(run.process);
    process_signal(run.process, SIGUSR1);
    assert_string_equal(next_output(*state, &run), "started\n");
    process_kill_descendants(run.process, mark);
    assert_string_equal(finish(*state, &run), "137\n143\n");
}

static void adopting_pid_1_or_nobody_fails(void **state)
{
    struct world *world = *state;
    for (const int *pid = (int[]){ 1, -1, 4000000, 0 }; *pid; pid++) {
        struct record child = { 0 };
        struct error err;
        child.process = process_adopt(world->jail, *pid, &recording, &child, &err);
        wait_for(world, &child.over);
        assert_int_equal(child.err.kind, ERR_NOT_FOUND);
        process_destroy(&child.process);
    }
}

static void a_terminal_has_its_size_and_controls_the_process(void **state)
{
    struct record run;
    char *argv[] = { "sh", "-c", "stty size </dev/tty; read line", NULL };
    spawn(*state, (struct process_spec){ .argv = argv, .terminal = &(struct process_terminal){ 100, 30 } }, &run);
    wait_for(*state, &run.started);
    struct record terminal = { .started = true, .fd = process_take_terminal(run.process) };
    assert_memory_equal(next_output(*state, &terminal), "30 100", 6);
    assert_int_equal(write(terminal.fd, "\003", 1), 1);
    finish(*state, &run);
    assert_int_equal(run.exit.signal, SIGINT);
    close(terminal.fd);
}

static void sockets_are_dialled_and_offered_inside(void **state)
{
    struct world *world = *state;
    struct record listener = { 0 }, dial = { 0 };
    struct error err;
    assert_non_null(jail_dial_tcp(world->jail, 3128, on_socket, &dial, &err));
    assert_non_null(jail_listen(world->jail, 3128, on_socket, &listener, &err));
    wait_for(world, &listener.over);
    assert_int_equal(dial.err.system_errno, ECONNREFUSED);

    dial.over = false;
    assert_non_null(jail_dial_tcp(world->jail, 3128, on_socket, &dial, &err));
    wait_for(world, &dial.over);
    auto_fd int accepted = accept(listener.fd, NULL, NULL);
    assert_true(dial.fd >= 0 && accepted >= 0);
    close(dial.fd);
    close(listener.fd);

    dial.over = false;
    assert_non_null(jail_dial_unix(world->jail, SANDBOX_RUN "/none", on_socket, &dial, &err));
    wait_for(world, &dial.over);
    assert_int_equal(dial.err.system_errno, ENOENT);
}

static void a_dial_follows_links_only_inside(void **state)
{
    struct world *world = *state;
    struct sockaddr_un canary = { .sun_family = AF_UNIX };
    snprintf(canary.sun_path, sizeof canary.sun_path, "/tmp/cellblock-test-canary-%d", getpid());
    auto_fd int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&canary, sizeof canary), 0);
    assert_int_equal(listen(listener, 1), 0);
    auto_free char *source = xasprintf("import signal, socket\n"
                                       "own = socket.create_server('/tmp/own', family=socket.AF_UNIX)\n"
                                       "os.symlink('/tmp/own', 'near'); os.symlink('%s', 'far')\n"
                                       "print('up'); signal.pause()",
                                       canary.sun_path);
    struct record run, near = { 0 }, far = { 0 };
    fork_template(world, world->template, source, &run);
    next_output(world, &run);
    assert_non_null(jail_dial_unix(world->jail, SANDBOX_WORKSPACE "/near", on_socket, &near, &run.err));
    assert_non_null(jail_dial_unix(world->jail, SANDBOX_WORKSPACE "/far", on_socket, &far, &run.err));
    wait_for(world, &far.over);
    unlink(canary.sun_path);
    assert_int_equal(far.err.system_errno, ENOENT);
    assert_true(near.over);
    assert_int_equal(close(near.fd), 0);
    process_kill_tree(run.process);
    finish(world, &run);
}

static void descriptors_on_an_empty_message_are_closed(void **state)
{
    (void)state;
    int pair[2], pipe_ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = { .head = { .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };
    memcpy(control.bytes + CMSG_LEN(0), &pipe_ends[1], sizeof(int));
    assert_int_equal(sendmsg(pair[0], &(struct msghdr){ .msg_control = &control, .msg_controllen = sizeof control }, 0),
                     0);
    close(pipe_ends[1]);
    char byte;
    assert_int_equal(read(pipe_ends[0], &byte, 1), -1);
    assert_int_equal(message_receive(pair[1], &(struct message){ 0 }, &(struct message_fds){ 0 }), 0);
    assert_int_equal(read(pipe_ends[0], &byte, 1), 0);
    close(pipe_ends[0]);
    close(pair[0]);
    close(pair[1]);
}

static void a_templates_fork_is_a_whole_process_in_the_sandbox(void **state)
{
    struct world *world = *state;
    struct record run;
    fork_template(world, world->template,
                  "import signal, subprocess, threading\n"
                  "signal.signal(signal.SIGUSR1, lambda *_: print('signalled'))\n"
                  "main = threading.get_ident()\n"
                  "thread = threading.Thread(target=signal.pthread_kill, args=(main, signal.SIGUSR1))\n"
                  "thread.start(); thread.join()\n"
                  "print(os.getuid(), os.getcwd(), os.getsid(0) == os.getpid(), os.listdir('/proc/self/fd'))\n"
                  "sys.exit(subprocess.call('exit 9', shell=True))",
                  &run);
    assert_string_equal(finish(world, &run), "signalled\n1000 /workspace True ['0', '1', '2', '3', '4']\n");
    assert_int_equal(run.exit.code, 9);
}

static void forks_share_no_memory(void **state)
{
    struct world *world = *state;
    for (int i = 0; i < 2; i++) {
        struct record run;
        fork_template(world, world->template, "shared[0] += 1; print(shared[0])", &run);
        assert_string_equal(finish(world, &run), "1\n");
    }
}

static void a_fork_can_be_killed_and_forgotten_before_it_starts(void **state)
{
    struct world *world = *state;
    struct record first, run, after;
    fork_template(world, world->template, "", &first);
    finish(world, &first);
    fork_template(world, world->template, "import time; time.sleep(600)", &run);
    process_kill_tree(run.process);
    process_destroy(&run.process);
    struct watch *closed = watch_new(&world->loop, run.fd, on_readable, &run.over);
    watch_set(closed, UV_READABLE);
    wait_for(world, &run.over);
    watch_destroy(&closed);
    assert_string_equal(finish(world, &run), "");
    spawn_shell(world, "echo alive", &after);
    assert_string_equal(finish(world, &after), "alive\n");
}

static void a_dead_template_fails_its_forks_and_shows_its_last_words(void **state)
{
    struct record template_record = { 0 }, run;
    struct template *template = new_template(*state, "import no_such_module", &template_record);
    fork_template(*state, template, "", &run);
    finish(*state, &run);
    wait_for(*state, &template_record.over);
    assert_string_equal(run.err.code, "template_died");
    assert_non_null(strstr(template_record.text, "no_such_module"));
    template_destroy(&template);
}

static void forbid_exec_holds_for_forks_and_for_cold_starts(void **state)
{
    struct world *world = *state;
    char attempt[] = "import ctypes, os\n"
                     "if cold: ctypes.CDLL('" SANDBOX_LIBEXEC "/libcellblock-join.so').cellblock_lock_if_required()\n"
                     "try: os.execv('/bin/echo', ['echo', 'ran'])\n"
                     "except PermissionError: print('refused')";
    auto_free char *warm = xasprintf("cold = False\n%s", attempt);
    auto_free char *cold = xasprintf("cold = True\n%s", attempt);
    struct process_spec spec = { .argv = (char *[]){ PYTHON, "-I", "-S", "-c", cold, NULL }, .locks_itself = true };
    struct record run;
    for (int forbid = 0; forbid <= 1; forbid++) {
        jail_destroy(&world->jail);
        world->jail = new_sandbox(world, (struct jail_spec){ .forbid_exec = forbid }, NULL);
        fork_template(world, world->template, warm, &run);
        assert_string_equal(finish(world, &run), forbid ? "refused\n" : "ran\n");
        spawn(world, spec, &run);
        assert_string_equal(finish(world, &run), forbid ? "refused\n" : "ran\n");
    }
    spec.locks_itself = false;
    assert_null(process_spawn(world->jail, &spec, &recording, &run, &run.err));
    assert_string_equal(run.err.code, "exec_forbidden");
}

static void a_frozen_sandbox_can_be_destroyed(void **state)
{
    struct world *world = *state;
    struct record run;
    bool gone = false;
    spawn_shell(world, "echo up; while :; do :; done", &run);
    next_output(world, &run);
    assert_int_equal(jail_freeze(world->jail, true, &run.err), 0);
    jail_destroy_then(&world->jail, raise_flag, &gone);
    wait_for(world, &gone);
    assert_false(run.over);
    run.over = true;
    finish(world, &run);
}

static void a_missing_mount_fails_the_sandbox_and_what_waits_for_it(void **state)
{
    struct world *world = *state;
    struct record sandbox = { 0 }, run;
    jail_destroy(&world->jail);
    struct jail_mount mount = { "/no/such/folder", "/data" };
    world->jail = new_sandbox(world, (struct jail_spec){ .mounts = &mount, .mount_count = 1 }, &sandbox);
    spawn_shell(world, "true", &run);
    finish(world, &run);
    assert_true(sandbox.over && !sandbox.started);
    assert_string_equal(sandbox.err.message, "cannot mount /no/such/folder: No such file or directory");
    assert_int_equal(run.err.kind, ERR_GONE);
}

static void mounts_may_not_cover_the_sandboxs_own_folders(void **state)
{
    (void)state;
    struct error err;
    const char *const refused[] = { "/",
                                    "//.",
                                    "/proc/x",
                                    "/dev",
                                    "/home",
                                    "/opt",
                                    "/etc",
                                    "/workspace/",
                                    "up",
                                    "/a/../tmp",
                                    "/opt/cellblock/libexec/x" };
    const char *const accepted[] = { "/data", "/tmp/x", "/home/user/venv", "/etc/R", "/procedures", "/opt/conda" };
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_int_equal(jail_check_mounts(&(struct jail_mount){ "/x", refused[i] }, 1, &err), -1);
    for (size_t i = 0; i < COUNT_OF(accepted); i++)
        assert_int_equal(jail_check_mounts(&(struct jail_mount){ "/x", accepted[i] }, 1, &err), 0);
}

static int open_world(void **state)
{
    struct world *world = *state = xnew(struct world);
    struct error err;
    uv_loop_init(&world->loop);
    if (!(world->spawner = spawner_new(&world->loop, NULL, NULL, NULL, &err)))
        fail_msg("%s", err.message);
    world->template = new_template(world, TEMPLATE_SOURCE, NULL);
    return 0;
}

static int close_world(void **state)
{
    auto_free struct world *world = *state;
    template_destroy(&world->template);
    spawner_destroy(&world->spawner);
    uv_run(&world->loop, UV_RUN_DEFAULT);
    return uv_loop_close(&world->loop);
}

static int open_sandbox(void **state)
{
    ((struct world *)*state)->jail = new_sandbox(*state, (struct jail_spec){ 0 }, NULL);
    return 0;
}

static int close_sandbox(void **state)
{
    jail_destroy(&((struct world *)*state)->jail);
    return 0;
}

#define IN_A_SANDBOX(test) cmocka_unit_test_setup_teardown(test, open_sandbox, close_sandbox)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_SANDBOX(a_process_gets_its_arguments_environment_and_folder),
        IN_A_SANDBOX(an_environment_of_over_a_megabyte_arrives_whole),
        IN_A_SANDBOX(a_failed_start_names_its_cause),
        IN_A_SANDBOX(killing_a_tree_reaches_daemons_and_spares_neighbours),
        IN_A_SANDBOX(an_adopted_process_reports_its_exit_and_outlives_its_parents_tree),
        IN_A_SANDBOX(killing_descendants_spares_those_from_before_the_mark),
        IN_A_SANDBOX(adopting_pid_1_or_nobody_fails),
        IN_A_SANDBOX(a_terminal_has_its_size_and_controls_the_process),
        IN_A_SANDBOX(sockets_are_dialled_and_offered_inside),
        IN_A_SANDBOX(a_dial_follows_links_only_inside),
        cmocka_unit_test(descriptors_on_an_empty_message_are_closed),
        IN_A_SANDBOX(a_templates_fork_is_a_whole_process_in_the_sandbox),
        IN_A_SANDBOX(forks_share_no_memory),
        IN_A_SANDBOX(a_fork_can_be_killed_and_forgotten_before_it_starts),
        IN_A_SANDBOX(a_dead_template_fails_its_forks_and_shows_its_last_words),
        IN_A_SANDBOX(forbid_exec_holds_for_forks_and_for_cold_starts),
        IN_A_SANDBOX(a_frozen_sandbox_can_be_destroyed),
        IN_A_SANDBOX(a_missing_mount_fails_the_sandbox_and_what_waits_for_it),
        cmocka_unit_test(mounts_may_not_cover_the_sandboxs_own_folders),
    };
    return cmocka_run_group_tests(tests, open_world, close_world);
}
