read n
math "$n * $n + 1"
