#lang racket/base
(define n (read))
(displayln (add1 (* n n)))
