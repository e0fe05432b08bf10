(let N (in NIL (read))
   (prinl (inc (* N N))) )
