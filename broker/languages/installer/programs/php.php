<?php
$n = (int) fgets(STDIN);
echo $n * $n + 1, "\n";
