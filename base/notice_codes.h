/* notice_codes.h: every notice's code, who may send it, and what it means. A new notice is one row here.
 * Define NOTICE before including it. */
/* clang-format off */
NOTICE(SANDBOX_REPLACED, "sandbox_replaced", BROKER, "The default sandbox had ended, and this is a new one.")
NOTICE(KEY_STOPPED, "key_stopped", BROKER, "Running code was stopped, as its key expired or used up its CPU budget.")
NOTICE(KEY_NAME_SHARED, "key_name_shared", BROKER, "Another key in force has this name, so commands need the id.")
NOTICE(KEY_PROFILE_MISSING, "key_profile_missing", BROKER, "A key names a profile that is no longer configured.")
NOTICE(PROFILE_OUTDATED, "profile_outdated", BROKER, "Live sandboxes still have a profile that a reload has changed.")
NOTICE(APPROVAL_NEEDED, "approval_needed", BROKER, "The work in the background starts only if an admin approves it.")
NOTICE(CONTEXT_STARTED, "context_started", BROKER, "The call made a new context, with no variables.")
NOTICE(VARIABLES_LOST, "variables_lost", BROKER, "The kernel ended before this call, and its variables are gone.")
NOTICE(FRONTEND_RAN_CELLS, "frontend_ran_cells", BROKER,
       "Someone ran cells in this context from an attached frontend.")
NOTICE(OUTPUT_BETWEEN_CALLS, "output_between_calls", BROKER, "Output that arrived while no call was running.")
NOTICE(ENV_NEEDS_RESTART, "env_needs_restart", BROKER,
       "A change of environment takes full effect only after a restart.")
NOTICE(RESULTS_LEFT_OUT, "results_left_out", BROKER, "Results past the limit on their total size were left out.")
NOTICE(MESSAGE_DROPPED, "message_dropped", BROKER,
       "A message from the kernel was too large or malformed, and was dropped.")
NOTICE(OUTPUT_MISSING, "output_missing", BROKER, "Output came faster than it could be read, and some may be missing.")
NOTICE(REPLY_LOST, "reply_lost", BROKER, "The kernel's reply was lost, so the cell may have failed.")
NOTICE(PROCESS_OUT_OF_MEMORY, "process_out_of_memory", BROKER, "The sandbox's memory limit killed a process.")
NOTICE(DISK_LIMIT_EXCEEDED, "disk_limit_exceeded", BROKER,
       "The workspace grew past its limit, so the sandbox's processes were killed.")
NOTICE(COMMAND_KILLED, "command_killed", BROKER, "The command was killed because its sandbox ended.")
NOTICE(NO_NETWORK, "no_network", BROKER, "The code tried to connect, and the sandbox has no network.")
NOTICE(PROXY_REQUIRED, "proxy_required", BROKER, "The code tried to connect directly, and must use the proxy.")
NOTICE(CONNECTION_REFUSED, "connection_refused", BROKER, "The sandbox's network rules refused a connection.")
NOTICE(PORT_LISTENING, "port_listening", BROKER, "A new port listens in the sandbox, and can be exposed.")
NOTICE(ROLLED_BACK, "rolled_back", BROKER, "The cell failed, and the variables were rolled back.")
NOTICE(FILES_ROLLED_BACK, "files_rolled_back", BROKER, "The cell failed, and the workspace was rolled back.")
NOTICE(FILES_NOT_ROLLED_BACK, "files_not_rolled_back", BROKER,
       "The cell failed, and the workspace could not be rolled back in full.")
NOTICE(ROLLBACK_FAILED, "rollback_failed", BROKER,
       "The cell failed, and its variables could not be rolled back and are lost.")
NOTICE(ROLLBACK_UNAVAILABLE, "rollback_unavailable", BROKER,
       "The cell ran without the protection of rollback_on_error.")
NOTICE(CHECKPOINT_LOST, "checkpoint_lost", BROKER, "A checkpoint's process was killed.")
NOTICE(SAVE_FAILED, "save_failed", BROKER, "An automatic save failed. Any earlier one is kept.")
NOTICE(KERNEL_RECOVERED, "kernel_recovered", BROKER, "The kernel ended between calls, and a new one has its variables.")
NOTICE(NOT_SAVED, "not_saved", BROKER, "A snapshot or a fork lacks some variables or files.")
NOTICE(LEFT_BEHIND, "left_behind", BROKER,
       "The sandbox came back from disk without some tasks, checkpoints, programs, files or contexts.")
NOTICE(FILES_OUTDATED, "files_outdated", BROKER, "Calls ran after the last save, and their changes to files are lost.")
NOTICE(RESTORE_AVAILABLE, "restore_available", BROKER, "The context is empty, and restore_context has an older save.")
NOTICE(NOT_RESTORED, "not_restored", BROKER, "The context came back from a save without some variables.")
NOTICE(RESTORED_WITH_CHANGES, "restored_with_changes", BROKER,
       "Variables came back under other versions of Python or its packages, or as copies.")
NOTICE(LOAD_FAILED, "load_failed", BROKER, "A context's saved variables or history could not be loaded.")
NOTICE(FILE_NOT_UTF8, "file_not_utf8", BROKER, "The file is not UTF-8, and some bytes were replaced.")
NOTICE(FILE_NOT_TEXT, "file_not_text", BROKER, "The file is neither text nor an image.")
NOTICE(IMAGE_TOO_LARGE, "image_too_large", BROKER, "The image is too large to return.")
NOTICE(OFFSET_PAST_END, "offset_past_end", BROKER, "The offset or the line lies past the end of the file.")
NOTICE(LINE_CUT, "line_cut", BROKER, "A line is longer than a page.")
NOTICE(SEARCH_INCOMPLETE, "search_incomplete", BROKER, "A search ran out of time, or passed over some files or lines.")
NOTICE(POLICY_LOOPHOLE, "policy_loophole", BROKER, "The key's policy can be got around.")
NOTICE(RESULT_TOO_LARGE, "result_too_large", KERNEL,
       "One format of a result was over the size limit, and was left out.")
NOTICE(SHELL_COMMAND_FAILED, "shell_command_failed", KERNEL, "A shell command in the cell failed.")
NOTICE(PACKAGE_NEEDS_RESTART, "package_needs_restart", KERNEL,
       "Another version of an installed package is already loaded.")
NOTICE(PACKAGE_SHADOWED, "package_shadowed", KERNEL, "A package in the workspace hides the environment's own.")
NOTICE(PACKAGE_MISSING, "package_missing", KERNEL, "An import failed, and this is how the package can be had.")
NOTICE(CHART_NOT_DRAWN, "chart_not_drawn", KERNEL, "A chart has no picture, and may have been saved as HTML instead.")
NOTICE(DISPLAYS_LEFT_OUT, "displays_left_out", KERNEL, "The cell's displays filled the reply, and the rest were not sent.")
NOTICE(FORK_SHARES_FILES, "fork_shares_files", KERNEL, "Files are open for writing in both the copy and the original.")
NOTICE(FORK_SHARES_SOCKETS, "fork_shares_sockets", KERNEL, "Open sockets are shared by the copy and the original.")
NOTICE(FORK_SHARES_PIPES, "fork_shares_pipes", KERNEL,
       "Pipes and multiprocessing queues are shared by the copy and the original.")
NOTICE(FORK_SHARES_MEMORY, "fork_shares_memory", KERNEL, "Shared memory and writable memory maps are not copied.")
NOTICE(FORK_REPEATS_TASKS, "fork_repeats_tasks", KERNEL,
       "Pending asyncio tasks go on in both the copy and the original.")
NOTICE(FORK_LEAVES_WORKERS, "fork_leaves_workers", KERNEL, "Child processes or pools stay with the original.")
NOTICE(KERNEL_MESSAGE, "kernel_message", KERNEL, "Anything else that a kernel says.")
