# scripts/update-sdk writes this file from /openapi.json.
# fmt: off
# ruff: noqa
"""A method for each operation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, cast

from typing_extensions import Unpack

from .. import _arguments as args
from .. import api
from .._wire import Body


class AsyncOperations(ABC):
    @abstractmethod
    async def call(self, name: str, arguments: Mapping[str, Any], *, body: Body | None = None) -> Any: ...

    async def answer_tool_call(self, sandbox_id: str, call_id: str, **options: Unpack[args.AnswerToolCall]) -> None:
        """Give a waiting tool call its result or error."""
        await self.call("answer_tool_call", {"sandbox_id": sandbox_id, "call_id": call_id, **options})

    async def approve_call(self, approval_id: str, **options: Unpack[args.ApproveCall]) -> api.Decision:
        """Let a waiting call go on. Needs the admin key."""
        return cast("api.Decision", await self.call("approve_call", {"approval_id": approval_id, **options}))

    async def cancel_call(self, idempotency_key: str, **options: Unpack[args.CancelCall]) -> None:
        """Stop the call that has this Idempotency-Key, as hanging up stops one that has none."""
        await self.call("cancel_call", {"idempotency_key": idempotency_key, **options})

    async def checkpoint(self, sandbox_id: str, context_id: str, **options: Unpack[args.Checkpoint]) -> api.NewCheckpoint:
        """Save a Python context's variables for a later rollback, and with `files` the workspace too."""
        return cast("api.NewCheckpoint", await self.call("checkpoint", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def close_port(self, sandbox_id: str, port: int) -> None:
        """Take a port's URL and token away, and end its open requests."""
        await self.call("close_port", {"sandbox_id": sandbox_id, "port": port})

    async def create_context(self, sandbox_id: str, **options: Unpack[args.CreateContext]) -> api.Context:
        """Start a context: a kernel that shares the sandbox's files and has its own variables."""
        return cast("api.Context", await self.call("create_context", {"sandbox_id": sandbox_id, **options}))

    async def create_environment(self, name: str, **options: Unpack[args.CreateEnvironment]) -> api.EnvironmentSummary:
        """Start to build an environment. Needs the admin key."""
        return cast("api.EnvironmentSummary", await self.call("create_environment", {"name": name, **options}))

    async def create_key(self, **options: Unpack[args.CreateKey]) -> api.KeyWithSecret:
        """Make a key. Only this reply holds its secret. Needs the admin key."""
        return cast("api.KeyWithSecret", await self.call("create_key", {**options}))

    async def create_link(self, sandbox_id: str, path: str, **options: Unpack[args.CreateLink]) -> api.DownloadLink:
        """Make a link that downloads a file, or a folder as an archive, with no key and until it expires."""
        return cast("api.DownloadLink", await self.call("create_link", {"sandbox_id": sandbox_id, "path": path, **options}))

    async def create_sandbox(self, **options: Unpack[args.CreateSandbox]) -> api.Sandbox:
        """Make a sandbox."""
        return cast("api.Sandbox", await self.call("create_sandbox", {**options}))

    async def create_session(self, **options: Unpack[args.CreateSession]) -> api.Session:
        """Get a token that stands in for this key for 12 hours, or until the key is rotated or revoked."""
        return cast("api.Session", await self.call("create_session", {**options}))

    async def create_snapshot(self, sandbox_id: str, **options: Unpack[args.CreateSnapshot]) -> api.MadeSnapshot:
        """Save a sandbox's files and variables as a snapshot, which outlives it."""
        return cast("api.MadeSnapshot", await self.call("create_snapshot", {"sandbox_id": sandbox_id, **options}))

    async def delete_checkpoint(self, sandbox_id: str, context_id: str, checkpoint_id: str) -> None:
        """Delete a checkpoint, which frees its memory."""
        await self.call("delete_checkpoint", {"sandbox_id": sandbox_id, "context_id": context_id, "checkpoint_id": checkpoint_id})

    async def delete_context(self, sandbox_id: str, context_id: str) -> None:
        """End a context, with its variables and checkpoints."""
        await self.call("delete_context", {"sandbox_id": sandbox_id, "context_id": context_id})

    async def delete_environment(self, name: str) -> None:
        """Delete an environment that is not in use, or stop its build. Needs the admin key."""
        await self.call("delete_environment", {"name": name})

    async def delete_file(self, sandbox_id: str, path: str) -> None:
        """Delete a file, or a folder with all it holds."""
        await self.call("delete_file", {"sandbox_id": sandbox_id, "path": path})

    async def delete_sandbox(self, sandbox_id: str) -> None:
        """End a sandbox, with its variables and, unless it has a named workspace, its files."""
        await self.call("delete_sandbox", {"sandbox_id": sandbox_id})

    async def delete_session(self, session_id: str) -> None:
        """End one of this key's sessions."""
        await self.call("delete_session", {"session_id": session_id})

    async def delete_snapshot(self, snapshot_id: str, **options: Unpack[args.DeleteSnapshot]) -> None:
        """Delete a snapshot. Sandboxes that were made from it lose nothing."""
        await self.call("delete_snapshot", {"snapshot_id": snapshot_id, **options})

    async def delete_workspace(self, name: str, **options: Unpack[args.DeleteWorkspace]) -> None:
        """Delete a named workspace and all its files."""
        await self.call("delete_workspace", {"name": name, **options})

    async def deny_call(self, approval_id: str, **options: Unpack[args.DenyCall]) -> api.Decision:
        """Refuse a waiting call. Needs the admin key."""
        return cast("api.Decision", await self.call("deny_call", {"approval_id": approval_id, **options}))

    async def edit_file(self, sandbox_id: str, path: str, old_text: str, new_text: str, **options: Unpack[args.EditFile]) -> api.EditedFile:
        """Replace a piece of a file, keeping its line ends and mode. 409 if it matches nowhere, or more than once."""
        return cast("api.EditedFile", await self.call("edit_file", {"sandbox_id": sandbox_id, "path": path, "old_text": old_text, "new_text": new_text, **options}))

    async def exec_command(self, sandbox_id: str, *, command: str | None = None, background: bool | None = None, **options: Unpack[args.ExecCommand]) -> api.Command | api.TaskStarted:
        """Run a shell command, or code in a fresh process."""
        return cast("api.Command | api.TaskStarted", await self.call("exec_command", {"sandbox_id": sandbox_id, "command": command, "background": background, **options}))

    async def export_audit(self, **options: Unpack[args.ExportAudit]) -> str:
        """Get a sealed page of the audit log, as lines for `cellblock verify`."""
        return cast("str", await self.call("export_audit", {**options}))

    async def expose_port(self, sandbox_id: str, port: int, **options: Unpack[args.ExposePort]) -> api.Port:
        """Give a server in the sandbox a URL of its own."""
        return cast("api.Port", await self.call("expose_port", {"sandbox_id": sandbox_id, "port": port, **options}))

    async def follow_process(self, sandbox_id: str, pid: int) -> api.ProcessExit:
        """Wait for a process to exit. NDJSON gives {type: output, stream, base64} meanwhile."""
        return cast("api.ProcessExit", await self.call("follow_process", {"sandbox_id": sandbox_id, "pid": pid}))

    async def fork_context(self, sandbox_id: str, context_id: str, **options: Unpack[args.ForkContext]) -> api.Fork:
        """Copy a Python context with all its variables. Files are shared, not copied."""
        return cast("api.Fork", await self.call("fork_context", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def fork_sandbox(self, sandbox_id: str, **options: Unpack[args.ForkSandbox]) -> api.SandboxForks:
        """Make new sandboxes, each with its own copy of this one's files and variables."""
        return cast("api.SandboxForks", await self.call("fork_sandbox", {"sandbox_id": sandbox_id, **options}))

    async def get_activity(self, **options: Unpack[args.GetActivity]) -> api.Activity:
        """Get calls, errors, latency and memory over the last hour or day."""
        return cast("api.Activity", await self.call("get_activity", {**options}))

    async def get_approval(self, approval_id: str) -> api.Approval:
        """Describe a call that waits for approval. Needs the admin key."""
        return cast("api.Approval", await self.call("get_approval", {"approval_id": approval_id}))

    async def get_context(self, sandbox_id: str, context_id: str) -> api.Context:
        """Describe a context."""
        return cast("api.Context", await self.call("get_context", {"sandbox_id": sandbox_id, "context_id": context_id}))

    async def get_environment(self, name: str, **options: Unpack[args.GetEnvironment]) -> api.Environment:
        """Describe an environment: its packages, or how its build is going."""
        return cast("api.Environment", await self.call("get_environment", {"name": name, **options}))

    async def get_job(self, job_id: str, **options: Unpack[args.GetJob]) -> api.BackgroundJob:
        """Read a background job's state and result."""
        return cast("api.BackgroundJob", await self.call("get_job", {"job_id": job_id, **options}))

    async def get_key(self, key_id: str) -> api.KeyWithUse:
        """Describe a key, and what it uses. Needs the admin key."""
        return cast("api.KeyWithUse", await self.call("get_key", {"key_id": key_id}))

    async def get_me(self) -> api.KeyWithUse:
        """Describe the calling key: its policy, profiles, quotas and use."""
        return cast("api.KeyWithUse", await self.call("get_me", {}))

    async def get_notebook(self, sandbox_id: str, context_id: str) -> api.Notebook:
        """Export a context's history, with outputs and plots, as a Jupyter notebook."""
        return cast("api.Notebook", await self.call("get_notebook", {"sandbox_id": sandbox_id, "context_id": context_id}))

    async def get_public_key(self) -> str:
        """Get the Ed25519 key that checks receipts, as PEM."""
        return cast("str", await self.call("get_public_key", {}))

    async def get_receipt(self, run_id: str) -> api.Receipt:
        """Get the signed record of a run, a command or a job."""
        return cast("api.Receipt", await self.call("get_receipt", {"run_id": run_id}))

    async def get_sandbox(self, sandbox_id: str, **options: Unpack[args.GetSandbox]) -> api.Sandbox:
        """Describe a sandbox: its state and limits, or why it ended."""
        return cast("api.Sandbox", await self.call("get_sandbox", {"sandbox_id": sandbox_id, **options}))

    async def get_sandbox_metrics(self, sandbox_id: str) -> api.SandboxMetrics:
        """Read a sandbox's use of CPU (100 percent is one core), memory and disk."""
        return cast("api.SandboxMetrics", await self.call("get_sandbox_metrics", {"sandbox_id": sandbox_id}))

    async def get_snapshot(self, snapshot_id: str, **options: Unpack[args.GetSnapshot]) -> api.Snapshot:
        """Describe a snapshot, with what it could not save."""
        return cast("api.Snapshot", await self.call("get_snapshot", {"snapshot_id": snapshot_id, **options}))

    async def get_task(self, sandbox_id: str, task_id: str, **options: Unpack[args.GetTask]) -> api.Task:
        """Read a background task's output from the given offsets, and its result."""
        return cast("api.Task", await self.call("get_task", {"sandbox_id": sandbox_id, "task_id": task_id, **options}))

    async def get_transcript(self, run_id: str) -> api.Transcript:
        """Get the code and output of a run or a refused call, if the server keeps transcripts."""
        return cast("api.Transcript", await self.call("get_transcript", {"run_id": run_id}))

    async def get_usage(self, **options: Unpack[args.GetUsage]) -> api.GetUsageReply:
        """Get usage totals for each key."""
        return cast("api.GetUsageReply", await self.call("get_usage", {**options}))

    async def import_snapshot(self, body: Body, **options: Unpack[args.ImportSnapshot]) -> api.Snapshot:
        """Make a snapshot of a tar that export_snapshot gave, here or on another broker."""
        return cast("api.Snapshot", await self.call("import_snapshot", {**options}, body=body))

    async def interrupt_context(self, sandbox_id: str, context_id: str, **options: Unpack[args.InterruptContext]) -> api.InterruptContextReply:
        """Interrupt the cell that a context is running; its variables stay."""
        return cast("api.InterruptContextReply", await self.call("interrupt_context", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def kill_job(self, job_id: str) -> api.BackgroundJob:
        """End a background job, whether it runs or waits."""
        return cast("api.BackgroundJob", await self.call("kill_job", {"job_id": job_id}))

    async def kill_task(self, sandbox_id: str, task_id: str, **options: Unpack[args.KillTask]) -> api.Task:
        """End a background task and its child processes."""
        return cast("api.Task", await self.call("kill_task", {"sandbox_id": sandbox_id, "task_id": task_id, **options}))

    async def list_approvals(self, **options: Unpack[args.ListApprovals]) -> api.ListApprovalsReply:
        """List the calls that wait for approval, oldest first. Needs the admin key."""
        return cast("api.ListApprovalsReply", await self.call("list_approvals", {**options}))

    async def list_audit(self, **options: Unpack[args.ListAudit]) -> api.ListAuditReply:
        """List signed audit records."""
        return cast("api.ListAuditReply", await self.call("list_audit", {**options}))

    async def list_checkpoints(self, sandbox_id: str, context_id: str, **options: Unpack[args.ListCheckpoints]) -> api.ListCheckpointsReply:
        """List a context's checkpoints, oldest first."""
        return cast("api.ListCheckpointsReply", await self.call("list_checkpoints", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def list_contexts(self, sandbox_id: str, **options: Unpack[args.ListContexts]) -> api.ListContextsReply:
        """List a sandbox's contexts."""
        return cast("api.ListContextsReply", await self.call("list_contexts", {"sandbox_id": sandbox_id, **options}))

    async def list_environments(self) -> api.ListEnvironmentsReply:
        """List environments."""
        return cast("api.ListEnvironmentsReply", await self.call("list_environments", {}))

    async def list_files(self, sandbox_id: str, path: str, **options: Unpack[args.ListFiles]) -> api.Listing:
        """List a folder, depth first and in name order."""
        return cast("api.Listing", await self.call("list_files", {"sandbox_id": sandbox_id, "path": path, **options}))

    async def list_jobs(self, **options: Unpack[args.ListJobs]) -> api.ListJobsReply:
        """List the key's background jobs."""
        return cast("api.ListJobsReply", await self.call("list_jobs", {**options}))

    async def list_keys(self, **options: Unpack[args.ListKeys]) -> api.ListKeysReply:
        """List keys, without their secrets. Needs the admin key."""
        return cast("api.ListKeysReply", await self.call("list_keys", {**options}))

    async def list_languages(self, **options: Unpack[args.ListLanguages]) -> api.ListLanguagesReply:
        """List the languages that run on this host."""
        return cast("api.ListLanguagesReply", await self.call("list_languages", {**options}))

    async def list_ports(self, sandbox_id: str, **options: Unpack[args.ListPorts]) -> api.ListPortsReply:
        """List a sandbox's exposed ports."""
        return cast("api.ListPortsReply", await self.call("list_ports", {"sandbox_id": sandbox_id, **options}))

    async def list_processes(self, sandbox_id: str) -> api.ListProcessesReply:
        """List the started processes that still run."""
        return cast("api.ListProcessesReply", await self.call("list_processes", {"sandbox_id": sandbox_id}))

    async def list_profiles(self) -> api.ListProfilesReply:
        """List the profiles that this key may use."""
        return cast("api.ListProfilesReply", await self.call("list_profiles", {}))

    async def list_sandboxes(self, **options: Unpack[args.ListSandboxes]) -> api.ListSandboxesReply:
        """List sandboxes that have not ended, oldest first."""
        return cast("api.ListSandboxesReply", await self.call("list_sandboxes", {**options}))

    async def list_snapshots(self, **options: Unpack[args.ListSnapshots]) -> api.ListSnapshotsReply:
        """List your snapshots, oldest first."""
        return cast("api.ListSnapshotsReply", await self.call("list_snapshots", {**options}))

    async def list_tasks(self, sandbox_id: str, **options: Unpack[args.ListTasks]) -> api.ListTasksReply:
        """List a sandbox's background tasks."""
        return cast("api.ListTasksReply", await self.call("list_tasks", {"sandbox_id": sandbox_id, **options}))

    async def list_variables(self, sandbox_id: str, context_id: str, **options: Unpack[args.ListVariables]) -> api.Variables:
        """List a Python context's variables, with their types, shapes and short previews."""
        return cast("api.Variables", await self.call("list_variables", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def list_waiting(self, **options: Unpack[args.ListWaiting]) -> api.ListWaitingReply:
        """List the key's calls that have not begun, and what each waits for."""
        return cast("api.ListWaitingReply", await self.call("list_waiting", {**options}))

    async def list_workspaces(self, **options: Unpack[args.ListWorkspaces]) -> api.ListWorkspacesReply:
        """List named workspaces, with their sizes."""
        return cast("api.ListWorkspacesReply", await self.call("list_workspaces", {**options}))

    async def make_folder(self, sandbox_id: str, path: str, **options: Unpack[args.MakeFolder]) -> api.FileEntry:
        """Make a folder and its parents. 409 if it exists."""
        return cast("api.FileEntry", await self.call("make_folder", {"sandbox_id": sandbox_id, "path": path, **options}))

    async def make_symlink(self, sandbox_id: str, path: str, target: str, **options: Unpack[args.MakeSymlink]) -> api.FileEntry:
        """Make a symbolic link and its folders, in place of any file or link of that name."""
        return cast("api.FileEntry", await self.call("make_symlink", {"sandbox_id": sandbox_id, "path": path, "target": target, **options}))

    async def move_file(self, sandbox_id: str, path: str, destination: str, **options: Unpack[args.MoveFile]) -> api.FileEntry:
        """Move or rename a file or folder, making the destination's folders."""
        return cast("api.FileEntry", await self.call("move_file", {"sandbox_id": sandbox_id, "path": path, "destination": destination, **options}))

    async def pause_sandbox(self, sandbox_id: str, **options: Unpack[args.PauseSandbox]) -> api.Sandbox:
        """Freeze a sandbox in place; it keeps its memory, and its clocks stand still."""
        return cast("api.Sandbox", await self.call("pause_sandbox", {"sandbox_id": sandbox_id, **options}))

    async def read_file(self, sandbox_id: str, path: str, **options: Unpack[args.ReadFile]) -> api.FilePage | api.Listing:
        """Read a file's bytes, or list a folder."""
        return cast("api.FilePage | api.Listing", await self.call("read_file", {"sandbox_id": sandbox_id, "path": path, **options}))

    async def reload_config(self, **options: Unpack[args.ReloadConfig]) -> api.Reloaded:
        """Read the configuration file again, and apply all of it or none. Needs the admin key."""
        return cast("api.Reloaded", await self.call("reload_config", {**options}))

    async def resize_process(self, sandbox_id: str, pid: int, columns: int, rows: int, **options: Unpack[args.ResizeProcess]) -> None:
        """Resize a process's terminal."""
        await self.call("resize_process", {"sandbox_id": sandbox_id, "pid": pid, "columns": columns, "rows": rows, **options})

    async def restart_context(self, sandbox_id: str, context_id: str, **options: Unpack[args.RestartContext]) -> api.Context:
        """Restart a context's kernel: its variables are lost, and files stay."""
        return cast("api.Context", await self.call("restart_context", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def restore_context(self, sandbox_id: str, context_id: str, **options: Unpack[args.RestoreContext]) -> api.RestoredContext:
        """Bring back the last save of a context's variables, when a notice has offered it after a crash."""
        return cast("api.RestoredContext", await self.call("restore_context", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def restore_snapshot(self, sandbox_id: str, snapshot_id: str, **options: Unpack[args.RestoreSnapshot]) -> api.RestoredSandbox:
        """Replace a sandbox's files and variables by those of a snapshot."""
        return cast("api.RestoredSandbox", await self.call("restore_snapshot", {"sandbox_id": sandbox_id, "snapshot_id": snapshot_id, **options}))

    async def resume_sandbox(self, sandbox_id: str, **options: Unpack[args.ResumeSandbox]) -> api.Sandbox:
        """Resume a paused sandbox."""
        return cast("api.Sandbox", await self.call("resume_sandbox", {"sandbox_id": sandbox_id, **options}))

    async def revoke_key(self, key_id: str) -> None:
        """Revoke a key and end its sandboxes. Needs the admin key."""
        await self.call("revoke_key", {"key_id": key_id})

    async def rollback(self, sandbox_id: str, context_id: str, **options: Unpack[args.Rollback]) -> api.Rollback:
        """Put a Python context's variables back as they were at a checkpoint, and the files if it has them."""
        return cast("api.Rollback", await self.call("rollback", {"sandbox_id": sandbox_id, "context_id": context_id, **options}))

    async def rotate_key(self, key_id: str, **options: Unpack[args.RotateKey]) -> api.KeyWithSecret:
        """Give a key a new secret. It keeps all that it owns. Needs the admin key."""
        return cast("api.KeyWithSecret", await self.call("rotate_key", {"key_id": key_id, **options}))

    async def run_code(self, sandbox_id: str, code: str, *, tools: list[args.RunCodeToolsItem] | None = None, background: bool | None = None, **options: Unpack[args.RunCode]) -> api.Run | api.TaskStarted:
        """Run code in a context and get its output, results and plots."""
        return cast("api.Run | api.TaskStarted", await self.call("run_code", {"sandbox_id": sandbox_id, "code": code, "tools": tools, "background": background, **options}))

    async def run_job(self, **options: Unpack[args.RunJob]) -> api.Job | api.JobSummary:
        """Compile and run one program in a sandbox that is then discarded."""
        return cast("api.Job | api.JobSummary", await self.call("run_job", {**options}))

    async def search_files(self, sandbox_id: str, pattern: str, **options: Unpack[args.SearchFiles]) -> api.SearchResult:
        """Find the lines that match a pattern, in a folder or a file. What git ignores is left out."""
        return cast("api.SearchResult", await self.call("search_files", {"sandbox_id": sandbox_id, "pattern": pattern, **options}))

    async def signal_process(self, sandbox_id: str, pid: int, **options: Unpack[args.SignalProcess]) -> None:
        """Signal a process's group. SIGKILL reaches all its descendants, and answers once it has exited."""
        await self.call("signal_process", {"sandbox_id": sandbox_id, "pid": pid, **options})

    async def sleep_sandbox(self, sandbox_id: str, **options: Unpack[args.SleepSandbox]) -> api.Sandbox:
        """Save a sandbox and end its processes; any work wakes it."""
        return cast("api.Sandbox", await self.call("sleep_sandbox", {"sandbox_id": sandbox_id, **options}))

    async def start_process(self, sandbox_id: str, argv: list[str], **options: Unpack[args.StartProcess]) -> api.ProcessExit | api.ProcessStarted:
        """Start an interactive program that outlives the request. Answers 202 {pid}, or follows it as NDJSON."""
        return cast("api.ProcessExit | api.ProcessStarted", await self.call("start_process", {"sandbox_id": sandbox_id, "argv": argv, **options}))

    async def stat_file(self, sandbox_id: str, path: str, **options: Unpack[args.StatFile]) -> api.FileEntry:
        """Describe a file, folder or link."""
        return cast("api.FileEntry", await self.call("stat_file", {"sandbox_id": sandbox_id, "path": path, **options}))

    async def update_key(self, key_id: str, **options: Unpack[args.UpdateKey]) -> api.ChangedKey:
        """Replace a key's name, policy, profiles, quotas or expiry. A null expires_at lifts it. Needs the admin key."""
        return cast("api.ChangedKey", await self.call("update_key", {"key_id": key_id, **options}))

    async def update_sandbox(self, sandbox_id: str, **options: Unpack[args.UpdateSandbox]) -> api.Sandbox:
        """Change a sandbox's lifetime, idle time or labels."""
        return cast("api.Sandbox", await self.call("update_sandbox", {"sandbox_id": sandbox_id, **options}))

    async def verify_audit(self) -> api.Verification:
        """Have the broker check every signature and link of its audit log. Needs the admin key."""
        return cast("api.Verification", await self.call("verify_audit", {}))

    async def watch_cells(self, sandbox_id: str, context_id: str) -> dict[str, Any]:
        """Follow a context's cells, whoever runs them, without waking the sandbox or keeping it awake."""
        return cast("dict[str, Any]", await self.call("watch_cells", {"sandbox_id": sandbox_id, "context_id": context_id}))

    async def watch_events(self) -> dict[str, Any]:
        """Follow sandboxes, their use of CPU and memory, calls and approvals as they happen."""
        return cast("dict[str, Any]", await self.call("watch_events", {}))

    async def watch_files(self, sandbox_id: str, path: str, **options: Unpack[args.WatchFiles]) -> api.WatchFilesReply:
        """Follow a folder as NDJSON: one {type: watching}, then {type: change, kind, path} for each change."""
        return cast("api.WatchFilesReply", await self.call("watch_files", {"sandbox_id": sandbox_id, "path": path, **options}))

    async def write_file(self, sandbox_id: str, path: str, body: Body, **options: Unpack[args.WriteFile]) -> api.WrittenFile:
        """Write a file, making its folders. The old content stays until the new is whole."""
        return cast("api.WrittenFile", await self.call("write_file", {"sandbox_id": sandbox_id, "path": path, **options}, body=body))

    async def write_process(self, sandbox_id: str, pid: int, **options: Unpack[args.WriteProcess]) -> None:
        """Send input to a process's stdin or terminal."""
        await self.call("write_process", {"sandbox_id": sandbox_id, "pid": pid, **options})

    async def write_task(self, sandbox_id: str, task_id: str, **options: Unpack[args.WriteTask]) -> api.Task:
        """Send input to a background command with keep_stdin_open, and get what it prints next."""
        return cast("api.Task", await self.call("write_task", {"sandbox_id": sandbox_id, "task_id": task_id, **options}))
