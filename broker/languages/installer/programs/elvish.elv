var n = (read-line)
echo (+ (* $n $n) 1)
