input "" n
print n * n + 1
