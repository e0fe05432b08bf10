def n = System.in.newReader().readLine().toLong()
println n * n + 1
