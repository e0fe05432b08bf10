const n: number = Number(await new Response(Deno.stdin.readable).text());
console.log(n * n + 1);
