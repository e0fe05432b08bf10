program square
  integer :: n
  read *, n
  print '(i0)', n * n + 1
end program square
