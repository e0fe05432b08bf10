my $n = $*IN.get.Int;
say $n² + 1;
