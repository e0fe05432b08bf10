# scripts/update-sdk writes this file from /openapi.json.
# fmt: off
# ruff: noqa
"""What the broker answers."""

from __future__ import annotations

from typing import Any, Literal

from ._model import Model
from ._results import ResultBase, RunBase


class Activity(Model):
    step_s: int
    points: list[ActivityPoint]
    """Oldest first, and none from before the broker's start."""


class ActivityPoint(Model):
    at: str
    """When its step begins."""
    calls: int
    """Those that ended in it, but for those that only read."""
    refusals: int
    runs: int
    """Cells, commands and jobs."""
    failed_runs: int
    run_p50_ms: float | None
    """Within a tenth, of runs that were not in the background."""
    run_p95_ms: float | None
    sandboxes: int
    """The most that were seen awake."""
    memory_bytes: int
    """The most that they were seen to use together."""


class Approval(Model):
    approval_id: str
    key_id: str
    key_name: str
    operation: str
    requested_at: str
    expires_at: str
    args: dict[str, Any]
    """The call's arguments, without the values of `env`."""


class ApprovalEvent(Model):
    type: Literal["approval"]
    approval_id: str
    waiting: bool
    """False once it is decided, has expired, or its caller has left."""


class ApprovalTicket(Model):
    approval_id: str
    expires_at: str


class BackgroundJobError(Model):
    """Why it ended with no result."""
    code: str
    message: str


class BackgroundJob(Model):
    job_id: str
    state: Literal["running", "done", "killed", "failed"]
    """A job that waits for its turn is `running` too."""
    created_at: str
    cases_done: int
    approval: ApprovalTicket | None = None
    """While it waits for one."""
    notices: list[str] | None = None
    notice_codes: list[str] | None = None
    result: Job | None
    """The job's reply, once it has ended."""
    error: BackgroundJobError | None = None
    """Why it ended with no result."""


class CallEvent(Model):
    type: Literal["call"]
    at: str
    """When it ended. Calls that only read are left out."""
    operation: str
    key_id: str
    key_name: str
    agent_id: str | None
    door: str
    sandbox_id: str | None
    run_id: str | None
    refusal: str | None
    """The error's code, if it was refused."""
    failed: bool
    """Its code raised, timed out, or exited with another status than 0."""
    duration_ms: int


class Cell(Model):
    number: int
    """Its place in the history. It replaces an earlier cell of this number."""
    source: Literal["api", "frontend", "note"]
    """A note is the broker's own sentence."""
    code: str | None = None
    """Absent if it was sent before."""
    execution_count: int | None
    running: bool
    truncated: bool
    started_at: str | None
    duration_ms: int | None
    run_id: str | None = None
    key_name: str | None = None
    agent_id: str | None = None
    door: str | None = None
    outputs: list[CellOutput]


class CellOutput(Model):
    id: int
    """An output that changes gets a new one."""
    output: dict[str, Any] | None = None
    """As in nbformat, or {output_type: tool_call, name, arguments, result?, error?} with each as short text. Absent if this id was sent before."""


class CellsEvent(Model):
    type: Literal["cells"]
    reset: bool
    """Forget the cells that were sent before."""
    dropped: int
    """Cells up to this number have left the history."""
    cells: list[Cell]
    """Those that are new or have changed."""


class ChangeEvent(Model):
    type: Literal["change"]
    kind: str
    path: str


class ChangedKeyPolicyOperationsValueRate(Model):
    max: int
    """Calls allowed"""
    per_s: float
    """In any span of this many seconds"""


class ChangedKeyPolicyOperationsValue(Model):
    action: Literal["allow", "deny", "approve"] | None = None
    """Without one, the broader rule decides, or else the call is allowed"""
    reason: str | None = None
    """Told to a caller who is denied"""
    rate: ChangedKeyPolicyOperationsValueRate | None = None
    timeout_s: float | None = None
    """How long to wait for approval"""


class ChangedKeyPolicy(Model):
    default: Literal["allow", "deny"] | None = None
    """For operations with no rule"""
    operations: dict[str, ChangedKeyPolicyOperationsValue] | None = None
    """Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool"""


class ChangedKeyQuotas(Model):
    sandboxes: int | None = None
    """Live sandboxes and jobs"""
    memory_mb: int | None = None
    """The sum of their memory limits"""
    disk_mb: int | None = None
    """The sum of their disk limits; also the total size of the key's workspaces"""
    cpu_s: float | None = None
    """A budget of CPU seconds, for all its sandboxes and jobs"""
    cpu_per: Literal["ever", "day", "month"] | None = None
    """When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time"""


class ChangedKey(Model):
    key_id: str
    name: str
    admin: bool
    source: str
    policy: ChangedKeyPolicy
    profiles: list[str]
    quotas: ChangedKeyQuotas
    created_at: str | None
    expires_at: str | None
    revoked_at: str | None
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Checkpoint(Model):
    checkpoint_id: str
    execution_count: int
    created_at: str


class Command(Model):
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    duration_ms: int
    sandbox_id: str
    run_id: str
    files: list[str]
    """Created or changed during the call: the first 100."""
    more_files: int
    """How many more there are."""
    deleted_files: list[str]
    """The first 100. A folder that was moved away ends with a slash."""
    more_deleted_files: int
    """How many more there are."""
    files_incomplete: bool
    """There were too many changes to follow, so some may be missing."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Context(Model):
    context_id: str
    language: str
    cwd: str | None
    state: str
    generation: int
    """Rises whenever its variables are lost."""
    execution_count: int
    saved_count: int | None
    """The execution count that its last save covers."""


class ContextsEvent(Model):
    type: Literal["contexts"]
    contexts: list[Context]
    """All of the sandbox's: first, and after each change."""


class Decision(Model):
    approval_id: str
    key_id: str
    key_name: str
    operation: str
    requested_at: str
    expires_at: str
    approved: bool
    code_sha256: str | None = None


class DownloadLink(Model):
    url: str
    expires_at: str


class EditedFile(Model):
    path: str
    size: int
    replacements: int
    line: int
    """Where the first begins."""


class Enforced(Model):
    memory_mb: Literal["hard", "watched", "none"]
    cpus: Literal["hard", "watched", "none"]
    processes: Literal["hard", "watched", "none"]
    disk_mb: Literal["hard", "watched", "none"]


class EnvironmentPackagesItem(Model):
    name: str
    version: str


class Environment(Model):
    name: str
    state: Literal["building", "ready", "failed"]
    cause: str | None = None
    """Why it failed."""
    kind: Literal["venv", "conda", "image"] | None = None
    python: str | None = None
    """Its version."""
    has_kernel: bool | None = None
    """False for an image without ipykernel."""
    size_bytes: int | None = None
    created_at: str | None = None
    packages: list[EnvironmentPackagesItem]
    log: str
    """For an admin: the last 256 KiB of a recent build's output."""
    log_end: int
    lock: str | None = None
    """For an admin: a file that builds the same versions again."""


class EnvironmentEvent(Model):
    type: Literal["environment"]
    name: str
    """Its build has ended. For admins."""


class EnvironmentSummary(Model):
    name: str
    state: Literal["building", "ready", "failed"]
    cause: str | None = None
    """Why it failed."""
    kind: Literal["venv", "conda", "image"] | None = None
    python: str | None = None
    """Its version."""
    has_kernel: bool | None = None
    """False for an image without ipykernel."""
    size_bytes: int | None = None
    created_at: str | None = None


class Failure(Model):
    code: str
    """One of the document's x-error-codes."""
    message: str


class FileEntry(Model):
    name: str
    path: str
    type: Literal["file", "folder", "symlink", "other"]
    size: int
    mode: int
    modified_at: str
    link_target: str | None = None
    leads_to_folder: bool | None = None
    attributes: dict[str, str] | None = None


class FilePage(Model):
    path: str
    kind: Literal["text", "image", "binary"]
    size: int
    """Of the whole file."""
    content: str | None = None
    encoding: Literal["base64"] | None = None
    mime_type: str | None = None
    offset: int | None = None
    next_offset: int | None = None
    start_line: int | None = None
    lines: int | None = None
    next_line: int | None = None
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Fork(Model):
    context_id: str
    """The copy's."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class JobFilesLeftOutItem(Model):
    name: str
    reason: str


class Job(Model):
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    duration_ms: int
    limit: str | None
    """The limit that ended it."""
    cpu_ms: int
    memory_mb: float
    files: list[JobFile] | None = None
    """Those of `fetch_files` that it left."""
    files_left_out: list[JobFilesLeftOutItem] | None = None
    compile: JobCompile | None
    language: str
    run_id: str
    cases: list[JobCase] | None = None
    verdict: Literal["accepted", "wrong_answer", "runtime_error", "time_limit", "memory_limit", "output_limit", "compile_error"] | None = None
    """With `cases`: that of the first which was not accepted, if there is one."""
    passed: int | None = None
    """With `cases`: how many were accepted."""


class JobCaseFilesLeftOutItem(Model):
    name: str
    reason: str


class JobCase(Model):
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    duration_ms: int
    limit: str | None
    """The limit that ended it."""
    cpu_ms: int
    memory_mb: float
    files: list[JobFile] | None = None
    """Those of `fetch_files` that it left."""
    files_left_out: list[JobCaseFilesLeftOutItem] | None = None
    verdict: Literal["accepted", "wrong_answer", "runtime_error", "time_limit", "memory_limit", "output_limit", "compile_error"]


class JobCaseEvent(Model):
    type: Literal["case"]
    index: int
    verdict: Literal["accepted", "wrong_answer", "runtime_error", "time_limit", "memory_limit", "output_limit", "compile_error"]


class JobCompile(Model):
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    duration_ms: int
    limit: str | None
    """The limit that ended it."""
    cpu_ms: int
    memory_mb: float
    cached: bool
    """An earlier compile was used, so the figures are 0."""


class JobFile(Model):
    name: str
    content: str
    encoding: Literal["utf8", "base64"]


class JobSummary(Model):
    job_id: str
    state: Literal["running", "done", "killed", "failed"]
    """A job that waits for its turn is `running` too."""
    created_at: str
    cases_done: int
    approval: ApprovalTicket | None = None
    """While it waits for one."""
    notices: list[str] | None = None
    notice_codes: list[str] | None = None


class KeepaliveEvent(Model):
    type: Literal["keepalive"]


class KeyPolicyOperationsValueRate(Model):
    max: int
    """Calls allowed"""
    per_s: float
    """In any span of this many seconds"""


class KeyPolicyOperationsValue(Model):
    action: Literal["allow", "deny", "approve"] | None = None
    """Without one, the broader rule decides, or else the call is allowed"""
    reason: str | None = None
    """Told to a caller who is denied"""
    rate: KeyPolicyOperationsValueRate | None = None
    timeout_s: float | None = None
    """How long to wait for approval"""


class KeyPolicy(Model):
    default: Literal["allow", "deny"] | None = None
    """For operations with no rule"""
    operations: dict[str, KeyPolicyOperationsValue] | None = None
    """Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool"""


class KeyQuotas(Model):
    sandboxes: int | None = None
    """Live sandboxes and jobs"""
    memory_mb: int | None = None
    """The sum of their memory limits"""
    disk_mb: int | None = None
    """The sum of their disk limits; also the total size of the key's workspaces"""
    cpu_s: float | None = None
    """A budget of CPU seconds, for all its sandboxes and jobs"""
    cpu_per: Literal["ever", "day", "month"] | None = None
    """When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time"""


class Key(Model):
    key_id: str
    name: str
    admin: bool
    source: str
    policy: KeyPolicy
    profiles: list[str]
    quotas: KeyQuotas
    created_at: str | None
    expires_at: str | None
    revoked_at: str | None


class KeyUse(Model):
    sandboxes: int
    """Live sandboxes and running jobs."""
    sleeping_sandboxes: int
    memory_mb: int
    """The sum of their memory limits."""
    disk_mb: int
    """The sum of their disk limits."""
    cpu_s: float
    """In this period of quotas.cpu_per, or else in all."""
    cpu_resets_at: str | None


class KeyWithSecretPolicyOperationsValueRate(Model):
    max: int
    """Calls allowed"""
    per_s: float
    """In any span of this many seconds"""


class KeyWithSecretPolicyOperationsValue(Model):
    action: Literal["allow", "deny", "approve"] | None = None
    """Without one, the broader rule decides, or else the call is allowed"""
    reason: str | None = None
    """Told to a caller who is denied"""
    rate: KeyWithSecretPolicyOperationsValueRate | None = None
    timeout_s: float | None = None
    """How long to wait for approval"""


class KeyWithSecretPolicy(Model):
    default: Literal["allow", "deny"] | None = None
    """For operations with no rule"""
    operations: dict[str, KeyWithSecretPolicyOperationsValue] | None = None
    """Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool"""


class KeyWithSecretQuotas(Model):
    sandboxes: int | None = None
    """Live sandboxes and jobs"""
    memory_mb: int | None = None
    """The sum of their memory limits"""
    disk_mb: int | None = None
    """The sum of their disk limits; also the total size of the key's workspaces"""
    cpu_s: float | None = None
    """A budget of CPU seconds, for all its sandboxes and jobs"""
    cpu_per: Literal["ever", "day", "month"] | None = None
    """When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time"""


class KeyWithSecret(Model):
    key_id: str
    name: str
    admin: bool
    source: str
    policy: KeyWithSecretPolicy
    profiles: list[str]
    quotas: KeyWithSecretQuotas
    created_at: str | None
    expires_at: str | None
    revoked_at: str | None
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""
    key: str
    """The secret, which is never shown again."""


class KeyWithUsePolicyOperationsValueRate(Model):
    max: int
    """Calls allowed"""
    per_s: float
    """In any span of this many seconds"""


class KeyWithUsePolicyOperationsValue(Model):
    action: Literal["allow", "deny", "approve"] | None = None
    """Without one, the broader rule decides, or else the call is allowed"""
    reason: str | None = None
    """Told to a caller who is denied"""
    rate: KeyWithUsePolicyOperationsValueRate | None = None
    timeout_s: float | None = None
    """How long to wait for approval"""


class KeyWithUsePolicy(Model):
    default: Literal["allow", "deny"] | None = None
    """For operations with no rule"""
    operations: dict[str, KeyWithUsePolicyOperationsValue] | None = None
    """Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool"""


class KeyWithUseQuotas(Model):
    sandboxes: int | None = None
    """Live sandboxes and jobs"""
    memory_mb: int | None = None
    """The sum of their memory limits"""
    disk_mb: int | None = None
    """The sum of their disk limits; also the total size of the key's workspaces"""
    cpu_s: float | None = None
    """A budget of CPU seconds, for all its sandboxes and jobs"""
    cpu_per: Literal["ever", "day", "month"] | None = None
    """When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time"""


class KeyWithUse(Model):
    key_id: str
    name: str
    admin: bool
    source: str
    policy: KeyWithUsePolicy
    profiles: list[str]
    quotas: KeyWithUseQuotas
    created_at: str | None
    expires_at: str | None
    revoked_at: str | None
    use: KeyUse
    """What counts against its quotas."""


class Language(Model):
    name: str
    version: str
    aliases: list[str]
    stateful: bool
    """It works with run_code."""
    jobs: bool
    """It works with run_job."""
    compiled: bool


class Limits(Model):
    memory_mb: int
    cpus: float | None
    processes: int
    disk_mb: int
    contexts: int
    """Contexts and checkpoints."""


class ListedSnapshot(Model):
    snapshot_id: str
    name: str | None
    problem: str | None = None
    """Why it cannot be read. The rest is then absent."""
    sandbox_id: str | None = None
    created_at: str | None = None
    size_bytes: int | None = None
    file_count: int | None = None
    contexts: list[str] | None = None


class Listing(Model):
    path: str
    kind: Literal["folder"]
    entries: list[FileEntry]
    ignored_count: int | None = None
    """Entries that hide_ignored left out of this page."""
    next_cursor: str | None


class Loss(Model):
    context_id: str | None
    """Null for a file, whose path is its name."""
    name: str
    """A variable, a setting such as os.environ, or * for many."""
    type: str
    reason: str


class MadeSnapshot(Model):
    snapshot_id: str
    name: str | None
    sandbox_id: str | None
    """The sandbox that it was taken of."""
    created_at: str
    size_bytes: int
    """Includes data that it shares with others."""
    file_count: int
    contexts: list[str]
    lost: list[Loss]
    """What could not be saved."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Match(Model):
    path: str
    line: int
    text: str
    """The line, or 300 bytes of it around the match."""


class MissedEvent(Model):
    type: Literal["missed"]
    count: int
    """Events that came faster than they were read. List again what you follow."""


class NewCheckpoint(Model):
    checkpoint_id: str
    execution_count: int
    created_at: str
    lost: list[Loss] | None = None
    """With `files`: what a rollback leaves alone."""
    context_id: str
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Notebook(Model):
    nbformat: int
    nbformat_minor: int
    metadata: dict[str, Any]
    cells: list[dict[str, Any]]


class Port(Model):
    port: int
    url: str
    """The port's own origin, with no slash at the end."""
    link: str
    """For a browser: the URL, with the token unless the port is public."""
    token: str
    """For the header X-Cellblock-Token. It opens this port alone."""
    public: bool


class Process(Model):
    pid: int
    tag: str | None
    argv: list[str]
    env: dict[str, str] | None
    cwd: str | None
    terminal: bool


class ProcessExit(Model):
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    duration_ms: int
    pid: int
    run_id: str | None = None
    """For the call that started it."""


class ProcessOutputEvent(Model):
    type: Literal["output"]
    stream: Literal["stdout", "stderr", "terminal"]
    base64: str


class ProcessStarted(Model):
    pid: int


class ProcessStartedEvent(Model):
    type: Literal["started"]
    pid: int


class Profile(Model):
    name: str
    is_default: bool
    """This key's sandboxes have it, unless they name another."""
    limits: Limits
    environment: str | None
    mounts: list[str]
    """Where the operator's files appear."""
    allowed_hosts: list[str]
    forbid_programs: bool
    allowed_imports: list[str] | None


class Receipt(Model):
    record: str
    """JSON text: the very bytes that were signed."""
    signature: str


class Refusal(Model):
    error: Failure


class RefusedEvent(Model):
    error: Failure
    type: Literal["done"]
    status: int
    """What it would have been, had the stream not begun."""


class Reloaded(Model):
    changed: list[str]
    """The settings that now differ, such as profiles.NAME."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Restored(Model):
    cause: Literal["sleep", "restart", "crash", "snapshot"]
    lost: list[Loss]
    """What could not be saved or loaded."""


class RestoredContext(Model):
    context_id: str
    generation: int
    execution_count: int
    """The last cell that the save covers."""
    lost: list[Loss]
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class RestoredSandbox(Model):
    sandbox_id: str
    state: Literal["starting", "running", "paused", "sleeping", "ended"]
    key_id: str
    profile: str
    environment: str | None = None
    workspace: str | None
    home: str
    is_default: bool
    metadata: dict[str, str]
    created_at: str
    expires_at: str | None
    ttl_s: float | None
    idle_s: float | None
    sleep_s: float | None = None
    durable: bool | None = None
    on_expiry: Literal["end", "pause"] | None = None
    resume_on_use: bool | None = None
    limits: Limits
    enforced: Enforced | None
    network: bool
    secrets: list[Secret] | None = None
    key_name: str | None = None
    """This and the next three are given when `usage` is asked for."""
    busy: bool | None = None
    """A call, task, process or frontend is using it."""
    used_at: str | None = None
    usage: SandboxUse | None = None
    """Null unless it is awake."""
    reason: str | None = None
    """Why it ended, as a code."""
    message: str | None = None
    """Why it ended, as a sentence."""
    ended_at: str | None = None
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Result(ResultBase):
    is_main_result: bool
    """It is the value of the last expression."""
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    latex: str | None = None
    svg: str | None = None
    javascript: str | None = None
    png: str | None = None
    """In base64."""
    jpeg: str | None = None
    """In base64."""
    pdf: str | None = None
    """In base64."""
    json: Any | None = None
    data: Any | None = None
    """A DataFrame's columns."""
    chart: Any | None = None
    """A figure's data."""
    display_id: str | None = None
    """With display_ids, if it can be updated."""
    extra: dict[str, Any] | None = None
    """Other formats, by media type."""


class ResultEvent(Model):
    type: Literal["result"]
    result: Result


class Rollback(Model):
    files: bool
    """Whether the workspace was rolled back too."""
    context_id: str
    checkpoint_id: str
    generation: int
    execution_count: int
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Run(RunBase):
    results: list[Result]
    """What was displayed, then the last expression."""
    display_updates: list[Result] | None = None
    """With display_ids: what each display that the call made or updated now shows."""
    stdout: str
    stderr: str
    error: RunError | None
    execution_count: int | None
    sandbox_id: str
    context_id: str
    run_id: str
    generation: int
    """Rises whenever the context's variables are lost."""
    duration_ms: int
    timed_out: bool
    truncated: bool
    """Something was past a limit. Its head and tail are kept."""
    state_lost: bool
    """True in the first reply after variables were lost."""
    restored: Restored | None
    """Set in the first reply after a save was loaded."""
    files: list[str]
    """Created or changed during the call: the first 100."""
    more_files: int
    """How many more there are."""
    deleted_files: list[str]
    """The first 100. A folder that was moved away ends with a slash."""
    more_deleted_files: int
    """How many more there are."""
    files_incomplete: bool
    """There were too many changes to follow, so some may be missing."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class RunError(Model):
    name: str
    value: str
    traceback: str
    source: Literal["code", "broker"]


class Sandbox(Model):
    sandbox_id: str
    state: Literal["starting", "running", "paused", "sleeping", "ended"]
    key_id: str
    profile: str
    environment: str | None = None
    workspace: str | None
    home: str
    is_default: bool
    metadata: dict[str, str]
    created_at: str
    expires_at: str | None
    ttl_s: float | None
    idle_s: float | None
    sleep_s: float | None = None
    durable: bool | None = None
    on_expiry: Literal["end", "pause"] | None = None
    resume_on_use: bool | None = None
    limits: Limits
    enforced: Enforced | None
    network: bool
    secrets: list[Secret] | None = None
    key_name: str | None = None
    """This and the next three are given when `usage` is asked for."""
    busy: bool | None = None
    """A call, task, process or frontend is using it."""
    used_at: str | None = None
    usage: SandboxUse | None = None
    """Null unless it is awake."""
    reason: str | None = None
    """Why it ended, as a code."""
    message: str | None = None
    """Why it ended, as a sentence."""
    ended_at: str | None = None


class SandboxEvent(Model):
    type: Literal["sandbox"]
    sandbox: Sandbox
    """It was made, has changed, or has ended."""


class SandboxForks(Model):
    sandboxes: list[Sandbox]
    lost: list[Loss]
    """What the forks lack."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class SandboxMetrics(Model):
    cpu_ms: int
    cpu_percent: int
    """100 is one core."""
    memory_bytes: int
    memory_peak_bytes: int
    cache_bytes: int
    disk_bytes: int


class SandboxUsage(Model):
    sandbox_id: str
    cpu_percent: int | None
    """Since the last event. 100 is one core."""
    memory_bytes: int
    busy: bool
    """One of its contexts is at work."""


class SandboxUse(Model):
    cpu_ms: int
    """Since it started or last woke."""
    memory_bytes: int
    disk_bytes: int


class SearchResult(Model):
    matches: list[Match]
    more_matches: int
    """How many lie past the limit. Counting stops at about 10,000."""
    notices: list[str]
    """Sentences for a model or a person."""
    notice_codes: list[str]
    """A stable code for each notice."""


class Secret(Model):
    """A secret, without its value."""
    name: str
    hosts: list[str]
    headers: list[str] | None = None
    always: bool | None = None


class Session(Model):
    session_id: str
    token: str
    """Send it in place of the key. It is never shown again."""
    expires_at: str
    key_id: str
    key_name: str
    admin: bool


class SkippedEvent(Model):
    type: Literal["skipped"]
    stdout_bytes: int
    stderr_bytes: int
    results: int


class Snapshot(Model):
    snapshot_id: str
    name: str | None
    sandbox_id: str | None
    """The sandbox that it was taken of."""
    created_at: str
    size_bytes: int
    """Includes data that it shares with others."""
    file_count: int
    contexts: list[str]
    lost: list[Loss]
    """What could not be saved."""


class Task(Model):
    task_id: str
    operation: str
    state: Literal["running", "done", "killed", "failed"]
    created_at: str
    approval: ApprovalTicket | None = None
    """While it waits for one."""
    notices: list[str] | None = None
    notice_codes: list[str] | None = None
    stdout: str
    stderr: str
    stdout_offset: int
    """Pass it back to get only what is new."""
    stderr_offset: int
    """Pass it back to get only what is new."""
    truncated: bool
    more: bool
    """There is output past the offsets."""
    tool_calls: list[ToolCall]
    """Those that wait for an answer."""
    result: Run | Command | None
    """The call's reply, once it has ended."""
    error: Failure | None = None
    """Why it never ran."""


class TaskStarted(Model):
    approval: ApprovalTicket | None = None
    """While it waits for one."""
    notices: list[str] | None = None
    notice_codes: list[str] | None = None
    task_id: str
    sandbox_id: str


class TaskSummary(Model):
    task_id: str
    operation: str
    state: Literal["running", "done", "killed", "failed"]
    created_at: str


class TextEvent(Model):
    type: Literal["stdout", "stderr"]
    text: str


class ToolCall(Model):
    call_id: str
    """For answer_tool_call."""
    name: str
    arguments: dict[str, Any]


class ToolCallEvent(Model):
    call_id: str
    """For answer_tool_call."""
    name: str
    arguments: dict[str, Any]
    type: Literal["tool_call"]


class Transcript(Model):
    run_id: str
    key_id: str
    operation: str
    code: Any
    """The code or command as text; else a job's files, a process's argv, or null."""
    files: Any | None = None
    """Those of a job that has `code` as well."""
    args: dict[str, Any]
    """Some other arguments, such as `language` and `path`. No hash covers them."""
    stdout: str
    stderr: str
    error: dict[str, Any] | None
    """As in a run's reply. For a refusal, `name` is its code."""
    results: Any | None = None
    exit_code: int | None = None
    signal: str | None = None
    compile: Any | None = None
    cases: Any | None = None
    output_members: list[str]
    """Those that the reply had, and that were hashed."""
    finished: bool
    """False while the run goes on, or if its end was not written down."""
    truncated: bool
    """It was cut at audit.transcript_bytes, and cannot be checked."""
    expires_at: str


class Usage(Model):
    key_id: str
    key_name: str | None
    runs: int
    refusals: int
    duration_ms: int
    cpu_ms: int
    peak_memory_bytes: int


class UsageEvent(Model):
    type: Literal["usage"]
    sandboxes: list[SandboxUsage]
    """Those of one key that are awake."""


class Variable(Model):
    name: str
    type: str
    preview: str
    length: int | None = None
    shape: list[int] | None = None


class Variables(Model):
    context_id: str
    variables: list[Variable]
    truncated: bool


class Verification(Model):
    intact: bool
    records: int
    """How many passed."""
    message: str
    """What was verified, or else the fault."""


class VerificationProgressEvent(Model):
    type: Literal["progress"]
    records: int


class WaitingCall(Model):
    request_id: str
    run_id: str | None
    key_id: str
    operation: str
    sandbox_id: str | None
    waits_for: Literal["approval", "sandbox", "context", "job_queue"]
    waited_ms: int
    approval: ApprovalTicket | None = None


class WatchingEvent(Model):
    type: Literal["watching"]


class Workspace(Model):
    workspace_id: str
    name: str
    key_id: str
    size_bytes: int
    in_use: bool
    created_at: str | None
    last_used_at: str | None


class WrittenFile(Model):
    path: str
    size: int


class GetUsageReply(Model):
    usage: list[Usage]


class InterruptContextReply(Model):
    interrupted: bool
    """False if no cell was running."""


class ListApprovalsReply(Model):
    approvals: list[Approval]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListAuditReply(Model):
    records: list[Receipt]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListCheckpointsReply(Model):
    checkpoints: list[Checkpoint]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListContextsReply(Model):
    contexts: list[Context]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListEnvironmentsReply(Model):
    environments: list[EnvironmentSummary]


class ListJobsReply(Model):
    jobs: list[JobSummary]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListKeysReply(Model):
    keys: list[Key]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListLanguagesReply(Model):
    languages: list[Language]


class ListPortsReply(Model):
    ports: list[Port]


class ListProcessesReply(Model):
    processes: list[Process]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListProfilesReply(Model):
    profiles: list[Profile]


class ListSandboxesReply(Model):
    sandboxes: list[Sandbox]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListSnapshotsReply(Model):
    snapshots: list[ListedSnapshot]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListTasksReply(Model):
    tasks: list[TaskSummary]
    next_cursor: str | None
    """The `cursor` of the next page."""


class ListWaitingReply(Model):
    calls: list[WaitingCall]


class ListWorkspacesReply(Model):
    workspaces: list[Workspace]
    next_cursor: str | None
    """The `cursor` of the next page."""


class WatchFilesReply(Model):
    changes: int
