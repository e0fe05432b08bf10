n = eval(readstr("/dev/stdin")[1]);
print(n^2 + 1);
quit
