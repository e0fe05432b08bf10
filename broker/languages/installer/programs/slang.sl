variable line;
() = fgets(&line, stdin);
variable n = atoi(line);
() = printf("%d\n", n * n + 1);
