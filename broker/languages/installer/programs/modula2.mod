MODULE main;
FROM NumberIO IMPORT ReadCard, WriteCard;
FROM StrIO IMPORT WriteLn;
VAR n: CARDINAL;
BEGIN
  ReadCard(n);
  WriteCard(n * n + 1, 0);
  WriteLn
END main.
