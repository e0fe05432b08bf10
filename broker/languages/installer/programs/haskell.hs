main :: IO ()
main = do
  n <- readLn :: IO Integer
  print (n * n + 1)
