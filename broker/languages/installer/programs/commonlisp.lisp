(let ((n (read)))
  (format t "~d~%" (1+ (* n n))))
