import type { ErrorCode } from "./generated.js";

/** The base of this library's errors. Code that fails in a sandbox throws nothing here: see `run.error`. */
export class CellblockError extends Error {
  override name = "CellblockError";
}

/** The broker could not be reached, or went away and did not come back in time. The call may have run. */
export class ConnectionError extends CellblockError {
  override name = "ConnectionError";
}

/** The broker refused the call. Unless the message says otherwise, nothing was run. */
export class ApiError extends CellblockError {
  override name = "ApiError";

  constructor(
    message: string,
    readonly code: ErrorCode | (string & {}),
    /** Undefined for a task that failed to start, since no request was refused. */
    readonly status?: number,
    readonly retryAfterS?: number,
  ) {
    super(message);
  }
}

/** The key is missing, wrong or revoked, or its policy forbids the call. */
export class AccessError extends ApiError {
  override name = "AccessError";
}

/** The sandbox, file or other thing does not exist, or has ended. */
export class NotFoundError extends ApiError {
  override name = "NotFoundError";
}

/** A rate, a quota or the broker is at its limit. The same call may succeed later. */
export class BusyError extends ApiError {
  override name = "BusyError";
}

/** The call may have run, in whole or in part, but its reply is gone. It was not run again. */
export class OutcomeLostError extends ApiError {
  override name = "OutcomeLostError";
}
