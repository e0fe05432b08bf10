/* commands.h: the commands of the executable. To add one, add a row, and define cli_NAME in a file of its own (see
 * subcommand.h). Its argv[0] is its name, and it returns the exit code. Completion and the man page follow --help. */
#pragma once

#define COMMANDS(X)                                                                                                    \
    X(run, "run a script, a notebook or a snippet in a sandbox")                                                       \
    X(job, "compile and run one program in a throw-away sandbox")                                                      \
    X(mcp, "serve the Model Context Protocol on stdin and stdout")                                                     \
    X(serve, "serve REST, MCP, Jupyter, E2B and Piston over HTTP")                                                     \
    X(reload, "have a server apply its changed configuration")                                                         \
    X(doctor, "try a launch, and say what this machine enforces")                                                      \
    X(ps, "list a server's sandboxes")                                                                                 \
    X(sandboxes, "inspect, sleep and end sandboxes, or run a command in one")                                          \
    X(cp, "copy files into or out of a sandbox or a workspace")                                                        \
    X(console, "open a server's web console, signed in")                                                               \
    X(attach, "open a Jupyter frontend on a live context")                                                             \
    X(ports, "give a server in a sandbox a URL")                                                                       \
    X(env, "build, list and delete environments")                                                                      \
    X(languages, "list and install languages")                                                                         \
    X(workspaces, "list and delete named workspaces")                                                                  \
    X(snapshots, "create, restore, export and import snapshots")                                                       \
    X(keys, "create, list and revoke API keys")                                                                        \
    X(approvals, "decide the calls that wait for approval")                                                            \
    X(audit, "list and export the audit log")                                                                          \
    X(verify, "check a receipt or an export offline")

#define DECLARE_COMMAND(name, summary) int cli_##name(int argc, char **argv);
COMMANDS(DECLARE_COMMAND)
