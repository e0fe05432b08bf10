# Starts IRkernel, changed so that a cell answers as a Python cell does: output as it comes, the last value as the
# main result, and errors with a name and a plain message.
local({
  kernel <- IRkernel:::Kernel$new(connection_file = commandArgs(trailingOnly = TRUE)[[1]])
  executor <- kernel$executor
  send <- executor$send_response
  handle_value <- executor$handle_value
  handle_error <- executor$handle_error
  ask_for_line <- executor$readline
  held_value <- NULL
  shown_object <- NULL
  thrown <- NULL

  replace_method <- function(name, method) assign(name, method, envir = as.environment(executor))
  replace_in_base <- function(name, value) {
    unlockBinding(name, baseenv())
    assign(name, value, envir = baseenv())
    lockBinding(name, baseenv())
  }

  # evaluate holds printed text back until a top-level expression ends, so a loop that times out would lose all of it.
  plain_sink <- base::sink
  replace_in_base("sink", function(file = NULL, append = FALSE, type = c("output", "message"), split = FALSE) {
    for_cell <- sink.number() == 0 && identical(topenv(parent.frame()), asNamespace("evaluate"))
    plain_sink(file, append, type, split || (for_cell && match.arg(type) == "output"))
  })

  # R cannot change its descriptor 0, so what would read that reads a file with the call's stdin.
  input_path <- tempfile()
  console <- NULL
  plain_file <- base::file
  replace_in_base("file", function(description = "", ...) {
    is_stdin <- identical(description, "stdin") || identical(description, "/dev/stdin")
    plain_file(if (is_stdin) input_path else description, ...)
  })
  replace_in_base("stdin", function() {
    if (is.null(console)) console <<- plain_file(input_path, "r")
    console
  })
  # A command that R writes to has a pipe in place of /dev/null, and keeps it.
  redirected <- function(command) {
    if (!isTRUE(file.size(input_path) > 0)) return(command)
    paste0("[ -p /dev/stdin ] || exec <", shQuote(input_path), "; ", command)
  }
  plain_system <- base::system
  plain_system2 <- base::system2
  plain_pipe <- base::pipe
  replace_in_base("system", function(command, ..., input = NULL) {
    plain_system(if (is.null(input)) redirected(command) else command, ..., input = input)
  })
  replace_in_base("system2", function(..., env = character()) plain_system2(..., env = c(redirected(NULL), env)))
  replace_in_base("pipe", function(description, ...) plain_pipe(redirected(description), ...))
  set_stdin <- function(text) {
    if (!is.null(console)) try(close(console), silent = TRUE)
    console <<- NULL
    # A command may have emptied /tmp, and IRkernel needs this folder too.
    input_path <<- file.path(tempdir(check = TRUE), basename(input_path))
    try(cat(text, file = input_path), silent = TRUE)
  }

  replace_method("handle_value", function(obj, visible) {
    shown_object <<- list(obj)
    on.exit(shown_object <<- NULL)
    handle_value(obj, visible)
  })
  replace_method("handle_message", function(o) cat(conditionMessage(o), file = stderr()))
  replace_method("handle_warning", function(o) cat("Warning: ", conditionMessage(o), "\n", sep = "", file = stderr()))
  replace_method("handle_error", function(e) {
    thrown <<- e
    if (!inherits(e, "SystemExit") || e$status != 0) handle_error(e)
    # evaluate would go on with the rest of the line. Only an interrupt gets past it.
    signalCondition(structure(list(), class = c("interrupt", "condition")))
  })
  # IRkernel would wait for an answer even from a caller that has said it has none.
  replace_method("readline", function(prompt = "") {
    request <- executor$current_request
    if (!is.null(request$metadata$cellblock$stdin)) return(c(readLines(stdin(), 1, warn = FALSE), "")[[1]])
    if (isTRUE(request$content$allow_stdin)) ask_for_line(prompt) else ""
  })
  # IRkernel's quit() lets the rest of the cell run, and forgets the status.
  replace_method("quit", function(save = "default", status = 0, runLast = TRUE) {
    stop(errorCondition(paste("exit status", status), status = status, class = "SystemExit"))
  })

  describe_error <- function(content) {
    name <- class(thrown)[[1]]
    content$ename <- if (name == "simpleError") "Error" else name
    content$evalue <- conditionMessage(thrown)
    content$traceback <- Filter(function(call) !grepl("^[0-9]+\\. \\.handleSimpleError", call), content$traceback)
    content
  }

  release_value <- function(type, request) {
    if (is.null(held_value)) return()
    if (type == "execute_result") held_value$execution_count <- executor$execution_count
    send(type, request, "iopub", held_value)
    held_value <<- NULL
  }

  hold_value <- function(content, request) {
    release_value("display_data", request)
    is_plain <- !is.object(shown_object[[1]]) && is.null(dim(shown_object[[1]]))
    if (is_plain) content$data <- content$data["text/plain"]
    held_value <<- content
  }

  executor$send_response <- function(type, request, channel, content) {
    if (type == "stream" && content$name == "stdout") return()
    if (type == "display_data" && !is.null(shown_object)) return(hold_value(content, request))
    if (type == "execute_input") {
      thrown <<- NULL
      set_stdin(request$metadata$cellblock$stdin)
    }
    if (type == "execute_reply" && !is.null(thrown)) {
      content <- c(list(status = if (length(executor$err)) "error" else "ok"), content["execution_count"], executor$err)
    }
    if (type == "execute_reply") release_value(if (content$status == "ok") "execute_result" else "display_data", request)
    if (!is.null(content$ename) && !is.null(thrown)) content <- describe_error(content)
    send(type, request, channel, content)
  }
  # The broker sends one cell at a time, so whatever waits after a failure is meant to run.
  executor$abort_queued_messages <- function() NULL

  options(jupyter.display_mimetypes = c("text/plain", "text/html", "application/json", "image/png"))
  source("/opt/cellblock/languages/r_saves.R", local = TRUE)
  options(cellblock.saves = make_saves(executor))
  kernel$run()
})
