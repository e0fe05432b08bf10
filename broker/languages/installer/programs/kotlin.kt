fun main(args: Array<String>) {
    val n = readLine()!!.trim().toLong()
    println(n * n + 1)
}
