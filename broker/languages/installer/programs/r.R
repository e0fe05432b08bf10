n <- as.integer(readLines("stdin"))
cat(n * n + 1L, "\n", sep = "")
