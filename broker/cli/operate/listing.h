/* listing.h: a server's sandboxes as a table, for `ps` and `sandboxes list`. */
#pragma once

/* `command` is the name to show in --help. Returns the exit code. */
int listing_run(const char *command, int argc, char **argv);
