class Main {
  static function main() {
    var n = Std.parseInt(Sys.stdin().readLine());
    Sys.println(n * n + 1);
  }
}
