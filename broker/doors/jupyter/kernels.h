/* kernels.h: starting, listing and deleting the gateway's kernels, for the routes of both kernels and sessions. Each
 * takes over the visit's `state`, and refuses the visit if it fails. */
#pragma once

#include "broker/doors/jupyter/attachments.h"
#include "broker/doors/visit.h"

/* `kernel` is for attachment_describe. */
typedef void kernel_fn(struct visit *visit, struct attachment *attachment, const json_t *kernel);
typedef void kernel_model_fn(json_t *models, const struct attachment *attachment, const json_t *kernel);

/* Attaches to the context that the kernelspec names, or to a new sandbox. A NULL or empty name is the default. */
void kernels_start(struct visit *visit, const char *spec_name, kernel_fn *started);
/* Answers with an array, to which `add` adds for each of the key's attachments. */
void kernels_list(struct visit *visit, kernel_model_fn *add);
/* Detaches, and deletes a sandbox that was made for the attachment. `done` may run at once. */
void kernels_delete(struct visit *visit, struct attachment *attachment, void (*done)(struct visit *, const json_t *));
