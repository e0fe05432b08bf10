pull n
say n * n + 1
