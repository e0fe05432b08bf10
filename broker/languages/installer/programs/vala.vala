void main () {
    var n = int.parse (stdin.read_line ());
    stdout.printf ("%d\n", n * n + 1);
}
