/* documents.h: the routes of /api/sessions. Such a session ties a frontend's document, by its path, to a kernel. It is
 * called a document here, since a message's `session` is something else. It ends with its attachment. */
#pragma once

#include "broker/doors/visit.h"

void documents_list(struct visit *visit);
void documents_open(struct visit *visit);
void documents_get(struct visit *visit);
void documents_change(struct visit *visit);
void documents_close(struct visit *visit);
