import { render } from "preact";
import { App } from "./app";
import { signInFromLink } from "./broker/session";
import "./styles/index.css";

addEventListener("hashchange", () => void signInFromLink());
await signInFromLink();
render(<App />, document.body);
