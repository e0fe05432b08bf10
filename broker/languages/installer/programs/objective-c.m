#import <objc/Object.h>
#include <stdio.h>

@interface Square : Object
+ (long)of:(long)n;
@end

@implementation Square
+ (long)of:(long)n { return n * n; }
@end

int main(void) {
    long n;
    if (scanf("%ld", &n) == 1)
        printf("%ld\n", [Square of:n] + 1);
    return 0;
}
