/* exec.h: `cellblock sandboxes exec`: one command in a server's sandbox, with its output and its exit status. */
#pragma once

int exec_run(int argc, char **argv);
