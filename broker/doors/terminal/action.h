/* action.h: what every route of Open Terminal's API shares: its arguments, its user's sandbox and its chat's folder.
 * Loop thread only. */
#pragma once

#include "base/list.h"
#include "broker/doors/visit.h"

#define TERMINAL_DOOR "terminal"
#define TERMINAL_HOME "/workspace"
#define WORKSPACE_NAME_SIZE 65
#define CHAT_TAG_SIZE 17

/* The door's `shared`. */
struct terminal_door {
    json_t *folders; /* Each chat's current one, the least recently set first. */
    struct list programs;
};

struct action {
    /* By then `params` holds the checked fields, and the chain's scope names the user's sandbox. */
    visit_fn *run;
    const struct field *fields; /* Each may come in the path, the query or the body. */
    const char *tool, *help;    /* If it is offered to the model. */
};

#define ACTION(method, pattern, ...)                                                                                   \
    {                                                                                                                  \
        method, pattern, action_serve, .detail = &(const struct action)                                                \
        {                                                                                                              \
            __VA_ARGS__                                                                                                \
        }                                                                                                              \
    }
#define FIELDS(...) .fields = ((const struct field[]){ __VA_ARGS__, { 0 } })
#define PATH_FIELD(field_name, ...)                                                                                    \
    {                                                                                                                  \
        field_name, FIELD_STRING, .max = 4000, __VA_ARGS__                                                             \
    }

/* The handler of a route whose `detail` is an action. */
void action_serve(struct visit *visit);

/* `user_id` may be NULL. Distinct users get distinct names. */
void action_name_workspace(char out[WORKSPACE_NAME_SIZE], const char *user_id);
const char *action_sandbox_id(const struct visit *visit);
/* Stands for X-Session-Id, or for its absence. */
void action_tag_chat(char out[CHAT_TAG_SIZE], const struct visit *visit);
const char *action_folder(const struct visit *visit);
void action_set_folder(struct visit *visit, const char *path);
/* A new absolute path, with no "." or "..". NULL is the chat's folder. */
char *action_resolve(const struct visit *visit, const char *path);
/* Resolves the named argument in place, and lends it. */
const char *action_path(struct visit *visit, const char *name);

/* A new OpenAPI document of the actions that are tools. */
json_t *actions_describe(const struct door *door);

extern const struct route terminal_command_routes[], terminal_code_routes[], terminal_file_routes[],
    terminal_search_routes[], terminal_shell_routes[];
