int main()
{
    int n = (int)Stdio.stdin->gets();
    write("%d\n", n * n + 1);
    return 0;
}
