#include "kernel_mgr/context/saves.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernel_mgr/context/load.h"
#include "kernel_mgr/context/save.h"
#include "kernel_mgr/context/save_reader.h"
#include "kernel_mgr/context/save_record.h"
#include "kernel_mgr/kernel/kernel_host.h"

#include <string.h>

#define QUIET_MS 1000
/* After an automatic save, the sandbox rests this many times as long as it took. */
#define REST_FACTOR 9

/* How much has happened in a context. Two equal moments have the same variables, or the same history too. */
struct moment {
    uint64_t variables, history;
};

struct saves {
    struct turn_queue *queue;
    struct journal *journal;
    struct save_config config; /* Its store is NULL while nothing is kept. */

    json_t *history, *latest, *kept; /* As in save_record.h. */
    struct moment now, saved;
    bool store_knows_outdated;
    int64_t last_finished_count;

    const char *load_cause; /* Set while `latest` waits to be loaded, or is being loaded. */
    bool is_loading;
    bool is_untouched; /* The kernel has run nothing since it loaded `latest`. */

    struct timer *quiet;
    struct save *attempt;
    struct moment attempt_moment;
    uint64_t attempt_began_ms;
    struct asked_save *asked; /* The turn that the attempt is for; NULL if it is automatic. */
    bool told_of_failure;
};

static void replace(json_t **place, json_t *borrowed)
{
    json_t *old = *place;
    *place = json_incref(borrowed);
    json_decref(old);
}

static const char *context_id(const struct saves *self)
{
    return turn_queue_config(self->queue)->context_id;
}

static bool is_current(const struct saves *self)
{
    return self->saved.variables == self->now.variables;
}

static int64_t count_of(const json_t *save)
{
    return json_get_integer(save, "execution_count", -1);
}

static json_t *new_record(const struct saves *self)
{
    return save_record_json(&(struct save_record){ .language = turn_queue_config(self->queue)->recipe->spec.language,
                                                   .generation = self->journal->generation,
                                                   .history = self->history,
                                                   .latest = self->latest,
                                                   .kept = self->kept,
                                                   .current = is_current(self),
                                                   .state_lost = self->journal->state_lost });
}

static void publish(struct saves *self)
{
    json_auto_t *record = new_record(self);
    self->store_knows_outdated = !is_current(self);
    self->config.store->saved(self->config.arg, context_id(self), record);
}

static void save_when_quiet(struct saves *self)
{
    if (self->config.store && self->config.pace && !saves_hold_all(self))
        timer_start(self->quiet, QUIET_MS);
}

/* Attempts */

static void end_attempt(struct saves *self)
{
    if (self->attempt && !self->asked) {
        uint64_t now_ms = clock_monotonic_ms();
        *self->config.pace =
            (struct save_pace){ .not_before_ms = now_ms + (now_ms - self->attempt_began_ms) * REST_FACTOR };
    }
    save_destroy(&self->attempt);
}

static bool needs_kernel_to_save(const struct saves *self)
{
    bool has_them = self->load_cause || self->is_untouched;
    return !has_them && turn_queue_status(self->queue).holds_state;
}

static int begin_attempt(struct saves *self, struct turn *turn, save_done_fn *done, struct error *err)
{
    struct save_request request = { .queue = self->queue,
                                    .journal = self->journal,
                                    .store = self->config.store,
                                    .store_arg = self->config.arg,
                                    .with_variables = needs_kernel_to_save(self),
                                    .turn = turn,
                                    .done = done,
                                    .arg = self };
    self->attempt_moment = self->now;
    self->attempt_began_ms = clock_monotonic_ms();
    self->attempt = save_start(&request, err);
    return self->attempt ? 0 : -1;
}

/* Without a new save, `latest` already says what the variables are. */
static void adopt_attempt(struct saves *self, json_t *history, json_t *save)
{
    replace(&self->history, history);
    if (save)
        replace(&self->latest, save);
    self->saved = self->attempt_moment;
    self->told_of_failure = false;
    publish(self);
}

/* Automatic saves */

static void tell_of_failure(struct saves *self, const struct error *err)
{
    log_warning("save_failed", "sandbox_id", turn_queue_config(self->queue)->sandbox_id, "context", context_id(self),
                "cause", err->code);
    if (!self->told_of_failure)
        journal_add_notice(self->journal, NOTICE_SAVE_FAILED,
                           json_textf("The variables could not be saved, so a crash or a restart would lose the latest "
                                      "changes: %s. Any earlier save is kept.",
                                      err->message));
    self->told_of_failure = true;
}

static void on_saved_automatically(void *arg, json_t *history, json_t *save, const struct error *err)
{
    struct saves *self = arg;
    bool failed = err && strcmp(err->code, "cancelled") != 0;
    if (!err)
        adopt_attempt(self, history, save);
    else if (failed)
        tell_of_failure(self, err);
    end_attempt(self);
    if (!failed || self->attempt_moment.history != self->now.history)
        save_when_quiet(self);
}

static void on_quiet(void *arg)
{
    struct saves *self = arg;
    if (self->attempt || saves_hold_all(self))
        return;
    struct turn_queue_status status = turn_queue_status(self->queue);
    struct save_pace *pace = self->config.pace;
    uint64_t now_ms = clock_monotonic_ms();
    struct error err;
    if (now_ms < pace->not_before_ms)
        timer_start(self->quiet, pace->not_before_ms - now_ms);
    else if (pace->is_saving || status.running || status.waiting > 0 ||
             (status.holds_state && !kernel_is_ready(status.kernel)))
        timer_start(self->quiet, QUIET_MS);
    else if (begin_attempt(self, NULL, on_saved_automatically, &err) < 0)
        tell_of_failure(self, &err);
    else
        pace->is_saving = true;
}

/* Saves that are asked for */

struct asked_save {
    struct turn turn;
    struct saves *saves;
    bool is_over, awaits_answer;
    struct error failure;
};

static struct asked_save *asked_of(struct turn *turn)
{
    return container_of(turn, struct asked_save, turn);
}

static void answer_asked(struct asked_save *asked)
{
    struct saves *self = asked->saves;
    end_attempt(self);
    self->asked = NULL;
    save_when_quiet(self);
    if (asked->failure.kind != ERR_NONE) {
        turn_fail(&asked->turn, &asked->failure);
        return;
    }
    json_t *lost = losses_in_context(json_object_get(self->latest, "lost"), context_id(self));
    turn_reply(&asked->turn, json_pack("{so so}", "record", new_record(self), "lost", lost));
}

static void on_saved_as_asked(void *arg, json_t *history, json_t *save, const struct error *err)
{
    struct saves *self = arg;
    if (err)
        self->asked->failure = *err;
    else
        adopt_attempt(self, history, save);
    end_attempt(self);
    self->asked->is_over = true;
    if (!self->asked->awaits_answer)
        answer_asked(self->asked);
}

static void on_asked_answered(struct turn *turn)
{
    asked_of(turn)->awaits_answer = false;
    if (asked_of(turn)->is_over)
        answer_asked(asked_of(turn));
}

/* Runs again whenever the kernel becomes ready or ends. */
static void try_asked(struct turn *turn)
{
    struct asked_save *asked = asked_of(turn);
    struct saves *self = asked->saves;
    if (!self->asked)
        end_attempt(self);
    self->asked = asked;
    if (self->attempt || (needs_kernel_to_save(self) && !kernel_is_ready(turn_kernel(turn))))
        return;
    if (asked->is_over || begin_attempt(self, turn, on_saved_as_asked, &asked->failure) < 0)
        answer_asked(asked);
    else
        asked->awaits_answer = turn_trip(turn)->request;
}

static void on_asked_overdue(struct turn *turn)
{
    error_set_code(&asked_of(turn)->failure, ERR_CONFLICT, "save_failed",
                   "the time ran out while context '%s' was saved", context_id(asked_of(turn)->saves));
    answer_asked(asked_of(turn));
}

static bool on_asked_kernel_ended(struct turn *turn, const struct kernel_end *end)
{
    struct asked_save *asked = asked_of(turn);
    asked->awaits_answer = false;
    if (turn_queue_end_reason(turn->queue))
        turn_fail(turn, &end->cause);
    else
        try_asked(turn);
    return false;
}

void saves_save(struct saves *self, uint64_t deadline_ms, context_done_fn *done, void *arg)
{
    static const struct turn_type type = { .needs_no_kernel = true,
                                           .begin = try_asked,
                                           .overdue = on_asked_overdue,
                                           .answered = on_asked_answered,
                                           .kernel_ready = try_asked,
                                           .kernel_ended = on_asked_kernel_ended };
    struct asked_save *asked = xnew(struct asked_save);
    *asked = (struct asked_save){ .turn = { .type = &type, .done = done, .arg = arg }, .saves = self };
    turn_enqueue(self->queue, &asked->turn, deadline_ms);
}

/* Coming back */

void saves_offer_kept(struct saves *self)
{
    if (self->kept && !self->load_cause && !self->journal->restored)
        journal_add_notice(self->journal, NOTICE_RESTORE_AVAILABLE,
                           json_textf("The variables were saved after cell %jd, and restore_context brings that save "
                                      "back. It was not loaded, because %s.",
                                      (intmax_t)count_of(self->kept), json_get_text(self->kept, "since")));
}

/* Steals `why`. */
static void keep_latest(struct saves *self, json_t *why)
{
    json_t *kept = json_copy(self->latest);
    json_object_set_new(kept, "since", why);
    json_decref(self->kept);
    self->kept = kept;
}

static json_t *cells_since(int64_t saved, int64_t finished)
{
    if (finished < 0)
        return json_textf("cell %jd and perhaps more ran after it", (intmax_t)saved + 1);
    if (finished <= saved)
        return json_string("the variables changed after it");
    if (finished == saved + 1)
        return json_textf("cell %jd ran after it", (intmax_t)finished);
    return json_textf("cells %jd to %jd ran after it", (intmax_t)saved + 1, (intmax_t)finished);
}

static void start_empty(struct saves *self)
{
    if (save_has_variables(self->latest))
        keep_latest(self, cells_since(count_of(self->latest), self->last_finished_count));
    replace(&self->latest, NULL);
    replace(&self->journal->restored, NULL);
    journal_lose_state(self->journal);
    saves_offer_kept(self);
}

static void set_restored(struct saves *self, const char *cause, const json_t *lost)
{
    json_auto_t *restored = json_pack("{ss so}", "cause", cause, "lost", losses_in_context(lost, context_id(self)));
    replace(&self->journal->restored, restored);
}

static void tell_restored(struct saves *self, const char *cause, const json_t *lost)
{
    set_restored(self, cause, lost);
    if (json_array_size(lost) == 0)
        return;
    self->journal->state_lost = true;
    journal_add_notice(self->journal, NOTICE_NOT_RESTORED, losses_in_words(lost));
}

static json_t *choose_save(void *arg, const struct save_store **store, void **store_arg)
{
    struct saves *self = arg;
    *store = self->config.store;
    *store_arg = self->config.arg;
    self->is_loading = self->load_cause;
    return self->is_loading ? self->latest : NULL;
}

/* The record changes at once, so that no later start tries the same save unasked. */
static void give_up_loading(struct saves *self, const char *cause, const struct error *err)
{
    json_auto_t *lost = losses_of_everything(err->message);
    keep_latest(self, json_string("an attempt to load it failed"));
    replace(&self->latest, NULL);
    journal_lose_state(self->journal);
    set_restored(self, cause, lost);
    journal_add_notice(self->journal, NOTICE_LOAD_FAILED,
                       json_textf("The context is empty, because its save could not be loaded: %s. The save is kept, "
                                  "and restore_context tries it again.",
                                  err->message));
    publish(self);
}

static void on_loaded(void *arg, json_t *loaded, const struct error *err)
{
    struct saves *self = arg;
    const char *cause = take_ptr(&self->load_cause);
    bool is_wanted = self->is_loading;
    self->is_loading = false;
    if (!is_wanted || !self->config.store)
        return;
    if (err) {
        give_up_loading(self, cause, err);
        return;
    }
    self->is_untouched = true;
    json_t *unloaded = json_object_get(loaded, "lost"), *notes = json_object_get(loaded, "notes");
    /* They may load once a missing package is installed, and the next save would be without them. */
    if (json_array_size(unloaded) > 0)
        keep_latest(self, json_string("the variables changed after it"));
    json_auto_t *lost = json_copy(json_object_get(self->latest, "lost"));
    json_array_extend(lost, unloaded);
    tell_restored(self, cause, lost);
    for (size_t i = 0; i < json_array_size(notes); i++)
        journal_add_notice(self->journal, NOTICE_RESTORED_WITH_CHANGES,
                           json_textf("%.1000s", json_string_value(json_array_get(notes, i))));
}

void saves_note_kernel_ready(struct saves *self)
{
    static const struct load_events events = { .choose = choose_save, .ended = on_loaded };
    if (self->load_cause)
        load_enqueue(self->queue, &events, self);
}

/* For a context that is about to load its latest save, or else to start empty. */
static void place_history(const struct saves *self)
{
    const json_t *save = self->load_cause ? self->latest : NULL;
    history_return_to(self->journal->history, (uint64_t)json_get_integer(save, "history_place", REPLAY_START));
}

static void plan_load(struct saves *self, const char *cause)
{
    self->load_cause = cause;
    place_history(self);
    self->journal->execution_count = self->last_finished_count = count_of(self->latest);
    if (kernel_is_ready(turn_queue_status(self->queue).kernel))
        saves_note_kernel_ready(self);
}

void saves_note_loss(struct saves *self)
{
    if (self->is_loading)
        return;
    end_attempt(self);
    self->is_untouched = false;
    self->now.history++;
    save_when_quiet(self);
    if (!self->config.store || !is_current(self) || !save_has_variables(self->latest)) {
        start_empty(self);
        return;
    }
    self->journal->generation++;
    history_note(self->journal->history,
                 "The kernel restarted here, with the variables of the last cell that finished.");
    plan_load(self, "crash");
}

/* Resuming */

struct resuming {
    struct turn turn;
    struct saves *saves;
    struct save_reader *reader;
};

static void on_history_read(void *arg, int fd, struct history *history, const struct error *err)
{
    (void)fd;
    struct resuming *resuming = arg;
    struct journal *journal = resuming->saves->journal;
    if (err) {
        journal_add_notice(journal, NOTICE_LOAD_FAILED,
                           json_textf("The context's history could not be loaded: %s.", err->message));
    } else {
        history_destroy(&journal->history);
        journal->history = history;
        place_history(resuming->saves);
    }
    if (journal->state_lost)
        history_note(journal->history, "The context came back here, without all of its variables.");
    turn_reply(&resuming->turn, json_object());
}

static void begin_resuming(struct turn *turn)
{
    struct resuming *resuming = container_of(turn, struct resuming, turn);
    const struct saves *self = resuming->saves;
    if (!self->history) {
        turn_reply(turn, json_object());
        return;
    }
    const struct kernel_host *host = turn_queue_config(self->queue)->host;
    struct error err;
    resuming->reader = save_reader_new(kernel_host_shared(host)->loop, self->config.store, self->config.arg,
                                       on_history_read, resuming, &err);
    if (resuming->reader)
        save_reader_read_history(resuming->reader, self->history, kernel_host_shared(host)->history_bytes);
    else
        on_history_read(resuming, -1, NULL, &err);
}

static bool ignore_kernel_end(struct turn *turn, const struct kernel_end *end)
{
    (void)turn;
    (void)end;
    return false;
}

static void release_resuming(struct turn *turn)
{
    save_reader_destroy(&container_of(turn, struct resuming, turn)->reader);
}

static void take_record(struct saves *self, const struct save_record *record, const struct resumption *from)
{
    replace(&self->history, record->history);
    replace(&self->latest, record->latest);
    replace(&self->kept, record->kept);
    self->journal->generation = record->generation;
    self->journal->state_lost = record->state_lost;
    if (!record->current || from->outdated) {
        self->now = (struct moment){ 1, 1 };
        self->store_knows_outdated = true;
        self->last_finished_count = -1;
        journal_add_notice(self->journal, NOTICE_VARIABLES_LOST,
                           json_string("The context's variables were lost before this call: it stopped before its "
                                       "latest changes were saved."));
        start_empty(self);
    } else if (save_has_variables(self->latest)) {
        plan_load(self, from->cause);
    } else {
        self->journal->generation += self->latest != NULL;
        if (record->state_lost)
            saves_offer_kept(self);
        tell_restored(self, from->cause, json_object_get(self->latest, "lost"));
        replace(&self->latest, NULL);
    }
}

static int read_record(const struct saves *self, const json_t *json, struct save_record *record, struct error *err)
{
    const char *language = turn_queue_config(self->queue)->recipe->spec.language;
    *record = (struct save_record){ .language = language, .generation = 1, .current = true };
    if (json && save_record_parse(json, record, err) < 0)
        return -1;
    if (strcmp(record->language, language) != 0)
        return error_set_code(err, ERR_CONFLICT, "save_unreadable", "the save is not one of a %s context", language);
    return 0;
}

void saves_resume(struct saves *self, const struct resumption *from, context_done_fn *done, void *arg)
{
    static const struct turn_type type = { .needs_no_kernel = true,
                                           .is_setup = true,
                                           .begin = begin_resuming,
                                           .kernel_ended = ignore_kernel_end,
                                           .release = release_resuming };
    struct resuming *resuming = xnew(struct resuming);
    *resuming = (struct resuming){ .turn = { .type = &type, .done = done, .arg = arg }, .saves = self };
    turn_enqueue(self->queue, &resuming->turn, 0);
    json_auto_t *json = json_deep_copy(from->record);
    struct save_record record;
    struct error err;
    if (read_record(self, json, &record, &err) == 0) {
        take_record(self, &record, from);
        return;
    }
    json_auto_t *lost = losses_of_everything(err.message);
    tell_restored(self, from->cause, lost);
    turn_refuse(&resuming->turn, &err);
}

/* Restoring takes two turns: one puts the kept save in place, and one reports once a new kernel has tried it. */

struct restoring {
    struct turn turn;
    struct saves *saves;
    uint64_t deadline_ms;
};

static struct turn *enqueue_restoring(struct saves *self, const struct turn_type *type, uint64_t deadline_ms,
                                      context_done_fn *done, void *arg)
{
    struct restoring *restoring = xnew(struct restoring);
    *restoring = (struct restoring){ { .type = type, .done = done, .arg = arg }, self, deadline_ms };
    turn_enqueue(self->queue, &restoring->turn, deadline_ms);
    return &restoring->turn;
}

static void report_restoring(struct turn *turn)
{
    const struct saves *self = container_of(turn, struct restoring, turn)->saves;
    struct journal *journal = self->journal;
    json_t *lost = json_object_get(journal->restored, "lost");
    if (!self->is_untouched || !lost) {
        const char *reason = json_get_text(json_array_get(lost, 0), "reason");
        struct error err;
        error_set_code(&err, ERR_CONFLICT, "save_unreadable", "the save could not be loaded: %s",
                       reason ? reason : "the context was restarted meanwhile");
        turn_fail(turn, &err);
        return;
    }
    json_t *reply = json_pack("{sI sI sO}", "generation", (json_int_t)journal->generation, "execution_count",
                              (json_int_t)journal->execution_count, "lost", lost);
    turn_reply(turn, notices_put(&journal->notices, reply));
}

static void put_kept_in_place(struct saves *self)
{
    end_attempt(self);
    turn_queue_discard_kernel(self->queue, "a save was restored");
    replace(&self->latest, self->kept);
    replace(&self->kept, NULL);
    self->now = (struct moment){ self->now.variables + 1, self->now.history + 1 };
    self->saved.variables = self->now.variables;
    self->is_untouched = false;
    self->journal->generation++;
    self->journal->state_lost = false;
    notices_free(&self->journal->notices);
    history_note(self->journal->history, "The variables were restored from an earlier save here.");
    publish(self);
    plan_load(self, "crash");
    save_when_quiet(self);
}

static void begin_restoring(struct turn *turn)
{
    static const struct turn_type report = { .begin = report_restoring };
    const struct restoring *restoring = container_of(turn, struct restoring, turn);
    struct saves *self = restoring->saves;
    if (!self->kept && !self->load_cause) {
        struct error err;
        error_set_code(&err, ERR_NOT_FOUND, "no_save", "context '%s' has no save that waits to be restored",
                       context_id(self));
        turn_fail(turn, &err);
        return;
    }
    turn_hurry(enqueue_restoring(self, &report, restoring->deadline_ms, take_ptr(&turn->done), turn->arg));
    if (self->kept)
        put_kept_in_place(self);
    else if (kernel_is_ready(turn_kernel(turn)))
        saves_note_kernel_ready(self);
    turn_reply(turn, NULL);
}

void saves_restore(struct saves *self, uint64_t deadline_ms, context_done_fn *done, void *arg)
{
    static const struct turn_type type = { .needs_no_kernel = true, .begin = begin_restoring };
    enqueue_restoring(self, &type, deadline_ms, done, arg);
}

/* Changes */

void saves_note_change(struct saves *self)
{
    self->now = (struct moment){ self->now.variables + 1, self->now.history + 1 };
    self->last_finished_count = self->journal->execution_count;
    self->is_untouched = false;
    if (self->config.store && !self->store_knows_outdated) {
        self->store_knows_outdated = true;
        self->config.store->outdated(self->config.arg, context_id(self));
    }
    save_when_quiet(self);
}

void saves_note_kernel_replaced(struct saves *self)
{
    end_attempt(self);
    self->load_cause = NULL;
    saves_note_change(self);
}

void saves_forget(struct saves *self)
{
    /* A save that was asked for starts again when the kernel ends. With no kernel, it holds only the history. */
    if (!self->asked || turn_queue_status(self->queue).kernel)
        end_attempt(self);
    replace(&self->latest, NULL);
    replace(&self->kept, NULL);
    replace(&self->journal->restored, NULL);
    self->load_cause = NULL;
    self->is_loading = self->is_untouched = false;
    self->now.history++;
    self->saved.variables = self->now.variables;
    if (self->config.store)
        publish(self);
    save_when_quiet(self);
}

/* Making, ending and facts */

struct saves *saves_new(struct turn_queue *queue, struct journal *journal)
{
    struct saves *self = xnew(struct saves);
    uv_loop_t *loop = kernel_host_shared(turn_queue_config(queue)->host)->loop;
    *self = (struct saves){ .queue = queue, .journal = journal, .quiet = timer_new(loop, on_quiet, self) };
    return self;
}

void saves_keep(struct saves *self, const struct save_config *config)
{
    self->config = *config;
    save_when_quiet(self);
}

void saves_close(struct saves *self)
{
    end_attempt(self);
    timer_stop(self->quiet);
    replace(&self->latest, NULL);
    replace(&self->kept, NULL);
    self->load_cause = NULL;
    self->config = (struct save_config){ 0 };
}

void saves_destroy(struct saves **self)
{
    struct saves *saves = take_ptr(self);
    timer_destroy(&saves->quiet);
    json_decref(saves->history);
    json_decref(saves->latest);
    json_decref(saves->kept);
    free(saves);
}

bool saves_hold_all(const struct saves *self)
{
    return is_current(self) && self->saved.history == self->now.history;
}

int64_t saves_count(const struct saves *self)
{
    return count_of(self->latest);
}

bool saves_will_load(const struct saves *self)
{
    return self->load_cause;
}
