n = $stdin.gets.to_i
puts n * n + 1
