import java.util.Scanner;

public class Square {
    public static void main(String[] args) {
        long n = new Scanner(System.in).nextLong();
        System.out.println(n * n + 1);
    }
}
