(let ((n (read)))
  (display (+ (* n n) 1))
  (newline))
