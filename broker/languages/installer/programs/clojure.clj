(let [n (Long/parseLong (read-line))]
  (println (inc (* n n))))
