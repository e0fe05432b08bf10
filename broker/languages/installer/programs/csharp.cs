using System;

class Square {
    static void Main() {
        long n = long.Parse(Console.ReadLine());
        Console.WriteLine(n * n + 1);
    }
}
