/* commands.h: the commands of the executable. In each, argv[0] is the command's name; the result is the exit code. */
#pragma once

int cli_approvals(int argc, char **argv);
int cli_attach(int argc, char **argv);
int cli_audit(int argc, char **argv);
int cli_doctor(int argc, char **argv);
int cli_job(int argc, char **argv);
int cli_keys(int argc, char **argv);
int cli_mcp(int argc, char **argv);
int cli_ps(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_serve(int argc, char **argv);
int cli_verify(int argc, char **argv);
int cli_workspaces(int argc, char **argv);
