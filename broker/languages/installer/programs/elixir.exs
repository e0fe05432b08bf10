n = IO.gets("") |> String.trim() |> String.to_integer()
IO.puts(n * n + 1)
