"""Programs built with -fsanitize=address work, though ptrace is refused."""

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) { char *leaked = calloc(2, 1); printf("read %d\n", leaked[argc]); }
"""
BUILD = "gcc -fsanitize=address main.c -o main"


def test_in_a_command_and_a_cell(sandbox):
    sandbox.put("main.c", SOURCE.encode())
    reply = sandbox.exec(f"{BUILD} && ./main")
    assert (reply.exit_code, reply.stdout, reply.stderr) == (0, "read 0\n", "")
    assert sandbox.run("import os; print(os.system('./main'))").stdout == "read 0\n0\n"
    overflow = sandbox.exec("./main past")
    assert overflow.exit_code == 1 and "heap-buffer-overflow" in overflow.stderr


def test_in_a_job(server):
    job = {"language": "bash", "code": f"{BUILD} && ./main", "files": [{"name": "main.c", "content": SOURCE}]}
    reply = server.call("POST", "/v1/jobs", job)
    assert (reply.exit_code, reply.stdout) == (0, "read 0\n"), reply
