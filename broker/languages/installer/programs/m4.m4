define(`n', include(`/dev/stdin'))dnl
eval(n * n + 1)
