// scripts/update-sdk writes this file from /openapi.json.

export interface Activity {
  step_s: number;
  /** Oldest first, and none from before the broker's start. */
  points: ActivityPoint[];
}

export interface ActivityPoint {
  /** When its step begins. */
  at: string;
  /** Those that ended in it, but for those that only read. */
  calls: number;
  refusals: number;
  /** Cells, commands and jobs. */
  runs: number;
  failed_runs: number;
  /** Within a tenth, of runs that were not in the background. */
  run_p50_ms: number | null;
  run_p95_ms: number | null;
  /** The most that were seen awake. */
  sandboxes: number;
  /** The most that they were seen to use together. */
  memory_bytes: number;
}

export interface Approval {
  approval_id: string;
  key_id: string;
  key_name: string;
  operation: string;
  requested_at: string;
  expires_at: string;
  /** The call's arguments, without the values of `env`. */
  args: Record<string, unknown>;
}

export interface ApprovalEvent {
  type: "approval";
  approval_id: string;
  /** False once it is decided, has expired, or its caller has left. */
  waiting: boolean;
}

export interface ApprovalTicket {
  approval_id: string;
  expires_at: string;
}

export interface BackgroundJob {
  job_id: string;
  /** A job that waits for its turn is `running` too. */
  state: "running" | "done" | "killed" | "failed";
  created_at: string;
  cases_done: number;
  /** While it waits for one. */
  approval?: ApprovalTicket;
  notices?: string[];
  notice_codes?: string[];
  /** The job's reply, once it has ended. */
  result: Job | null;
  /** Why it ended with no result. */
  error?: {
    code: string;
    message: string;
  };
}

export interface CallEvent {
  type: "call";
  /** When it ended. Calls that only read are left out. */
  at: string;
  operation: string;
  key_id: string;
  key_name: string;
  agent_id: string | null;
  door: string;
  sandbox_id: string | null;
  run_id: string | null;
  /** The error's code, if it was refused. */
  refusal: string | null;
  /** Its code raised, timed out, or exited with another status than 0. */
  failed: boolean;
  duration_ms: number;
}

export interface Cell {
  /** Its place in the history. It replaces an earlier cell of this number. */
  number: number;
  /** A note is the broker's own sentence. */
  source: "api" | "frontend" | "note";
  /** Absent if it was sent before. */
  code?: string;
  execution_count: number | null;
  running: boolean;
  truncated: boolean;
  started_at: string | null;
  duration_ms: number | null;
  run_id?: string;
  key_name?: string;
  agent_id?: string;
  door?: string;
  outputs: CellOutput[];
}

export interface CellOutput {
  /** An output that changes gets a new one. */
  id: number;
  /** As in nbformat, or {output_type: tool_call, name, arguments, result?, error?} with each as short text. Absent if this id was sent before. */
  output?: Record<string, unknown>;
}

export interface CellsEvent {
  type: "cells";
  /** Forget the cells that were sent before. */
  reset: boolean;
  /** Cells up to this number have left the history. */
  dropped: number;
  /** Those that are new or have changed. */
  cells: Cell[];
}

export interface ChangeEvent {
  type: "change";
  kind: string;
  path: string;
}

export interface ChangedKey {
  key_id: string;
  name: string;
  admin: boolean;
  source: string;
  policy: {
    /** For operations with no rule Default: "allow". */
    default?: "allow" | "deny";
    /** Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool */
    operations?: Record<string, {
      /** Without one, the broader rule decides, or else the call is allowed */
      action?: "allow" | "deny" | "approve";
      /** Told to a caller who is denied */
      reason?: string;
      rate?: {
        /** Calls allowed */
        max: number;
        /** In any span of this many seconds */
        per_s: number;
      };
      /** How long to wait for approval */
      timeout_s?: number;
    }>;
  };
  profiles: string[];
  quotas: {
    /** Live sandboxes and jobs */
    sandboxes?: number;
    /** The sum of their memory limits */
    memory_mb?: number;
    /** The sum of their disk limits; also the total size of the key's workspaces */
    disk_mb?: number;
    /** A budget of CPU seconds, for all its sandboxes and jobs */
    cpu_s?: number;
    /** When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time */
    cpu_per?: "ever" | "day" | "month";
  };
  created_at: string | null;
  expires_at: string | null;
  revoked_at: string | null;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Checkpoint {
  checkpoint_id: string;
  execution_count: number;
  created_at: string;
}

export interface Command {
  exit_code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  timed_out: boolean;
  truncated: boolean;
  duration_ms: number;
  sandbox_id: string;
  run_id: string;
  /** Created or changed during the call: the first 100. */
  files: string[];
  /** How many more there are. */
  more_files: number;
  /** The first 100. A folder that was moved away ends with a slash. */
  deleted_files: string[];
  /** How many more there are. */
  more_deleted_files: number;
  /** There were too many changes to follow, so some may be missing. */
  files_incomplete: boolean;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Context {
  context_id: string;
  language: string;
  cwd: string | null;
  state: string;
  /** Rises whenever its variables are lost. */
  generation: number;
  execution_count: number;
  /** The execution count that its last save covers. */
  saved_count: number | null;
}

export interface ContextsEvent {
  type: "contexts";
  /** All of the sandbox's: first, and after each change. */
  contexts: Context[];
}

export interface Decision {
  approval_id: string;
  key_id: string;
  key_name: string;
  operation: string;
  requested_at: string;
  expires_at: string;
  approved: boolean;
  code_sha256?: string;
}

export interface DownloadLink {
  url: string;
  expires_at: string;
}

export interface EditedFile {
  path: string;
  size: number;
  replacements: number;
  /** Where the first begins. */
  line: number;
}

export interface Enforced {
  memory_mb: "hard" | "watched" | "none";
  cpus: "hard" | "watched" | "none";
  processes: "hard" | "watched" | "none";
  disk_mb: "hard" | "watched" | "none";
}

export interface Environment {
  name: string;
  state: "building" | "ready" | "failed";
  /** Why it failed. */
  cause?: string;
  kind?: "venv" | "conda" | "image";
  /** Its version. */
  python?: string;
  /** False for an image without ipykernel. */
  has_kernel?: boolean;
  size_bytes?: number;
  created_at?: string;
  packages: {
    name: string;
    version: string;
  }[];
  /** For an admin: the last 256 KiB of a recent build's output. */
  log: string;
  log_end: number;
  /** For an admin: a file that builds the same versions again. */
  lock?: string;
}

export interface EnvironmentEvent {
  type: "environment";
  /** Its build has ended. For admins. */
  name: string;
}

export interface EnvironmentSummary {
  name: string;
  state: "building" | "ready" | "failed";
  /** Why it failed. */
  cause?: string;
  kind?: "venv" | "conda" | "image";
  /** Its version. */
  python?: string;
  /** False for an image without ipykernel. */
  has_kernel?: boolean;
  size_bytes?: number;
  created_at?: string;
}

export interface Failure {
  /** One of the document's x-error-codes. */
  code: string;
  message: string;
}

export interface FileEntry {
  name: string;
  path: string;
  type: "file" | "folder" | "symlink" | "other";
  size: number;
  mode: number;
  modified_at: string;
  link_target?: string;
  leads_to_folder?: boolean;
  attributes?: Record<string, string>;
}

export interface FilePage {
  path: string;
  kind: "text" | "image" | "binary";
  /** Of the whole file. */
  size: number;
  content?: string;
  encoding?: "base64";
  mime_type?: string;
  offset?: number;
  next_offset?: number | null;
  start_line?: number;
  lines?: number;
  next_line?: number | null;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Fork {
  /** The copy's. */
  context_id: string;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Job {
  exit_code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  timed_out: boolean;
  truncated: boolean;
  duration_ms: number;
  /** The limit that ended it. */
  limit: string | null;
  cpu_ms: number;
  memory_mb: number;
  /** Those of `fetch_files` that it left. */
  files?: JobFile[];
  files_left_out?: {
    name: string;
    reason: string;
  }[];
  compile: JobCompile | null;
  language: string;
  run_id: string;
  cases?: JobCase[];
  /** With `cases`: that of the first which was not accepted, if there is one. */
  verdict?: "accepted" | "wrong_answer" | "runtime_error" | "time_limit" | "memory_limit" | "output_limit" | "compile_error";
  /** With `cases`: how many were accepted. */
  passed?: number;
}

export interface JobCase {
  exit_code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  timed_out: boolean;
  truncated: boolean;
  duration_ms: number;
  /** The limit that ended it. */
  limit: string | null;
  cpu_ms: number;
  memory_mb: number;
  /** Those of `fetch_files` that it left. */
  files?: JobFile[];
  files_left_out?: {
    name: string;
    reason: string;
  }[];
  verdict: "accepted" | "wrong_answer" | "runtime_error" | "time_limit" | "memory_limit" | "output_limit" | "compile_error";
}

export interface JobCaseEvent {
  type: "case";
  index: number;
  verdict: "accepted" | "wrong_answer" | "runtime_error" | "time_limit" | "memory_limit" | "output_limit" | "compile_error";
}

export interface JobCompile {
  exit_code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  timed_out: boolean;
  truncated: boolean;
  duration_ms: number;
  /** The limit that ended it. */
  limit: string | null;
  cpu_ms: number;
  memory_mb: number;
  /** An earlier compile was used, so the figures are 0. */
  cached: boolean;
}

export interface JobFile {
  name: string;
  content: string;
  encoding: "utf8" | "base64";
}

export interface JobSummary {
  job_id: string;
  /** A job that waits for its turn is `running` too. */
  state: "running" | "done" | "killed" | "failed";
  created_at: string;
  cases_done: number;
  /** While it waits for one. */
  approval?: ApprovalTicket;
  notices?: string[];
  notice_codes?: string[];
}

export interface KeepaliveEvent {
  type: "keepalive";
}

export interface Key {
  key_id: string;
  name: string;
  admin: boolean;
  source: string;
  policy: {
    /** For operations with no rule Default: "allow". */
    default?: "allow" | "deny";
    /** Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool */
    operations?: Record<string, {
      /** Without one, the broader rule decides, or else the call is allowed */
      action?: "allow" | "deny" | "approve";
      /** Told to a caller who is denied */
      reason?: string;
      rate?: {
        /** Calls allowed */
        max: number;
        /** In any span of this many seconds */
        per_s: number;
      };
      /** How long to wait for approval */
      timeout_s?: number;
    }>;
  };
  profiles: string[];
  quotas: {
    /** Live sandboxes and jobs */
    sandboxes?: number;
    /** The sum of their memory limits */
    memory_mb?: number;
    /** The sum of their disk limits; also the total size of the key's workspaces */
    disk_mb?: number;
    /** A budget of CPU seconds, for all its sandboxes and jobs */
    cpu_s?: number;
    /** When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time */
    cpu_per?: "ever" | "day" | "month";
  };
  created_at: string | null;
  expires_at: string | null;
  revoked_at: string | null;
}

export interface KeyUse {
  /** Live sandboxes and running jobs. */
  sandboxes: number;
  sleeping_sandboxes: number;
  /** The sum of their memory limits. */
  memory_mb: number;
  /** The sum of their disk limits. */
  disk_mb: number;
  /** In this period of quotas.cpu_per, or else in all. */
  cpu_s: number;
  cpu_resets_at: string | null;
}

export interface KeyWithSecret {
  key_id: string;
  name: string;
  admin: boolean;
  source: string;
  policy: {
    /** For operations with no rule Default: "allow". */
    default?: "allow" | "deny";
    /** Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool */
    operations?: Record<string, {
      /** Without one, the broader rule decides, or else the call is allowed */
      action?: "allow" | "deny" | "approve";
      /** Told to a caller who is denied */
      reason?: string;
      rate?: {
        /** Calls allowed */
        max: number;
        /** In any span of this many seconds */
        per_s: number;
      };
      /** How long to wait for approval */
      timeout_s?: number;
    }>;
  };
  profiles: string[];
  quotas: {
    /** Live sandboxes and jobs */
    sandboxes?: number;
    /** The sum of their memory limits */
    memory_mb?: number;
    /** The sum of their disk limits; also the total size of the key's workspaces */
    disk_mb?: number;
    /** A budget of CPU seconds, for all its sandboxes and jobs */
    cpu_s?: number;
    /** When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time */
    cpu_per?: "ever" | "day" | "month";
  };
  created_at: string | null;
  expires_at: string | null;
  revoked_at: string | null;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
  /** The secret, which is never shown again. */
  key: string;
}

export interface KeyWithUse {
  key_id: string;
  name: string;
  admin: boolean;
  source: string;
  policy: {
    /** For operations with no rule Default: "allow". */
    default?: "allow" | "deny";
    /** Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool */
    operations?: Record<string, {
      /** Without one, the broader rule decides, or else the call is allowed */
      action?: "allow" | "deny" | "approve";
      /** Told to a caller who is denied */
      reason?: string;
      rate?: {
        /** Calls allowed */
        max: number;
        /** In any span of this many seconds */
        per_s: number;
      };
      /** How long to wait for approval */
      timeout_s?: number;
    }>;
  };
  profiles: string[];
  quotas: {
    /** Live sandboxes and jobs */
    sandboxes?: number;
    /** The sum of their memory limits */
    memory_mb?: number;
    /** The sum of their disk limits; also the total size of the key's workspaces */
    disk_mb?: number;
    /** A budget of CPU seconds, for all its sandboxes and jobs */
    cpu_s?: number;
    /** When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time */
    cpu_per?: "ever" | "day" | "month";
  };
  created_at: string | null;
  expires_at: string | null;
  revoked_at: string | null;
  /** What counts against its quotas. */
  use: KeyUse;
}

export interface Language {
  name: string;
  version: string;
  aliases: string[];
  /** It works with run_code. */
  stateful: boolean;
  /** It works with run_job. */
  jobs: boolean;
  compiled: boolean;
}

export interface Limits {
  memory_mb: number;
  cpus: number | null;
  processes: number;
  disk_mb: number;
  /** Contexts and checkpoints. */
  contexts: number;
}

export interface ListedSnapshot {
  snapshot_id: string;
  name: string | null;
  /** Why it cannot be read. The rest is then absent. */
  problem?: string;
  sandbox_id?: string | null;
  created_at?: string;
  size_bytes?: number;
  file_count?: number;
  contexts?: string[];
}

export interface Listing {
  path: string;
  kind: "folder";
  entries: FileEntry[];
  /** Entries that hide_ignored left out of this page. */
  ignored_count?: number;
  next_cursor: string | null;
}

export interface Loss {
  /** Null for a file, whose path is its name. */
  context_id: string | null;
  /** A variable, a setting such as os.environ, or * for many. */
  name: string;
  type: string;
  reason: string;
}

export interface MadeSnapshot {
  snapshot_id: string;
  name: string | null;
  /** The sandbox that it was taken of. */
  sandbox_id: string | null;
  created_at: string;
  /** Includes data that it shares with others. */
  size_bytes: number;
  file_count: number;
  contexts: string[];
  /** What could not be saved. */
  lost: Loss[];
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Match {
  path: string;
  line: number;
  /** The line, or 300 bytes of it around the match. */
  text: string;
}

export interface MissedEvent {
  type: "missed";
  /** Events that came faster than they were read. List again what you follow. */
  count: number;
}

export interface NewCheckpoint {
  checkpoint_id: string;
  execution_count: number;
  created_at: string;
  /** With `files`: what a rollback leaves alone. */
  lost?: Loss[];
  context_id: string;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Notebook {
  nbformat: number;
  nbformat_minor: number;
  metadata: Record<string, unknown>;
  cells: Record<string, unknown>[];
}

export interface Port {
  port: number;
  /** The port's own origin, with no slash at the end. */
  url: string;
  /** For a browser: the URL, with the token unless the port is public. */
  link: string;
  /** For the header X-Cellblock-Token. It opens this port alone. */
  token: string;
  public: boolean;
}

export interface Process {
  pid: number;
  tag: string | null;
  argv: string[];
  env: Record<string, string> | null;
  cwd: string | null;
  terminal: boolean;
}

export interface ProcessExit {
  exit_code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
  timed_out: boolean;
  truncated: boolean;
  duration_ms: number;
  pid: number;
  /** For the call that started it. */
  run_id?: string;
}

export interface ProcessOutputEvent {
  type: "output";
  stream: "stdout" | "stderr" | "terminal";
  base64: string;
}

export interface ProcessStarted {
  pid: number;
}

export interface ProcessStartedEvent {
  type: "started";
  pid: number;
}

export interface Profile {
  name: string;
  /** This key's sandboxes have it, unless they name another. */
  is_default: boolean;
  limits: Limits;
  environment: string | null;
  /** Where the operator's files appear. */
  mounts: string[];
  allowed_hosts: string[];
  forbid_programs: boolean;
  allowed_imports: string[] | null;
}

export interface Receipt {
  /** JSON text: the very bytes that were signed. */
  record: string;
  signature: string;
}

export interface Refusal {
  error: Failure;
}

export interface RefusedEvent {
  error: Failure;
  type: "done";
  /** What it would have been, had the stream not begun. */
  status: number;
}

export interface Reloaded {
  /** The settings that now differ, such as profiles.NAME. */
  changed: string[];
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Restored {
  cause: "sleep" | "restart" | "crash" | "snapshot";
  /** What could not be saved or loaded. */
  lost: Loss[];
}

export interface RestoredContext {
  context_id: string;
  generation: number;
  /** The last cell that the save covers. */
  execution_count: number;
  lost: Loss[];
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface RestoredSandbox {
  sandbox_id: string;
  state: "starting" | "running" | "paused" | "sleeping" | "ended";
  key_id: string;
  profile: string;
  environment?: string;
  workspace: string | null;
  home: string;
  is_default: boolean;
  metadata: Record<string, string>;
  created_at: string;
  expires_at: string | null;
  ttl_s: number | null;
  idle_s: number | null;
  sleep_s?: number | null;
  durable?: boolean;
  on_expiry?: "end" | "pause";
  resume_on_use?: boolean;
  limits: Limits;
  enforced: Enforced | null;
  network: boolean;
  secrets?: Secret[];
  /** This and the next three are given when `usage` is asked for. */
  key_name?: string;
  /** A call, task, process or frontend is using it. */
  busy?: boolean;
  used_at?: string;
  /** Null unless it is awake. */
  usage?: SandboxUse | null;
  /** Why it ended, as a code. */
  reason?: string;
  /** Why it ended, as a sentence. */
  message?: string;
  ended_at?: string | null;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Result {
  /** It is the value of the last expression. */
  is_main_result: boolean;
  text?: string;
  html?: string;
  markdown?: string;
  latex?: string;
  svg?: string;
  javascript?: string;
  /** In base64. */
  png?: string;
  /** In base64. */
  jpeg?: string;
  /** In base64. */
  pdf?: string;
  json?: unknown;
  /** A DataFrame's columns. */
  data?: unknown;
  /** A figure's data. */
  chart?: unknown;
  /** With display_ids, if it can be updated. */
  display_id?: string;
  /** Other formats, by media type. */
  extra?: Record<string, unknown>;
}

export interface ResultEvent {
  type: "result";
  result: Result;
}

export interface Rollback {
  /** Whether the workspace was rolled back too. */
  files: boolean;
  context_id: string;
  checkpoint_id: string;
  generation: number;
  execution_count: number;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface Run {
  /** What was displayed, then the last expression. */
  results: Result[];
  /** With display_ids: what each display that the call made or updated now shows. */
  display_updates?: Result[];
  stdout: string;
  stderr: string;
  error: RunError | null;
  execution_count: number | null;
  sandbox_id: string;
  context_id: string;
  run_id: string;
  /** Rises whenever the context's variables are lost. */
  generation: number;
  duration_ms: number;
  timed_out: boolean;
  /** Something was past a limit. Its head and tail are kept. */
  truncated: boolean;
  /** True in the first reply after variables were lost. */
  state_lost: boolean;
  /** Set in the first reply after a save was loaded. */
  restored: Restored | null;
  /** Created or changed during the call: the first 100. */
  files: string[];
  /** How many more there are. */
  more_files: number;
  /** The first 100. A folder that was moved away ends with a slash. */
  deleted_files: string[];
  /** How many more there are. */
  more_deleted_files: number;
  /** There were too many changes to follow, so some may be missing. */
  files_incomplete: boolean;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface RunError {
  name: string;
  value: string;
  traceback: string;
  source: "code" | "broker";
}

export interface Sandbox {
  sandbox_id: string;
  state: "starting" | "running" | "paused" | "sleeping" | "ended";
  key_id: string;
  profile: string;
  environment?: string;
  workspace: string | null;
  home: string;
  is_default: boolean;
  metadata: Record<string, string>;
  created_at: string;
  expires_at: string | null;
  ttl_s: number | null;
  idle_s: number | null;
  sleep_s?: number | null;
  durable?: boolean;
  on_expiry?: "end" | "pause";
  resume_on_use?: boolean;
  limits: Limits;
  enforced: Enforced | null;
  network: boolean;
  secrets?: Secret[];
  /** This and the next three are given when `usage` is asked for. */
  key_name?: string;
  /** A call, task, process or frontend is using it. */
  busy?: boolean;
  used_at?: string;
  /** Null unless it is awake. */
  usage?: SandboxUse | null;
  /** Why it ended, as a code. */
  reason?: string;
  /** Why it ended, as a sentence. */
  message?: string;
  ended_at?: string | null;
}

export interface SandboxEvent {
  type: "sandbox";
  /** It was made, has changed, or has ended. */
  sandbox: Sandbox;
}

export interface SandboxForks {
  sandboxes: Sandbox[];
  /** What the forks lack. */
  lost: Loss[];
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

export interface SandboxMetrics {
  cpu_ms: number;
  /** 100 is one core. */
  cpu_percent: number;
  memory_bytes: number;
  memory_peak_bytes: number;
  cache_bytes: number;
  disk_bytes: number;
}

export interface SandboxUsage {
  sandbox_id: string;
  /** Since the last event. 100 is one core. */
  cpu_percent: number | null;
  memory_bytes: number;
  /** One of its contexts is at work. */
  busy: boolean;
}

export interface SandboxUse {
  /** Since it started or last woke. */
  cpu_ms: number;
  memory_bytes: number;
  disk_bytes: number;
}

export interface SearchResult {
  matches: Match[];
  /** How many lie past the limit. Counting stops at about 10,000. */
  more_matches: number;
  /** Sentences for a model or a person. */
  notices: string[];
  /** A stable code for each notice. */
  notice_codes: string[];
}

/** A secret, without its value. */
export interface Secret {
  name: string;
  hosts: string[];
  headers?: string[];
  always?: boolean;
}

export interface Session {
  session_id: string;
  /** Send it in place of the key. It is never shown again. */
  token: string;
  expires_at: string;
  key_id: string;
  key_name: string;
  admin: boolean;
}

export interface SkippedEvent {
  type: "skipped";
  stdout_bytes: number;
  stderr_bytes: number;
  results: number;
}

export interface Snapshot {
  snapshot_id: string;
  name: string | null;
  /** The sandbox that it was taken of. */
  sandbox_id: string | null;
  created_at: string;
  /** Includes data that it shares with others. */
  size_bytes: number;
  file_count: number;
  contexts: string[];
  /** What could not be saved. */
  lost: Loss[];
}

export interface Task {
  task_id: string;
  operation: string;
  state: "running" | "done" | "killed" | "failed";
  created_at: string;
  /** While it waits for one. */
  approval?: ApprovalTicket;
  notices?: string[];
  notice_codes?: string[];
  stdout: string;
  stderr: string;
  /** Pass it back to get only what is new. */
  stdout_offset: number;
  /** Pass it back to get only what is new. */
  stderr_offset: number;
  truncated: boolean;
  /** There is output past the offsets. */
  more: boolean;
  /** Those that wait for an answer. */
  tool_calls: ToolCall[];
  /** The call's reply, once it has ended. */
  result: Run | Command | null;
  /** Why it never ran. */
  error?: Failure;
}

export interface TaskStarted {
  /** While it waits for one. */
  approval?: ApprovalTicket;
  notices?: string[];
  notice_codes?: string[];
  task_id: string;
  sandbox_id: string;
}

export interface TaskSummary {
  task_id: string;
  operation: string;
  state: "running" | "done" | "killed" | "failed";
  created_at: string;
}

export interface TextEvent {
  type: "stdout" | "stderr";
  text: string;
}

export interface ToolCall {
  /** For answer_tool_call. */
  call_id: string;
  name: string;
  arguments: Record<string, unknown>;
}

export interface ToolCallEvent {
  /** For answer_tool_call. */
  call_id: string;
  name: string;
  arguments: Record<string, unknown>;
  type: "tool_call";
}

export interface Transcript {
  run_id: string;
  key_id: string;
  operation: string;
  /** The code or command as text; else a job's files, a process's argv, or null. */
  code: unknown;
  /** Those of a job that has `code` as well. */
  files?: unknown;
  /** Some other arguments, such as `language` and `path`. No hash covers them. */
  args: Record<string, unknown>;
  stdout: string;
  stderr: string;
  /** As in a run's reply. For a refusal, `name` is its code. */
  error: Record<string, unknown> | null;
  results?: unknown;
  exit_code?: number | null;
  signal?: string | null;
  compile?: unknown;
  cases?: unknown;
  /** Those that the reply had, and that were hashed. */
  output_members: string[];
  /** False while the run goes on, or if its end was not written down. */
  finished: boolean;
  /** It was cut at audit.transcript_bytes, and cannot be checked. */
  truncated: boolean;
  expires_at: string;
}

export interface Usage {
  key_id: string;
  key_name: string | null;
  runs: number;
  refusals: number;
  duration_ms: number;
  cpu_ms: number;
  peak_memory_bytes: number;
}

export interface UsageEvent {
  type: "usage";
  /** Those of one key that are awake. */
  sandboxes: SandboxUsage[];
}

export interface Variable {
  name: string;
  type: string;
  preview: string;
  length?: number;
  shape?: number[];
}

export interface Variables {
  context_id: string;
  variables: Variable[];
  truncated: boolean;
}

export interface Verification {
  intact: boolean;
  /** How many passed. */
  records: number;
  /** What was verified, or else the fault. */
  message: string;
}

export interface VerificationProgressEvent {
  type: "progress";
  records: number;
}

export interface WaitingCall {
  request_id: string;
  run_id: string | null;
  key_id: string;
  operation: string;
  sandbox_id: string | null;
  waits_for: "approval" | "sandbox" | "context" | "job_queue";
  waited_ms: number;
  approval?: ApprovalTicket;
}

export interface WatchingEvent {
  type: "watching";
}

export interface Workspace {
  workspace_id: string;
  name: string;
  key_id: string;
  size_bytes: number;
  in_use: boolean;
  created_at: string | null;
  last_used_at: string | null;
}

export interface WrittenFile {
  path: string;
  size: number;
}

export type ErrorCode =
  | "admin_only"
  | "already_exists"
  | "ambiguous_match"
  | "approval_denied"
  | "approval_expired"
  | "bad_mount"
  | "broker_full"
  | "cancelled"
  | "conflict"
  | "context_busy"
  | "context_exists"
  | "context_not_found"
  | "cwd_not_found"
  | "database_damaged"
  | "deadline_exceeded"
  | "disk_full"
  | "draining"
  | "env_unsupported"
  | "environment_exists"
  | "environment_in_use"
  | "environment_not_found"
  | "environment_not_ready"
  | "exec_forbidden"
  | "exit"
  | "file_not_found"
  | "forbidden"
  | "fork_failed"
  | "fork_refused"
  | "fork_unsupported"
  | "gone"
  | "host_not_allowed"
  | "idempotency_mismatch"
  | "internal"
  | "interrupted"
  | "invalid_argument"
  | "invalid_json"
  | "is_a_folder"
  | "job_not_found"
  | "kernel_died"
  | "kernel_error"
  | "kernel_failed"
  | "key_ambiguous"
  | "key_expired"
  | "language_mismatch"
  | "language_not_installed"
  | "language_unsupported"
  | "limit_too_high"
  | "limits_not_enforced"
  | "mcp_server_failed"
  | "method_not_allowed"
  | "no_match"
  | "no_save"
  | "no_server"
  | "no_space"
  | "not_a_folder"
  | "not_durable"
  | "not_executable"
  | "not_found"
  | "origin_not_allowed"
  | "out_of_memory"
  | "outcome_lost"
  | "path_outside_sandbox"
  | "policy_denied"
  | "port_bad_reply"
  | "port_not_found"
  | "port_not_listening"
  | "port_timed_out"
  | "process_limit"
  | "process_not_found"
  | "profile_forbidden"
  | "program_not_found"
  | "protocol"
  | "python_only"
  | "queue_full"
  | "queue_timeout"
  | "quota_exceeded"
  | "rate_limited"
  | "reply_expired"
  | "restart_needed"
  | "result_dropped"
  | "run_in_progress"
  | "sandbox_busy"
  | "sandbox_ended"
  | "sandbox_not_found"
  | "sandbox_paused"
  | "save_failed"
  | "save_in_use"
  | "save_unreadable"
  | "signal"
  | "snapshot_damaged"
  | "snapshot_exists"
  | "snapshot_not_found"
  | "snapshot_too_new"
  | "stdin_closed"
  | "task_not_found"
  | "template_died"
  | "timeout"
  | "too_large"
  | "too_many_contexts"
  | "too_many_ports"
  | "too_many_tasks"
  | "tool_call_not_found"
  | "tool_missing"
  | "tool_timeout"
  | "transcript_not_found"
  | "transcripts_off"
  | "unauthenticated"
  | "unavailable"
  | "unknown_language"
  | "unknown_profile"
  | "unsupported"
  | "version_mismatch"
  | "workspace_in_use";

export interface Operations {
  /** Give a waiting tool call its result or error. */
  answer_tool_call: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      call_id: string;
      /** What the tool returns: any JSON. Absent, it is null. */
      result?: unknown;
      /** In place of a result: the text of the ToolError to raise. */
      error?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Let a waiting call go on. Needs the admin key. */
  approve_call: {
    args: {
      approval_id: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Decision;
    event: never;
    downloads: false;
  };
  /** Stop the call that has this Idempotency-Key, as hanging up stops one that has none. */
  cancel_call: {
    args: {
      idempotency_key: string;
      /** The call's sandbox, by which a cluster's router finds its node. */
      sandbox_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Save a Python context's variables for a later rollback, and with `files` the workspace too. */
  checkpoint: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** Save /workspace too. */
      files?: boolean;
      /** How long to wait for a busy context. Default: 50. */
      timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: NewCheckpoint;
    event: never;
    downloads: false;
  };
  /** Take a port's URL and token away, and end its open requests. */
  close_port: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      port: number;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Start a context: a kernel that shares the sandbox's files and has its own variables. */
  create_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Made up if absent. */
      context_id?: string;
      language?: string;
      cwd?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Context;
    event: never;
    downloads: false;
  };
  /** Start to build an environment. Needs the admin key. */
  create_environment: {
    args: {
      /** `data`, with no packages or files, is the analyst's set. */
      name: string;
      packages?: string[];
      /** A requirements.txt, pyproject.toml or environment.yml, and then any files that it refers to. */
      files?: {
        name: string;
        content: string;
      }[];
      /** Install with micromamba, in place of uv. */
      conda?: boolean;
      python?: string;
      /** A container image, as skopeo names it. */
      image?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: EnvironmentSummary;
    event: never;
    downloads: false;
  };
  /** Make a key. Only this reply holds its secret. Needs the admin key. */
  create_key: {
    args: {
      /** A label for people */
      name?: string;
      /** Lets it manage keys and approvals and read every record */
      admin?: boolean;
      policy?: {
        /** For operations with no rule Default: "allow". */
        default?: "allow" | "deny";
        /** Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool */
        operations?: Record<string, {
          /** Without one, the broader rule decides, or else the call is allowed */
          action?: "allow" | "deny" | "approve";
          /** Told to a caller who is denied */
          reason?: string;
          rate?: {
            /** Calls allowed */
            max: number;
            /** In any span of this many seconds */
            per_s: number;
          };
          /** How long to wait for approval */
          timeout_s?: number;
        }>;
      };
      /** The profiles that it may use; the first is its default */
      profiles?: string[];
      quotas?: {
        /** Live sandboxes and jobs */
        sandboxes?: number;
        /** The sum of their memory limits */
        memory_mb?: number;
        /** The sum of their disk limits; also the total size of the key's workspaces */
        disk_mb?: number;
        /** A budget of CPU seconds, for all its sandboxes and jobs */
        cpu_s?: number;
        /** When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time */
        cpu_per?: "ever" | "day" | "month";
      };
      /** From this date or time on, the key is refused */
      expires_at?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: KeyWithSecret;
    event: never;
    downloads: false;
  };
  /** Make a link that downloads a file, or a folder as an archive, with no key and until it expires. */
  create_link: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
      /** How long the link works, unless the sandbox ends sooner. Default: 3600. */
      ttl_s?: number;
      /** For a folder; zip if absent. */
      format?: "tar" | "tar.gz" | "zip";
      /** What the link starts with. Without it, the address that this request came to. */
      base_url?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: DownloadLink;
    event: never;
    downloads: false;
  };
  /** Make a sandbox. */
  create_sandbox: {
    args: {
      env?: Record<string, string>;
      /** Labels of your own. */
      metadata?: Record<string, string>;
      /** A tier of limits that the operator defines. */
      profile?: string;
      /** A set of software that the operator built. */
      environment?: string;
      /** A named folder that outlives the sandbox. */
      workspace?: string;
      /** It ends this long from now, busy or not. */
      ttl_s?: number;
      /** It falls asleep after this long with no call or task; 0 means never. Setting idle_s without it sets it to 0. */
      sleep_s?: number;
      /** It ends after this long with no call or task; 0 means never. */
      idle_s?: number;
      /** Start with this snapshot's files and variables. */
      snapshot_id?: string;
      /** False keeps its variables and scratch files off the disk: it cannot sleep, and ends with the broker. */
      durable?: boolean;
      /** While it is paused, work resumes it instead of being refused. */
      resume_on_use?: boolean;
      /** Its ports are open to anyone with their URL, without being exposed one by one. */
      public_ports?: boolean;
      /** Can only lower the profile's. */
      limits?: {
        /** For all its processes, and its files while they are in memory. Unless configured, 2048. */
        memory_mb?: number;
        /** Cores' worth of CPU time; it also caps BLAS and OpenMP threads. Unless configured, 2. */
        cpus?: number;
        /** Processes and threads together. Unless configured, 256. */
        processes?: number;
        /** Its files. Up to memory_mb they are in memory; above it, or in a named workspace, they are in a folder on disk. A request that lowers only the memory keeps this in proportion. Unless configured, 1024. */
        disk_mb?: number;
        /** Contexts and checkpoints together. Unless configured, 16. */
        contexts?: number;
      };
      /** False gives up the network that the profile allows; true adds none. */
      network?: boolean;
      /** Gives up a part of the network that the profile allows. */
      narrow_network?: {
        /** HOST or HOST:PORT, as in network.allow. A range also denies the names that lead into it. */
        deny: string[];
        /** What `deny` does not apply to. */
        except?: string[];
      };
      /** Values that code can send to certain hosts, and cannot read. */
      secrets?: {
        /** What the hosts receive in place of the placeholder. */
        value: string;
        /** The variable that holds the placeholder. */
        name: string;
        /** HOST or HOST:PORT, as in network.allow, which must allow them too. */
        hosts: string[];
        /** The only headers that it may go into. Without this, any. */
        headers?: string[];
        /** Every request to the hosts gets the one header in `headers`, with this value. There is no variable. */
        always?: boolean;
      }[];
      /** Which name of the workspace is HOME and the starting folder. */
      home?: "/workspace" | "/home/user";
      /** What ttl_s and idle_s do; by default, end it. */
      on_expiry?: "end" | "pause";
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Sandbox;
    event: never;
    downloads: false;
  };
  /** Get a token that stands in for this key for 12 hours, or until the key is rotated or revoked. */
  create_session: {
    args: {
      /** For a sign-in link: the token serves one request, within two minutes. */
      once?: boolean;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Session;
    event: never;
    downloads: false;
  };
  /** Save a sandbox's files and variables as a snapshot, which outlives it. */
  create_snapshot: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Can then be used in place of its id. */
      name?: string;
      /** How long to wait for running cells, and for the variables. Default: 300. */
      timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: MadeSnapshot;
    event: never;
    downloads: false;
  };
  /** Delete a checkpoint, which frees its memory. */
  delete_checkpoint: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      checkpoint_id: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** End a context, with its variables and checkpoints. */
  delete_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Delete an environment that is not in use, or stop its build. Needs the admin key. */
  delete_environment: {
    args: {
      name: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Delete a file, or a folder with all it holds. */
  delete_file: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** End a sandbox, with its variables and, unless it has a named workspace, its files. */
  delete_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** End one of this key's sessions. */
  delete_session: {
    args: {
      session_id: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Delete a snapshot. Sandboxes that were made from it lose nothing. */
  delete_snapshot: {
    args: {
      /** Its id or its name */
      snapshot_id: string;
      /** For an admin: this key's, in place of its own */
      key_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Delete a named workspace and all its files. */
  delete_workspace: {
    args: {
      name: string;
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Refuse a waiting call. Needs the admin key. */
  deny_call: {
    args: {
      approval_id: string;
      /** Told to the caller */
      reason?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Decision;
    event: never;
    downloads: false;
  };
  /** Replace a piece of a file, keeping its line ends and mode. 409 if it matches nowhere, or more than once. */
  edit_file: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
      /** Exactly as in the file, without line numbers. */
      old_text: string;
      new_text: string;
      /** Otherwise old_text must match exactly once. */
      replace_all?: boolean;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: EditedFile;
    event: never;
    downloads: false;
  };
  /** Run a shell command, or code in a fresh process. */
  exec_command: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** For bash -c. */
      command?: string;
      /** With code, in place of command: python, node, bash */
      language?: string;
      code?: string;
      env?: Record<string, string>;
      stdin?: string;
      cwd?: string;
      /** Default 50; in the background, none. */
      timeout_s?: number;
      /** Return a task_id at once, for get_task. */
      background?: boolean;
      /** With background: so that write_task can send it input. */
      keep_stdin_open?: boolean;
      /** Do not name .git, or what git ignores. MCP sets it. */
      hide_ignored?: boolean;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Command | TaskStarted;
    event: TextEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Get a sealed page of the audit log, as lines for `cellblock verify`. */
  export_audit: {
    args: {
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
      /** Default: 1000. */
      limit?: number;
      /** Go on past this record number */
      cursor?: string;
    };
    reply: string;
    event: never;
    downloads: false;
  };
  /** Download a snapshot as a tar. */
  export_snapshot: {
    args: {
      /** Its id or its name */
      snapshot_id: string;
      /** For an admin: this key's, in place of its own */
      key_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: true;
  };
  /** Give a server in the sandbox a URL of its own. */
  expose_port: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      port: number;
      /** Anyone with the URL gets in, with no token. Default: false. */
      public?: boolean;
      /** The broker's URL as the caller reaches it. The default follows the request. */
      base_url?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Port;
    event: never;
    downloads: false;
  };
  /** Wait for a process to exit. NDJSON gives {type: output, stream, base64} meanwhile. */
  follow_process: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      pid: number;
    };
    reply: ProcessExit;
    event: ProcessStartedEvent | ProcessOutputEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Copy a Python context with all its variables. Files are shared, not copied. */
  fork_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** The copy's id; made up if absent. A REST body may call it context_id. */
      new_context_id?: string;
      /** How long to wait for a busy context. Default: 50. */
      timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Fork;
    event: never;
    downloads: false;
  };
  /** Make new sandboxes, each with its own copy of this one's files and variables. */
  fork_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: 1. */
      count?: number;
      /** Their lifetime; by default as long as the original's was. */
      ttl_s?: number;
      /** How long to wait for running cells, and for the variables. Default: 300. */
      timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: SandboxForks;
    event: never;
    downloads: false;
  };
  /** Get calls, errors, latency and memory over the last hour or day. */
  get_activity: {
    args: {
      /** In steps of 10 s, or of 5 minutes. Default: "hour". */
      span?: "hour" | "day";
    };
    reply: Activity;
    event: never;
    downloads: false;
  };
  /** Describe a call that waits for approval. Needs the admin key. */
  get_approval: {
    args: {
      approval_id: string;
    };
    reply: Approval;
    event: never;
    downloads: false;
  };
  /** Describe a context. */
  get_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
    };
    reply: Context;
    event: never;
    downloads: false;
  };
  /** Describe an environment: its packages, or how its build is going. */
  get_environment: {
    args: {
      name: string;
      /** Answer as soon as its build ends, or after this long. */
      wait_s?: number;
      /** An earlier reply's log_end, to get only what is new. */
      log_from?: number;
    };
    reply: Environment;
    event: never;
    downloads: false;
  };
  /** Read a background job's state and result. */
  get_job: {
    args: {
      job_id: string;
      /** Wait this long for it to end. */
      wait_s?: number;
    };
    reply: BackgroundJob;
    event: never;
    downloads: false;
  };
  /** Describe a key, and what it uses. Needs the admin key. */
  get_key: {
    args: {
      key_id: string;
    };
    reply: KeyWithUse;
    event: never;
    downloads: false;
  };
  /** Describe the calling key: its policy, profiles, quotas and use. */
  get_me: {
    args: object;
    reply: KeyWithUse;
    event: never;
    downloads: false;
  };
  /** Export a context's history, with outputs and plots, as a Jupyter notebook. */
  get_notebook: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
    };
    reply: Notebook;
    event: never;
    downloads: false;
  };
  /** Get the Ed25519 key that checks receipts, as PEM. */
  get_public_key: {
    args: object;
    reply: string;
    event: never;
    downloads: false;
  };
  /** Get the signed record of a run, a command or a job. */
  get_receipt: {
    args: {
      run_id: string;
    };
    reply: Receipt;
    event: never;
    downloads: false;
  };
  /** Describe a sandbox: its state and limits, or why it ended. */
  get_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Add its key's name, and what it uses now. */
      usage?: boolean;
    };
    reply: Sandbox;
    event: never;
    downloads: false;
  };
  /** Read a sandbox's use of CPU (100 percent is one core), memory and disk. */
  get_sandbox_metrics: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
    };
    reply: SandboxMetrics;
    event: never;
    downloads: false;
  };
  /** Describe a snapshot, with what it could not save. */
  get_snapshot: {
    args: {
      /** Its id or its name */
      snapshot_id: string;
      /** For an admin: this key's, in place of its own */
      key_id?: string;
    };
    reply: Snapshot;
    event: never;
    downloads: false;
  };
  /** Read a background task's output from the given offsets, and its result. */
  get_task: {
    args: {
      task_id: string;
      /** Default: "default". */
      sandbox_id?: string;
      stdout_offset?: number;
      stderr_offset?: number;
      /** The most to return of each stream. */
      max_bytes?: number;
      /** Wait this long for it to print more or end. */
      wait_s?: number;
      /** Default: "output". */
      wait_for?: "output" | "end";
    };
    reply: Task;
    event: never;
    downloads: false;
  };
  /** Get the code and output of a run or a refused call, if the server keeps transcripts. */
  get_transcript: {
    args: {
      run_id: string;
    };
    reply: Transcript;
    event: never;
    downloads: false;
  };
  /** Get usage totals for each key. */
  get_usage: {
    args: {
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
    };
    reply: {
      usage: Usage[];
    };
    event: never;
    downloads: false;
  };
  /** Make a snapshot of a tar that export_snapshot gave, here or on another broker. */
  import_snapshot: {
    args: {
      /** A name to give it */
      name?: string;
    };
    reply: Snapshot;
    event: never;
    downloads: false;
  };
  /** Interrupt the cell that a context is running; its variables stay. */
  interrupt_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: {
      /** False if no cell was running. */
      interrupted: boolean;
    };
    event: never;
    downloads: false;
  };
  /** End a background job, whether it runs or waits. */
  kill_job: {
    args: {
      job_id: string;
    };
    reply: BackgroundJob;
    event: never;
    downloads: false;
  };
  /** End a background task and its child processes. */
  kill_task: {
    args: {
      task_id: string;
      /** Default: "default". */
      sandbox_id?: string;
      stdout_offset?: number;
      stderr_offset?: number;
      /** The most to return of each stream. */
      max_bytes?: number;
    };
    reply: Task;
    event: never;
    downloads: false;
  };
  /** List the calls that wait for approval, oldest first. Needs the admin key. */
  list_approvals: {
    args: {
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      approvals: Approval[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List signed audit records. */
  list_audit: {
    args: {
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
      /** Only this sandbox's */
      sandbox_id?: string;
      /** Only those of calls that gave this agent_id */
      agent_id?: string;
      /** Only those that ended so */
      outcome?: "ok" | "error" | "timed_out" | "out_of_memory" | "killed" | "cut_short" | "refused" | "failed";
      /** Only those from this time on */
      since?: string;
      /** Only those before this time */
      until?: string;
      /** Which come first Default: "oldest". */
      order?: "oldest" | "newest";
      /** Default: 100. */
      limit?: number;
      /** Go on past this record number */
      cursor?: string;
    };
    reply: {
      records: Receipt[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List a context's checkpoints, oldest first. */
  list_checkpoints: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      checkpoints: Checkpoint[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List a sandbox's contexts. */
  list_contexts: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      contexts: Context[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List environments. */
  list_environments: {
    args: object;
    reply: {
      environments: EnvironmentSummary[];
    };
    event: never;
    downloads: false;
  };
  /** List a folder, depth first and in name order. */
  list_files: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "". */
      path?: string;
      /** Default: 1. */
      depth?: number;
      /** Default: 200. */
      limit?: number;
      cursor?: string;
      /** Do not name .git, or what git ignores. MCP sets it. */
      hide_ignored?: boolean;
      /** Also look in folders that the sandbox can only read, such as /usr. */
      read_only_folders?: boolean;
    };
    reply: Listing;
    event: never;
    downloads: false;
  };
  /** List the key's background jobs. */
  list_jobs: {
    args: {
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      jobs: JobSummary[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List keys, without their secrets. Needs the admin key. */
  list_keys: {
    args: {
      /** List revoked keys too */
      revoked?: boolean;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      keys: Key[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List the languages that run on this host. */
  list_languages: {
    args: {
      /** Only this one. */
      language?: string;
      /** Leave stateful kernels untried. */
      jobs_only?: boolean;
      profile?: string;
    };
    reply: {
      languages: Language[];
    };
    event: never;
    downloads: false;
  };
  /** List a sandbox's exposed ports. */
  list_ports: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** The broker's URL as the caller reaches it. The default follows the request. */
      base_url?: string;
    };
    reply: {
      ports: Port[];
    };
    event: never;
    downloads: false;
  };
  /** List the started processes that still run. */
  list_processes: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
    };
    reply: {
      processes: Process[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List the profiles that this key may use. */
  list_profiles: {
    args: object;
    reply: {
      profiles: Profile[];
    };
    event: never;
    downloads: false;
  };
  /** List sandboxes that have not ended, oldest first. */
  list_sandboxes: {
    args: {
      /** Only those with these labels. */
      metadata?: Record<string, string>;
      /** For an admin: only this key's, by its id or name. */
      key_id?: string;
      /** Add its key's name, and what it uses now. */
      usage?: boolean;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      sandboxes: Sandbox[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List your snapshots, oldest first. */
  list_snapshots: {
    args: {
      /** For an admin: this key's, in place of its own */
      key_id?: string;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      snapshots: ListedSnapshot[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List a sandbox's background tasks. */
  list_tasks: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      tasks: TaskSummary[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** List a Python context's variables, with their types, shapes and short previews. */
  list_variables: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** How long to wait for a busy context. Default: 50. */
      timeout_s?: number;
    };
    reply: Variables;
    event: never;
    downloads: false;
  };
  /** List the key's calls that have not begun, and what each waits for. */
  list_waiting: {
    args: {
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
      /** Only the call with this X-Request-Id */
      request_id?: string;
    };
    reply: {
      calls: WaitingCall[];
    };
    event: never;
    downloads: false;
  };
  /** List named workspaces, with their sizes. */
  list_workspaces: {
    args: {
      /** For an admin: only this key's, by its id or name */
      key_id?: string;
      /** Default: 100. */
      limit?: number;
      cursor?: string;
    };
    reply: {
      workspaces: Workspace[];
      /** The `cursor` of the next page. */
      next_cursor: string | null;
    };
    event: never;
    downloads: false;
  };
  /** Make a folder and its parents. 409 if it exists. */
  make_folder: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: FileEntry;
    event: never;
    downloads: false;
  };
  /** Make a symbolic link and its folders, in place of any file or link of that name. */
  make_symlink: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
      /** What it points to, which need not exist. */
      target: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: FileEntry;
    event: never;
    downloads: false;
  };
  /** Move or rename a file or folder, making the destination's folders. */
  move_file: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
      /** Relative to the workspace, or absolute. */
      destination: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: FileEntry;
    event: never;
    downloads: false;
  };
  /** Freeze a sandbox in place; it keeps its memory, and its clocks stand still. */
  pause_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Sandbox;
    event: never;
    downloads: false;
  };
  /** Download what a folder holds, as a tar or a zip. */
  read_archive: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "". */
      path?: string;
      /** The kind of archive. Default: "tar". */
      format?: "tar" | "tar.gz" | "zip";
      /** These paths below the folder, and nothing else. */
      only?: string[];
      /** Also look in folders that the sandbox can only read, such as /usr. */
      read_only_folders?: boolean;
    };
    reply: undefined;
    event: never;
    downloads: true;
  };
  /** Read a file's bytes, or list a folder. */
  read_file: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "". */
      path?: string;
      /** In bytes. */
      offset?: number;
      /** The most to return. */
      max_bytes?: number;
      /** base64 gives exact bytes. */
      encoding?: "utf8" | "base64";
      /** Read by line, from this one. The first is 1. */
      start_line?: number;
      /** How many; by default, as many as fit a page. */
      lines?: number;
      /** For a folder: entries a page. */
      limit?: number;
      cursor?: string;
      /** For raw bytes: as the Range header. */
      range?: string;
      /** As the If-Range header: an ETag. */
      if_range?: string;
      /** Do not name .git, or what git ignores. MCP sets it. */
      hide_ignored?: boolean;
      /** Also look in folders that the sandbox can only read, such as /usr. */
      read_only_folders?: boolean;
    };
    reply: FilePage | Listing;
    event: never;
    downloads: true;
  };
  /** Read the configuration file again, and apply all of it or none. Needs the admin key. */
  reload_config: {
    args: {
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Reloaded;
    event: never;
    downloads: false;
  };
  /** Resize a process's terminal. */
  resize_process: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      pid: number;
      columns: number;
      rows: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Restart a context's kernel: its variables are lost, and files stay. */
  restart_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Context;
    event: never;
    downloads: false;
  };
  /** Bring back the last save of a context's variables, when a notice has offered it after a crash. */
  restore_context: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** How long to wait for running cells, and for the variables. Default: 300. */
      timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: RestoredContext;
    event: never;
    downloads: false;
  };
  /** Replace a sandbox's files and variables by those of a snapshot. */
  restore_snapshot: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Its id or its name. */
      snapshot_id: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: RestoredSandbox;
    event: never;
    downloads: false;
  };
  /** Resume a paused sandbox. */
  resume_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Sandbox;
    event: never;
    downloads: false;
  };
  /** Revoke a key and end its sandboxes. Needs the admin key. */
  revoke_key: {
    args: {
      key_id: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Put a Python context's variables back as they were at a checkpoint, and the files if it has them. */
  rollback: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
      /** The latest if absent. */
      checkpoint_id?: string;
      /** How long to wait for a busy context. Default: 50. */
      timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Rollback;
    event: never;
    downloads: false;
  };
  /** Give a key a new secret. It keeps all that it owns. Needs the admin key. */
  rotate_key: {
    args: {
      key_id: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: KeyWithSecret;
    event: never;
    downloads: false;
  };
  /** Run code in a context and get its output, results and plots. */
  run_code: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      code: string;
      /** Each has its own variables; made on first use. */
      context_id?: string;
      /** python (default), javascript, typescript, bash, r, java */
      language?: string;
      env?: Record<string, string>;
      stdin?: string;
      /** Default 50; in the background, none. */
      timeout_s?: number;
      /** Return a task_id at once, for get_task. */
      background?: boolean;
      /** Do not name .git, or what git ignores. MCP sets it. */
      hide_ignored?: boolean;
      /** Python: if it fails, restore the variables. */
      rollback_on_error?: boolean;
      /** If it fails, restore /workspace. */
      rollback_files?: boolean;
      /** Also give results' structure: a DataFrame's data, a figure's chart, a list's or dict's json. */
      extras?: ("data" | "chart" | "json" | "saved_images")[];
      /** Report updates to displays, those of earlier calls too. */
      display_ids?: boolean;
      /** sys.argv, for this call. */
      argv?: string[];
      /** The script's name: __file__, for this call. */
      filename?: string;
      /** Functions that the code may call as tools.NAME, and that the client answers. The run must be streamed or in the background. */
      tools?: {
        name: string;
        /** Becomes the function's docstring. */
        description?: string;
        /** A JSON Schema for the object of its arguments. Default: {}. */
        input_schema?: unknown;
      }[];
      /** How long one tool call waits for its answer. The wait does not count against timeout_s. Default: 300. */
      tool_timeout_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Run | TaskStarted;
    event: TextEvent | ResultEvent | ToolCallEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Compile and run one program in a sandbox that is then discarded. */
  run_job: {
    args: {
      /** Such as c, cpp, go, rust, java or ruby. By default, that of the first file's extension. */
      language?: string;
      /** The whole program. */
      code?: string;
      /** Sources and data. Without `code`, the first is the program. */
      files?: ({
        /** A relative path. */
        name?: string;
        content: string;
        encoding?: "utf8" | "base64" | "hex";
      })[];
      args?: string[];
      /** Drop `args` where the language takes none, in place of refusing them. */
      args_optional?: boolean;
      /** End a stage that writes more than is kept, with the stream's name as its `limit`. */
      overflow_kills?: boolean;
      stdin?: string;
      env?: Record<string, string>;
      /** Wall time; default 50. */
      timeout_s?: number;
      limits?: {
        /** CPU time. */
        cpu_s?: number;
        memory_mb?: number;
        cpus?: number;
        processes?: number;
        disk_mb?: number;
        stack_mb?: number;
      };
      /** The compile stage's own limits. */
      compile?: {
        /** Wall time; default 50. */
        timeout_s?: number;
        limits?: {
          /** CPU time. */
          cpu_s?: number;
          memory_mb?: number;
        };
        /** False compiles afresh, and keeps nothing. */
        cache?: boolean;
      };
      /** More flags for the compiler. */
      compile_args?: string[];
      /** Compile once, then run and judge each of these in a fresh sandbox. */
      cases?: {
        stdin?: string;
        args?: string[];
        /** Space at the end of a line or of the whole is ignored. */
        expected_stdout?: string;
        timeout_s?: number;
        limits?: {
          /** CPU time. */
          cpu_s?: number;
          memory_mb?: number;
        };
      }[];
      /** Leave out the cases after the first that is not accepted. */
      stop_on_failure?: boolean;
      /** Files to return once the program has ended. */
      fetch_files?: string[];
      /** Return a job_id at once, for get_job. */
      background?: boolean;
      profile?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Job | JobSummary;
    event: TextEvent | JobCaseEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Find the lines that match a pattern, in a folder or a file. What git ignores is left out. */
  search_files: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** A regular expression of ripgrep's, for one line. */
      pattern: string;
      /** Default: "". */
      path?: string;
      /** Only such files, as in *.py or src/**; a leading ! leaves them out. */
      glob?: string;
      /** The pattern is plain text. */
      literal?: boolean;
      ignore_case?: boolean;
      /** Default: 100. */
      limit?: number;
    };
    reply: SearchResult;
    event: never;
    downloads: false;
  };
  /** Signal a process's group. SIGKILL reaches all its descendants, and answers once it has exited. */
  signal_process: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      pid: number;
      /** Default: "SIGKILL". */
      signal?: "SIGKILL" | "SIGTERM" | "SIGINT" | "SIGHUP" | "SIGQUIT" | "SIGUSR1" | "SIGUSR2" | "SIGSTOP" | "SIGCONT";
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Save a sandbox and end its processes; any work wakes it. */
  sleep_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Sandbox;
    event: never;
    downloads: false;
  };
  /** Start an interactive program that outlives the request. Answers 202 {pid}, or follows it as NDJSON. */
  start_process: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      argv: string[];
      env?: Record<string, string>;
      cwd?: string;
      /** Otherwise its stdin is empty. */
      keep_stdin_open?: boolean;
      /** Runs it on a pseudo-terminal. */
      terminal?: {
        columns: number;
        rows: number;
      };
      /** Then it is killed. */
      timeout_s?: number;
      tag?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: ProcessExit | ProcessStarted;
    event: ProcessStartedEvent | ProcessOutputEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Describe a file, folder or link. */
  stat_file: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "". */
      path?: string;
      /** Also look in folders that the sandbox can only read, such as /usr. */
      read_only_folders?: boolean;
    };
    reply: FileEntry;
    event: never;
    downloads: false;
  };
  /** Replace a key's name, policy, profiles, quotas or expiry. A null expires_at lifts it. Needs the admin key. */
  update_key: {
    args: {
      key_id: string;
      /** A label for people */
      name?: string;
      policy?: {
        /** For operations with no rule Default: "allow". */
        default?: "allow" | "deny";
        /** Rules by operation name; `any_code` covers every operation that runs code, and `call_tool:NAME` one tool */
        operations?: Record<string, {
          /** Without one, the broader rule decides, or else the call is allowed */
          action?: "allow" | "deny" | "approve";
          /** Told to a caller who is denied */
          reason?: string;
          rate?: {
            /** Calls allowed */
            max: number;
            /** In any span of this many seconds */
            per_s: number;
          };
          /** How long to wait for approval */
          timeout_s?: number;
        }>;
      };
      /** The profiles that it may use; the first is its default */
      profiles?: string[];
      quotas?: {
        /** Live sandboxes and jobs */
        sandboxes?: number;
        /** The sum of their memory limits */
        memory_mb?: number;
        /** The sum of their disk limits; also the total size of the key's workspaces */
        disk_mb?: number;
        /** A budget of CPU seconds, for all its sandboxes and jobs */
        cpu_s?: number;
        /** When that budget starts again: each day or month in UTC. The default, ever, is one budget for all time */
        cpu_per?: "ever" | "day" | "month";
      };
      /** From this date or time on, the key is refused */
      expires_at?: string;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: ChangedKey;
    event: never;
    downloads: false;
  };
  /** Change a sandbox's lifetime, idle time or labels. */
  update_sandbox: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** It ends this long from now, busy or not. */
      ttl_s?: number;
      /** It falls asleep after this long with no call or task; 0 means never. Setting idle_s without it sets it to 0. */
      sleep_s?: number;
      /** It ends after this long with no call or task; 0 means never. */
      idle_s?: number;
      /** Replaces the labels. */
      metadata?: Record<string, string>;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Sandbox;
    event: never;
    downloads: false;
  };
  /** Have the broker check every signature and link of its audit log. Needs the admin key. */
  verify_audit: {
    args: object;
    reply: Verification;
    event: VerificationProgressEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Follow a context's cells, whoever runs them, without waking the sandbox or keeping it awake. */
  watch_cells: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "python". */
      context_id?: string;
    };
    reply: Record<string, unknown>;
    event: ContextsEvent | CellsEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Follow sandboxes, their use of CPU and memory, calls and approvals as they happen. */
  watch_events: {
    args: object;
    reply: Record<string, unknown>;
    event: WatchingEvent | SandboxEvent | UsageEvent | CallEvent | ApprovalEvent | EnvironmentEvent | MissedEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Follow a folder as NDJSON: one {type: watching}, then {type: change, kind, path} for each change. */
  watch_files: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Default: "". */
      path?: string;
      recursive?: boolean;
      /** Without it, until the client leaves. */
      timeout_s?: number;
    };
    reply: {
      changes: number;
    };
    event: WatchingEvent | ChangeEvent | KeepaliveEvent | SkippedEvent;
    downloads: false;
  };
  /** Write a file, making its folders. The old content stays until the new is whole. */
  write_file: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      /** Relative to the workspace, or absolute. */
      path: string;
      content?: string;
      /** Default: "utf8". */
      encoding?: "utf8" | "base64";
      /** Permission bits, in decimal: 493 is rwxr-xr-x. Without it, those of the file that is replaced. */
      mode?: number;
      /** Extended attributes, named without "user.". */
      attributes?: Record<string, string>;
    };
    reply: WrittenFile;
    event: never;
    downloads: false;
  };
  /** Send input to a process's stdin or terminal. */
  write_process: {
    args: {
      /** Default: "default". */
      sandbox_id?: string;
      pid: number;
      text?: string;
      base64?: string;
      /** Closes its stdin afterwards. */
      close?: boolean;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: undefined;
    event: never;
    downloads: false;
  };
  /** Send input to a background command with keep_stdin_open, and get what it prints next. */
  write_task: {
    args: {
      task_id: string;
      /** Default: "default". */
      sandbox_id?: string;
      stdout_offset?: number;
      stderr_offset?: number;
      /** The most to return of each stream. */
      max_bytes?: number;
      /** End a line with \n. */
      text?: string;
      /** Then end its input. */
      close?: boolean;
      /** Wait this long for it to print more or end. Default: 2. */
      wait_s?: number;
      /** Recorded in the audit log. */
      agent_id?: string;
    };
    reply: Task;
    event: never;
    downloads: false;
  };
}

/** Each operation's method and route, and where its arguments go. */
export const routes = {
  answer_tool_call: ["POST", "/v1/sandboxes/{sandbox_id}/tool_calls/{call_id}", "json"],
  approve_call: ["POST", "/v1/approvals/{approval_id}/approve", "json"],
  cancel_call: ["DELETE", "/v1/calls/{idempotency_key}", "query"],
  checkpoint: ["POST", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/checkpoints", "json"],
  close_port: ["DELETE", "/v1/sandboxes/{sandbox_id}/ports/{port}", "query"],
  create_context: ["POST", "/v1/sandboxes/{sandbox_id}/contexts", "json"],
  create_environment: ["POST", "/v1/environments", "json"],
  create_key: ["POST", "/v1/keys", "json"],
  create_link: ["POST", "/v1/sandboxes/{sandbox_id}/links", "json"],
  create_sandbox: ["POST", "/v1/sandboxes", "json"],
  create_session: ["POST", "/v1/sessions", "json"],
  create_snapshot: ["POST", "/v1/sandboxes/{sandbox_id}/snapshots", "json"],
  delete_checkpoint: ["DELETE", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/checkpoints/{checkpoint_id}", "query"],
  delete_context: ["DELETE", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}", "query"],
  delete_environment: ["DELETE", "/v1/environments/{name}", "query"],
  delete_file: ["DELETE", "/v1/sandboxes/{sandbox_id}/files/{path}", "query"],
  delete_sandbox: ["DELETE", "/v1/sandboxes/{sandbox_id}", "query"],
  delete_session: ["DELETE", "/v1/sessions/{session_id}", "query"],
  delete_snapshot: ["DELETE", "/v1/snapshots/{snapshot_id}", "query"],
  delete_workspace: ["DELETE", "/v1/workspaces/{name}", "query"],
  deny_call: ["POST", "/v1/approvals/{approval_id}/deny", "json"],
  edit_file: ["POST", "/v1/sandboxes/{sandbox_id}/edit", "json"],
  exec_command: ["POST", "/v1/sandboxes/{sandbox_id}/exec", "json"],
  export_audit: ["GET", "/v1/audit/export", "query"],
  export_snapshot: ["GET", "/v1/snapshots/{snapshot_id}/export", "query"],
  expose_port: ["POST", "/v1/sandboxes/{sandbox_id}/ports", "json"],
  follow_process: ["GET", "/v1/sandboxes/{sandbox_id}/processes/{pid}", "query"],
  fork_context: ["POST", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/fork", "json"],
  fork_sandbox: ["POST", "/v1/sandboxes/{sandbox_id}/fork", "json"],
  get_activity: ["GET", "/v1/activity", "query"],
  get_approval: ["GET", "/v1/approvals/{approval_id}", "query"],
  get_context: ["GET", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}", "query"],
  get_environment: ["GET", "/v1/environments/{name}", "query"],
  get_job: ["GET", "/v1/jobs/{job_id}", "query"],
  get_key: ["GET", "/v1/keys/{key_id}", "query"],
  get_me: ["GET", "/v1/me", "query"],
  get_notebook: ["GET", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/notebook", "query"],
  get_public_key: ["GET", "/v1/audit/public-key", "query"],
  get_receipt: ["GET", "/v1/receipts/{run_id}", "query"],
  get_sandbox: ["GET", "/v1/sandboxes/{sandbox_id}", "query"],
  get_sandbox_metrics: ["GET", "/v1/sandboxes/{sandbox_id}/metrics", "query"],
  get_snapshot: ["GET", "/v1/snapshots/{snapshot_id}", "query"],
  get_task: ["GET", "/v1/sandboxes/{sandbox_id}/tasks/{task_id}", "query"],
  get_transcript: ["GET", "/v1/transcripts/{run_id}", "query"],
  get_usage: ["GET", "/v1/audit/usage", "query"],
  import_snapshot: ["POST", "/v1/snapshots/import", "bytes"],
  interrupt_context: ["POST", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/interrupt", "json"],
  kill_job: ["DELETE", "/v1/jobs/{job_id}", "query"],
  kill_task: ["DELETE", "/v1/sandboxes/{sandbox_id}/tasks/{task_id}", "query"],
  list_approvals: ["GET", "/v1/approvals", "query"],
  list_audit: ["GET", "/v1/audit", "query"],
  list_checkpoints: ["GET", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/checkpoints", "query"],
  list_contexts: ["GET", "/v1/sandboxes/{sandbox_id}/contexts", "query"],
  list_environments: ["GET", "/v1/environments", "query"],
  list_files: ["GET", "/v1/sandboxes/{sandbox_id}/folders/{path}", "query"],
  list_jobs: ["GET", "/v1/jobs", "query"],
  list_keys: ["GET", "/v1/keys", "query"],
  list_languages: ["GET", "/v1/languages", "query"],
  list_ports: ["GET", "/v1/sandboxes/{sandbox_id}/ports", "query"],
  list_processes: ["GET", "/v1/sandboxes/{sandbox_id}/processes", "query"],
  list_profiles: ["GET", "/v1/profiles", "query"],
  list_sandboxes: ["GET", "/v1/sandboxes", "query"],
  list_snapshots: ["GET", "/v1/snapshots", "query"],
  list_tasks: ["GET", "/v1/sandboxes/{sandbox_id}/tasks", "query"],
  list_variables: ["GET", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/variables", "query"],
  list_waiting: ["GET", "/v1/waiting", "query"],
  list_workspaces: ["GET", "/v1/workspaces", "query"],
  make_folder: ["PUT", "/v1/sandboxes/{sandbox_id}/folders/{path}", "json"],
  make_symlink: ["POST", "/v1/sandboxes/{sandbox_id}/symlinks", "json"],
  move_file: ["POST", "/v1/sandboxes/{sandbox_id}/move", "json"],
  pause_sandbox: ["POST", "/v1/sandboxes/{sandbox_id}/pause", "json"],
  read_archive: ["GET", "/v1/sandboxes/{sandbox_id}/archive/{path}", "query"],
  read_file: ["GET", "/v1/sandboxes/{sandbox_id}/files/{path}", "query"],
  reload_config: ["POST", "/v1/reload", "json"],
  resize_process: ["POST", "/v1/sandboxes/{sandbox_id}/processes/{pid}/resize", "json"],
  restart_context: ["POST", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/restart", "json"],
  restore_context: ["POST", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/restore", "json"],
  restore_snapshot: ["POST", "/v1/sandboxes/{sandbox_id}/restore", "json"],
  resume_sandbox: ["POST", "/v1/sandboxes/{sandbox_id}/resume", "json"],
  revoke_key: ["DELETE", "/v1/keys/{key_id}", "query"],
  rollback: ["POST", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/rollback", "json"],
  rotate_key: ["POST", "/v1/keys/{key_id}/rotate", "json"],
  run_code: ["POST", "/v1/sandboxes/{sandbox_id}/run", "json"],
  run_job: ["POST", "/v1/jobs", "json"],
  search_files: ["GET", "/v1/sandboxes/{sandbox_id}/search", "query"],
  signal_process: ["POST", "/v1/sandboxes/{sandbox_id}/processes/{pid}/signal", "json"],
  sleep_sandbox: ["POST", "/v1/sandboxes/{sandbox_id}/sleep", "json"],
  start_process: ["POST", "/v1/sandboxes/{sandbox_id}/processes", "json"],
  stat_file: ["GET", "/v1/sandboxes/{sandbox_id}/stat/{path}", "query"],
  update_key: ["PATCH", "/v1/keys/{key_id}", "json"],
  update_sandbox: ["PATCH", "/v1/sandboxes/{sandbox_id}", "json"],
  verify_audit: ["GET", "/v1/audit/verification", "query"],
  watch_cells: ["GET", "/v1/sandboxes/{sandbox_id}/contexts/{context_id}/cells", "query"],
  watch_events: ["GET", "/v1/events", "query"],
  watch_files: ["GET", "/v1/sandboxes/{sandbox_id}/watch/{path}", "query"],
  write_file: ["PUT", "/v1/sandboxes/{sandbox_id}/files/{path}", "bytes"],
  write_process: ["POST", "/v1/sandboxes/{sandbox_id}/processes/{pid}/input", "json"],
  write_task: ["POST", "/v1/sandboxes/{sandbox_id}/tasks/{task_id}/input", "json"],
} as const;
