my $n = <STDIN>;
print $n * $n + 1, "\n";
