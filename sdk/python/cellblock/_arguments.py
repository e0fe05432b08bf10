# scripts/update-sdk writes this file from /openapi.json.
# fmt: off
# ruff: noqa
"""The optional arguments of each operation."""

from __future__ import annotations

from typing import Any, Literal

from typing_extensions import Required, TypedDict


class AnswerToolCall(TypedDict, total=False):
    result: Any
    """What the tool returns: any JSON. Absent, it is null."""
    error: str
    """In place of a result: the text of the ToolError to raise."""
    agent_id: str
    """Recorded in the audit log."""


class ApproveCall(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class CancelCall(TypedDict, total=False):
    sandbox_id: str
    """The call's sandbox, by which a cluster's router finds its node."""


class Checkpoint(TypedDict, total=False):
    files: bool
    """Save /workspace too."""
    timeout_s: float
    """How long to wait for a busy context."""
    agent_id: str
    """Recorded in the audit log."""


class CreateContext(TypedDict, total=False):
    context_id: str
    """Made up if absent."""
    language: str
    cwd: str
    agent_id: str
    """Recorded in the audit log."""


class CreateEnvironmentFilesItem(TypedDict, total=False):
    name: Required[str]
    content: Required[str]


class CreateEnvironment(TypedDict, total=False):
    packages: list[str]
    files: list[CreateEnvironmentFilesItem]
    """A requirements.txt, pyproject.toml or environment.yml, and then any files that it refers to."""
    conda: bool
    """Install with micromamba, in place of uv."""
    python: str
    image: str
    """A container image, as skopeo names it."""
    agent_id: str
    """Recorded in the audit log."""


class CreateKeyPolicyOperationsValueRate(TypedDict, total=False):
    max: Required[int]
    """Calls allowed"""
    per_s: Required[float]
    """In any span of this many seconds"""


class CreateKeyPolicyOperationsValue(TypedDict, total=False):
    action: Literal["allow", "deny", "approve"]
    """Without one, the broader rule decides, or else the call is allowed"""
    reason: str
    """Told to a caller who is denied"""
    rate: CreateKeyPolicyOperationsValueRate
    timeout_s: float
    """How long to wait for approval"""


class CreateKeyPolicy(TypedDict, total=False):
    default: Literal["allow", "deny"]
    """For operations with no rule"""
    operations: dict[str, CreateKeyPolicyOperationsValue]
    """Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool"""


class CreateKeyQuotas(TypedDict, total=False):
    sandboxes: int
    """Live sandboxes and jobs"""
    memory_mb: int
    """The sum of their memory limits"""
    disk_mb: int
    """The sum of their disk limits; also the total size of the key's workspaces"""
    cpu_s: float
    """A budget of CPU seconds, for all its sandboxes and jobs"""
    cpu_per: Literal["ever", "day", "month"]
    """When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time"""


class CreateKey(TypedDict, total=False):
    name: str
    """A label for people"""
    admin: bool
    """Lets it manage keys and approvals and read every record"""
    policy: CreateKeyPolicy
    profiles: list[str]
    """The profiles that it may use; the first is its default"""
    quotas: CreateKeyQuotas
    expires_at: str
    """From this date or time on, the key is refused"""
    agent_id: str
    """Recorded in the audit log."""


class CreateLink(TypedDict, total=False):
    ttl_s: float
    """How long the link works, unless the sandbox ends sooner."""
    format: Literal["tar", "tar.gz", "zip"]
    """For a folder; zip if absent."""
    base_url: str
    """What the link starts with. Without it, the address that this request came to."""
    agent_id: str
    """Recorded in the audit log."""


class CreateSandboxLimits(TypedDict, total=False):
    """Can only lower the profile's."""
    memory_mb: int
    """For all its processes, and its files while they are in memory. Unless configured, 2048."""
    cpus: float
    """Cores' worth of CPU time; it also caps BLAS and OpenMP threads. Unless configured, 2."""
    processes: int
    """Processes and threads together. Unless configured, 256."""
    disk_mb: int
    """Its files. Up to memory_mb they are in memory; above it, or in a named workspace, they are in a folder on disk. A request that lowers only the memory keeps this in proportion. Unless configured, 1024."""
    contexts: int
    """Contexts and checkpoints together. Unless configured, 16."""


class CreateSandboxNarrowNetwork(TypedDict, total=False):
    """Gives up a part of the network that the profile allows."""
    deny: Required[list[str]]
    """HOST or HOST:PORT, as in network.allow. A range also denies the names that lead into it."""


class CreateSandboxSecretsItem(TypedDict, total=False):
    value: Required[str]
    """What the hosts receive in place of the placeholder."""
    name: Required[str]
    """The variable that holds the placeholder."""
    hosts: Required[list[str]]
    """HOST or HOST:PORT, as in network.allow, which must allow them too."""
    headers: list[str]
    """The only headers that it may go into. Without this, any."""
    always: bool
    """Every request to the hosts gets the one header in `headers`, with this value. There is no variable."""


class CreateSandbox(TypedDict, total=False):
    env: dict[str, str]
    metadata: dict[str, str]
    """Labels of your own."""
    profile: str
    """A tier of limits that the operator defines."""
    environment: str
    """A set of software that the operator built."""
    workspace: str
    """A named folder that outlives the sandbox."""
    ttl_s: float
    """It ends this long from now, busy or not."""
    sleep_s: float
    """It falls asleep after this long with no call or task; 0 means never. Setting idle_s without it sets it to 0."""
    idle_s: float
    """It ends after this long with no call or task; 0 means never."""
    snapshot_id: str
    """Start with this snapshot's files and variables."""
    durable: bool
    """False keeps its variables and scratch files off the disk: it cannot sleep, and ends with the broker."""
    resume_on_use: bool
    """While it is paused, work resumes it instead of being refused."""
    public_ports: bool
    """Its ports are open to anyone with their URL, without being exposed one by one."""
    limits: CreateSandboxLimits
    """Can only lower the profile's."""
    network: bool
    """False gives up the network that the profile allows; true adds none."""
    narrow_network: CreateSandboxNarrowNetwork
    """Gives up a part of the network that the profile allows."""
    secrets: list[CreateSandboxSecretsItem]
    """Values that code can send to certain hosts, and cannot read."""
    home: Literal["/workspace", "/home/user"]
    """Which name of the workspace is HOME and the starting folder."""
    on_expiry: Literal["end", "pause"]
    """What ttl_s and idle_s do; by default, end it."""
    agent_id: str
    """Recorded in the audit log."""


class CreateSession(TypedDict, total=False):
    once: bool
    """For a sign-in link: the token serves one request, within two minutes."""
    agent_id: str
    """Recorded in the audit log."""


class CreateSnapshot(TypedDict, total=False):
    name: str
    """Can then be used in place of its id."""
    timeout_s: float
    """How long to wait for running cells, and for the variables."""
    agent_id: str
    """Recorded in the audit log."""


class DeleteSnapshot(TypedDict, total=False):
    key_id: str
    """For an admin: this key's, in place of its own"""


class DeleteWorkspace(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""


class DenyCall(TypedDict, total=False):
    reason: str
    """Told to the caller"""
    agent_id: str
    """Recorded in the audit log."""


class EditFile(TypedDict, total=False):
    replace_all: bool
    """Otherwise old_text must match exactly once."""
    agent_id: str
    """Recorded in the audit log."""


class ExecCommand(TypedDict, total=False):
    language: str
    """With code, in place of command: python, node, bash"""
    code: str
    env: dict[str, str]
    stdin: str
    cwd: str
    timeout_s: float
    """Default 50; in the background, none."""
    keep_stdin_open: bool
    """With background: so that write_task can send it input."""
    hide_ignored: bool
    """Do not name .git, or what git ignores. MCP sets it."""
    agent_id: str
    """Recorded in the audit log."""


class ExportAudit(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""
    limit: int
    cursor: str
    """Go on past this record number"""


class ExposePort(TypedDict, total=False):
    public: bool
    """Anyone with the URL gets in, with no token."""
    base_url: str
    """The broker's URL as the caller reaches it. The default follows the request."""
    agent_id: str
    """Recorded in the audit log."""


class ForkContext(TypedDict, total=False):
    new_context_id: str
    """The copy's id; made up if absent. A REST body may call it context_id."""
    timeout_s: float
    """How long to wait for a busy context."""
    agent_id: str
    """Recorded in the audit log."""


class ForkSandbox(TypedDict, total=False):
    count: int
    ttl_s: float
    """Their lifetime; by default as long as the original's was."""
    timeout_s: float
    """How long to wait for running cells, and for the variables."""
    agent_id: str
    """Recorded in the audit log."""


class GetActivity(TypedDict, total=False):
    span: Literal["hour", "day"]
    """In steps of 10 s, or of 5 minutes."""


class GetEnvironment(TypedDict, total=False):
    wait_s: float
    """Answer as soon as its build ends, or after this long."""
    log_from: int
    """An earlier reply's log_end, to get only what is new."""


class GetJob(TypedDict, total=False):
    wait_s: float
    """Wait this long for it to end."""


class GetSandbox(TypedDict, total=False):
    usage: bool
    """Add its key's name, and what it uses now."""


class GetSnapshot(TypedDict, total=False):
    key_id: str
    """For an admin: this key's, in place of its own"""


class GetTask(TypedDict, total=False):
    stdout_offset: int
    stderr_offset: int
    max_bytes: int
    """The most to return of each stream."""
    wait_s: float
    """Wait this long for it to print more or end."""
    wait_for: Literal["output", "end"]


class GetUsage(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""


class ImportSnapshot(TypedDict, total=False):
    name: str
    """A name to give it"""


class InterruptContext(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class KillTask(TypedDict, total=False):
    stdout_offset: int
    stderr_offset: int
    max_bytes: int
    """The most to return of each stream."""


class ListApprovals(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""
    limit: int
    cursor: str


class ListAudit(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""
    sandbox_id: str
    """Only this sandbox's"""
    agent_id: str
    """Only those of calls that gave this agent_id"""
    outcome: Literal["ok", "error", "timed_out", "out_of_memory", "killed", "cut_short", "refused", "failed"]
    """Only those that ended so"""
    since: str
    """Only those from this time on"""
    until: str
    """Only those before this time"""
    order: Literal["oldest", "newest"]
    """Which come first"""
    limit: int
    cursor: str
    """Go on past this record number"""


class ListCheckpoints(TypedDict, total=False):
    limit: int
    cursor: str


class ListContexts(TypedDict, total=False):
    limit: int
    cursor: str


class ListFiles(TypedDict, total=False):
    depth: int
    limit: int
    cursor: str
    hide_ignored: bool
    """Do not name .git, or what git ignores. MCP sets it."""
    read_only_folders: bool
    """Also look in folders that the sandbox can only read, such as /usr."""


class ListJobs(TypedDict, total=False):
    limit: int
    cursor: str


class ListKeys(TypedDict, total=False):
    revoked: bool
    """List revoked keys too"""
    limit: int
    cursor: str


class ListLanguages(TypedDict, total=False):
    language: str
    """Only this one."""
    jobs_only: bool
    """Leave stateful kernels untried."""
    profile: str


class ListPorts(TypedDict, total=False):
    base_url: str
    """The broker's URL as the caller reaches it. The default follows the request."""


class ListSandboxes(TypedDict, total=False):
    metadata: dict[str, str]
    """Only those with these labels."""
    key_id: str
    """For an admin: only this key's, by its id or name."""
    usage: bool
    """Add its key's name, and what it uses now."""
    limit: int
    cursor: str


class ListSnapshots(TypedDict, total=False):
    key_id: str
    """For an admin: this key's, in place of its own"""
    limit: int
    cursor: str


class ListTasks(TypedDict, total=False):
    limit: int
    cursor: str


class ListVariables(TypedDict, total=False):
    timeout_s: float
    """How long to wait for a busy context."""


class ListWaiting(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""
    request_id: str
    """Only the call with this X-Request-Id"""


class ListWorkspaces(TypedDict, total=False):
    key_id: str
    """For an admin: only this key's, by its id or name"""
    limit: int
    cursor: str


class MakeFolder(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class MakeSymlink(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class MoveFile(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class PauseSandbox(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class ReadFile(TypedDict, total=False):
    offset: int
    """In bytes."""
    max_bytes: int
    """The most to return."""
    encoding: Literal["utf8", "base64"]
    """base64 gives exact bytes."""
    start_line: int
    """Read by line, from this one. The first is 1."""
    lines: int
    """How many; by default, as many as fit a page."""
    limit: int
    """For a folder: entries a page."""
    cursor: str
    range: str
    """For raw bytes: as the Range header."""
    if_range: str
    """As the If-Range header: an ETag."""
    hide_ignored: bool
    """Do not name .git, or what git ignores. MCP sets it."""
    read_only_folders: bool
    """Also look in folders that the sandbox can only read, such as /usr."""


class ReloadConfig(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class ResizeProcess(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class RestartContext(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class RestoreContext(TypedDict, total=False):
    timeout_s: float
    """How long to wait for running cells, and for the variables."""
    agent_id: str
    """Recorded in the audit log."""


class RestoreSnapshot(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class ResumeSandbox(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class Rollback(TypedDict, total=False):
    checkpoint_id: str
    """The latest if absent."""
    timeout_s: float
    """How long to wait for a busy context."""
    agent_id: str
    """Recorded in the audit log."""


class RotateKey(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class RunCodeToolsItem(TypedDict, total=False):
    name: Required[str]
    description: str
    """Becomes the function's docstring."""
    input_schema: Any
    """A JSON Schema for the object of its arguments."""


class RunCode(TypedDict, total=False):
    context_id: str
    """Each has its own variables; made on first use."""
    language: str
    """python (default), javascript, typescript, bash, r, java"""
    env: dict[str, str]
    stdin: str
    timeout_s: float
    """Default 50; in the background, none."""
    hide_ignored: bool
    """Do not name .git, or what git ignores. MCP sets it."""
    rollback_on_error: bool
    """Python: if it fails, restore the variables."""
    rollback_files: bool
    """If it fails, restore /workspace."""
    extras: list[Literal["data", "chart", "json", "saved_images"]]
    """Also give results' structure: a DataFrame's data, a figure's chart, a list's or dict's json."""
    display_ids: bool
    """Report updates to displays, those of earlier calls too."""
    argv: list[str]
    """sys.argv, for this call."""
    filename: str
    """The script's name: __file__, for this call."""
    tool_timeout_s: float
    """How long one tool call waits for its answer. The wait does not count against timeout_s."""
    agent_id: str
    """Recorded in the audit log."""


class RunJobFilesItem(TypedDict, total=False):
    name: str
    """A relative path."""
    content: Required[str]
    encoding: Literal["utf8", "base64", "hex"]


class RunJobLimits(TypedDict, total=False):
    cpu_s: float
    """CPU time."""
    memory_mb: int
    cpus: float
    processes: int
    disk_mb: int
    stack_mb: int


class RunJobCompileLimits(TypedDict, total=False):
    cpu_s: float
    """CPU time."""
    memory_mb: int


class RunJobCompile(TypedDict, total=False):
    """The compile stage's own limits."""
    timeout_s: float
    """Wall time; default 50."""
    limits: RunJobCompileLimits
    cache: bool
    """False compiles afresh, and keeps nothing."""


class RunJobCasesItemLimits(TypedDict, total=False):
    cpu_s: float
    """CPU time."""
    memory_mb: int


class RunJobCasesItem(TypedDict, total=False):
    stdin: str
    args: list[str]
    expected_stdout: str
    """Space at the end of a line or of the whole is ignored."""
    timeout_s: float
    limits: RunJobCasesItemLimits


class RunJob(TypedDict, total=False):
    language: str
    """Such as c, cpp, go, rust, java or ruby. By default, that of the first file's extension."""
    code: str
    """The whole program."""
    files: list[RunJobFilesItem]
    """Sources and data. Without `code`, the first is the program."""
    args: list[str]
    args_optional: bool
    """Drop `args` where the language takes none, in place of refusing them."""
    overflow_kills: bool
    """End a stage that writes more than is kept, with the stream's name as its `limit`."""
    stdin: str
    env: dict[str, str]
    timeout_s: float
    """Wall time; default 50."""
    limits: RunJobLimits
    compile: RunJobCompile
    """The compile stage's own limits."""
    compile_args: list[str]
    """More flags for the compiler."""
    cases: list[RunJobCasesItem]
    """Compile once, then run and judge each of these in a fresh sandbox."""
    stop_on_failure: bool
    """Leave out the cases after the first that is not accepted."""
    fetch_files: list[str]
    """Files to return once the program has ended."""
    background: bool
    """Return a job_id at once, for get_job."""
    profile: str
    agent_id: str
    """Recorded in the audit log."""


class SearchFiles(TypedDict, total=False):
    path: str
    glob: str
    """Only such files, as in *.py or src/**; a leading ! leaves them out."""
    literal: bool
    """The pattern is plain text."""
    ignore_case: bool
    limit: int


class SignalProcess(TypedDict, total=False):
    signal: Literal["SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGSTOP", "SIGCONT"]
    agent_id: str
    """Recorded in the audit log."""


class SleepSandbox(TypedDict, total=False):
    agent_id: str
    """Recorded in the audit log."""


class StartProcessTerminal(TypedDict, total=False):
    """Runs it on a pseudo-terminal."""
    columns: Required[int]
    rows: Required[int]


class StartProcess(TypedDict, total=False):
    env: dict[str, str]
    cwd: str
    keep_stdin_open: bool
    """Otherwise its stdin is empty."""
    terminal: StartProcessTerminal
    """Runs it on a pseudo-terminal."""
    timeout_s: float
    """Then it is killed."""
    tag: str
    agent_id: str
    """Recorded in the audit log."""


class StatFile(TypedDict, total=False):
    read_only_folders: bool
    """Also look in folders that the sandbox can only read, such as /usr."""


class UpdateKeyPolicyOperationsValueRate(TypedDict, total=False):
    max: Required[int]
    """Calls allowed"""
    per_s: Required[float]
    """In any span of this many seconds"""


class UpdateKeyPolicyOperationsValue(TypedDict, total=False):
    action: Literal["allow", "deny", "approve"]
    """Without one, the broader rule decides, or else the call is allowed"""
    reason: str
    """Told to a caller who is denied"""
    rate: UpdateKeyPolicyOperationsValueRate
    timeout_s: float
    """How long to wait for approval"""


class UpdateKeyPolicy(TypedDict, total=False):
    default: Literal["allow", "deny"]
    """For operations with no rule"""
    operations: dict[str, UpdateKeyPolicyOperationsValue]
    """Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool"""


class UpdateKeyQuotas(TypedDict, total=False):
    sandboxes: int
    """Live sandboxes and jobs"""
    memory_mb: int
    """The sum of their memory limits"""
    disk_mb: int
    """The sum of their disk limits; also the total size of the key's workspaces"""
    cpu_s: float
    """A budget of CPU seconds, for all its sandboxes and jobs"""
    cpu_per: Literal["ever", "day", "month"]
    """When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time"""


class UpdateKey(TypedDict, total=False):
    name: str
    """A label for people"""
    policy: UpdateKeyPolicy
    profiles: list[str]
    """The profiles that it may use; the first is its default"""
    quotas: UpdateKeyQuotas
    expires_at: str
    """From this date or time on, the key is refused"""
    agent_id: str
    """Recorded in the audit log."""


class UpdateSandbox(TypedDict, total=False):
    ttl_s: float
    """It ends this long from now, busy or not."""
    sleep_s: float
    """It falls asleep after this long with no call or task; 0 means never. Setting idle_s without it sets it to 0."""
    idle_s: float
    """It ends after this long with no call or task; 0 means never."""
    metadata: dict[str, str]
    """Replaces the labels."""
    agent_id: str
    """Recorded in the audit log."""


class WatchFiles(TypedDict, total=False):
    recursive: bool
    timeout_s: float
    """Without it, until the client leaves."""


class WriteFile(TypedDict, total=False):
    content: str
    encoding: Literal["utf8", "base64"]
    mode: int
    """Permission bits, in decimal: 493 is rwxr-xr-x. Without it, those of the file that is replaced."""
    attributes: dict[str, str]
    """Extended attributes, named without \"user.\"."""


class WriteProcess(TypedDict, total=False):
    text: str
    base64: str
    close: bool
    """Closes its stdin afterwards."""
    agent_id: str
    """Recorded in the audit log."""


class WriteTask(TypedDict, total=False):
    stdout_offset: int
    stderr_offset: int
    max_bytes: int
    """The most to return of each stream."""
    text: str
    """End a line with \\n."""
    close: bool
    """Then end its input."""
    wait_s: float
    """Wait this long for it to print more or end."""
    agent_id: str
    """Recorded in the audit log."""
