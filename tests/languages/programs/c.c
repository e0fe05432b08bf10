#include <stdio.h>

int main(void)
{
    char line[32];
    long n = 0;
    for (const char *at = fgets(line, sizeof line, stdin); at && *at >= '0'; at++)
        n = (n * 10) + (*at - '0');
    printf("%ld\n", (n * n) + 1);
    return 0;
}
