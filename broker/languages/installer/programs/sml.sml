val n = valOf (Int.fromString (valOf (TextIO.inputLine TextIO.stdIn)));
print (Int.toString (n * n + 1) ^ "\n");
