CREATE TABLE input (n INTEGER);
.import /dev/stdin input
SELECT n * n + 1 FROM input;
