n = read_line.to_i64
puts n * n + 1
