"""Programs built with -fsanitize=address work, though ptrace is refused."""

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) { char *leaked = calloc(2, 1); printf("read %d\n", leaked[argc]); }
"""
BUILD = "gcc -fsanitize=address main.c -o main"


def assert_ran(reply, sandbox):
    """Without a cgroup, the cap on address space leaves no room for the sanitizer's shadow memory."""
    if sandbox.description.enforced["memory_mb"] == "hard":
        assert (reply.exit_code, reply.stdout, reply.stderr) == (0, "read 0\n", "")
        return True
    assert reply.stdout == "" and "AddressSanitizer failed to allocate" in reply.stderr
    return False


def test_in_a_command_and_a_cell(sandbox):
    sandbox.put("main.c", SOURCE.encode())
    if not assert_ran(sandbox.exec(f"{BUILD} && ./main"), sandbox):
        return
    assert sandbox.run("import os; print(os.system('./main'))").stdout == "read 0\n0\n"
    overflow = sandbox.exec("./main past")
    assert overflow.exit_code == 1 and "heap-buffer-overflow" in overflow.stderr


def test_in_a_job(server, sandbox):
    job = {"language": "bash", "code": f"{BUILD} && ./main", "files": [{"name": "main.c", "content": SOURCE}]}
    assert_ran(server.call("POST", "/v1/jobs", job), sandbox)
