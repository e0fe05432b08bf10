program Square;
var n: Int64;
begin
  ReadLn(n);
  WriteLn(n * n + 1);
end.
