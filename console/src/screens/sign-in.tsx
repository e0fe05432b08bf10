import { useState } from "preact/hooks";
import { signIn, signInProblem } from "../broker/session";
import { Field, Fields } from "../ui/dialog";
import { Problem, Snippet } from "../ui/parts";

export function SignIn() {
  const [isBusy, setBusy] = useState(false);
  function submit(form: HTMLFormElement): void {
    setBusy(true);
    signIn(new Fields(new FormData(form)).text("key") ?? "").catch((error: Error) => {
      signInProblem.value = error.message;
      setBusy(false);
    });
  }
  return (
    <main class="sign-in">
      <form
        class="card stack"
        method="post"
        onSubmit={(event) => {
          event.preventDefault();
          submit(event.currentTarget);
        }}
      >
        <h1 class="brand">
          <img src="/console/icon.svg" alt="" />
          cellblock
        </h1>
        <p>On the broker's machine, this opens the console signed in:</p>
        <Snippet text="cellblock console" />
        <Field label="Or paste an API key" hint="It is traded for a session of 12 hours, and is not kept.">
          <input name="key" type="password" autocomplete="off" required autofocus />
        </Field>
        {signInProblem.value && <Problem message={signInProblem.value} />}
        <button class="primary" aria-busy={isBusy}>
          Sign in
        </button>
      </form>
    </main>
  );
}
