/* handover.h: a double fork that copies no page tables. */
#pragma once

/* Returns 0 in a grandchild of the caller, once the caller and the process in between have exited and it alone owns
 * their memory. Returns -1 with errno set if it cannot fork, and the caller must then exit. Single-threaded only. */
int handover_to_grandchild(void);
/* Linux forgets libc's registration in a process that began on borrowed memory, and in that one's forks. */
void register_restartable_sequences(void);
