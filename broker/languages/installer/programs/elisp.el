(let ((n (string-to-number (read-from-minibuffer ""))))
  (princ (format "%d\n" (1+ (* n n)))))
