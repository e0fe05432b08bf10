# Saves an R context's variables, and loads them into a new kernel. Read by r_kernel.R.
make_saves <- function(executor) {
  save_format <- 1L
  given_env <- as.list(Sys.getenv())
  given_options <- options()

  # The broker makes the pipe while its request is on the way.
  open_pipe <- function(path, mode) {
    deadline <- Sys.time() + 10
    while (!file.exists(path) && Sys.time() < deadline) Sys.sleep(0.002)
    stopifnot(file.exists(path))
    on.exit(unlink(path))
    file(path, mode, raw = TRUE)
  }

  # serialize() keeps a pointer's shell and not what it points to. Those in data frames and S4 classes are only caches.
  holds_pointer <- function(value) {
    if (is.data.frame(value) || methods::is(value, "classRepresentation") || methods::is(value, "genericFunction")) {
      return(FALSE)
    }
    found <- FALSE
    sink <- file("/dev/null", "wb", raw = TRUE)
    on.exit(close(sink))
    serialize(value, sink, xdr = FALSE, refhook = function(reference) {
      if (typeof(reference) == "externalptr" && !identical(reference, methods::new("externalptr"))) found <<- TRUE
      NULL
    })
    found
  }

  # Only what cells have changed, so that a new sandbox's own settings hold.
  changed <- function(now, given) {
    keys <- union(names(now), names(given))
    keys <- keys[!vapply(keys, function(key) identical(now[[key]], given[[key]]), TRUE)]
    sapply(keys, function(key) now[[key]], simplify = FALSE)
  }

  write_save <- function(pipe) {
    say <- function(...) {
      line <- jsonlite::toJSON(list(...), auto_unbox = TRUE, json_verbatim = TRUE)
      writeBin(charToRaw(enc2utf8(paste0(line, "\n"))), pipe)
    }
    say(event = "begun")
    variables <- list()
    for (name in ls(globalenv(), all.names = TRUE)) {
      type <- "binding"
      reason <- tryCatch({
        if (bindingIsActive(name, globalenv())) stop("it is an active binding")
        value <- mget(name, envir = globalenv())
        type <- class(value[[1]])[[1]]
        if (inherits(value[[1]], "connection")) stop("a connection cannot be saved")
        if (!startsWith(name, ".__") && holds_pointer(value[[1]])) stop("it points to memory outside R")
        variables[name] <- value
        NULL
      }, error = conditionMessage)
      if (!is.null(reason)) say(event = "lost", name = name, type = type, reason = substr(reason, 1, 300))
    }
    settings <- list(
      format = save_format, count = executor$execution_count, folder = getwd(), libraries = .libPaths(),
      packages = .packages(), env = changed(as.list(Sys.getenv()), given_env),
      options = Filter(is.atomic, changed(options(), given_options))
    )
    # One stream, so that an environment which several variables share is shared again.
    blob <- serialize(variables, NULL, xdr = FALSE)
    head <- serialize(settings, NULL, xdr = FALSE)
    say(event = "blob", size = structure(sprintf("%.0f", 0 + length(head) + length(blob)), class = "json"))
    writeBin(head, pipe)
    for (start in seq(1, length(blob), by = 2^24)) writeBin(blob[start:min(start + 2^24 - 1, length(blob))], pipe)
    say(event = "done")
  }

  # In a child that R never waits for, so that the next cell need not wait either.
  save <- function(path) {
    if (inherits(parallel:::mcfork(estranged = TRUE), "masterProcess")) {
      try(silent = TRUE, suppressWarnings({
        pipe <- open_pipe(path, "wb")
        try(write_save(pipe), silent = TRUE)
        close(pipe)
      }))
      tools::pskill(Sys.getpid(), tools::SIGKILL) # Any other way out would remove the kernel's temporary folder.
    }
    invisible()
  }

  load <- function(path) {
    pipe <- open_pipe(path, "rb")
    on.exit(close(pipe))
    settings <- unserialize(pipe)
    if (settings$format != save_format) stop("the save has a newer format")
    for (name in names(settings$env)) {
      if (is.null(settings$env[[name]])) Sys.unsetenv(name) else do.call(Sys.setenv, settings$env[name])
    }
    if (isTRUE(dir.exists(settings$folder))) setwd(settings$folder)
    .libPaths(settings$libraries)
    for (package in rev(settings$packages)) suppressMessages(library(package, character.only = TRUE))
    list2env(unserialize(pipe), globalenv())
    methods::cacheMetaData(globalenv())
    options(settings$options)
    executor$execution_count <- settings$count
    invisible()
  }

  list(save = save, load = load)
}
