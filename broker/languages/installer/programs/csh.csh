set n = $<
@ m = $n * $n + 1
echo $m
