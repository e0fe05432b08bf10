/** What can be done to a context, and its variables. */
import type { api } from "cellblock";
import { BookOpen, Braces, Download, Flag, RotateCw, Square, Undo2 } from "lucide-preact";
import { useEffect } from "preact/hooks";
import { useQuery } from "../../broker/query";
import { call } from "../../broker/session";
import { confirm, Dialog, Field, type Fields, Form, show } from "../../ui/dialog";
import { moment, visible } from "../../ui/format";
import { Button, Loaded, Snippet } from "../../ui/parts";
import { change, setting } from "../../ui/place";
import { save } from "../../ui/save";
import { tell } from "../../ui/toasts";
import { report } from "./actions";

interface Target {
  sandbox_id: string;
  context_id: string;
}

export function NewContext({ sandbox }: { sandbox: api.Sandbox }) {
  const { sandbox_id, profile } = sandbox;
  const languages = useQuery(() => call("list_languages", { profile }), []).data?.languages ?? [];
  async function submit(fields: Fields): Promise<void> {
    const language = fields.text("language");
    const made = await call("create_context", { sandbox_id, language, context_id: fields.text("name") ?? language });
    change({ context: made.context_id });
  }
  return (
    <Form title="New context" verb="Start" submit={submit}>
      <p>A context is a kernel with its own variables. It shares the sandbox's files.</p>
      <div class="pair">
        <Field label="Language">
          <select name="language">
            <option>python</option>
            {languages.map(({ name, stateful }) => stateful && name !== "python" && <option key={name}>{name}</option>)}
          </select>
        </Field>
        <Field label="Name" hint="By default, the language's.">
          <input name="name" autocomplete="off" />
        </Field>
      </div>
    </Form>
  );
}

function RollBack({ target }: { target: Target }) {
  const listed = useQuery(() => call("list_checkpoints", target), []);
  const checkpoints = listed.data?.checkpoints.toReversed();
  if (checkpoints?.length === 0) {
    return (
      <Dialog title="Roll back">
        <p>This context has no checkpoint to go back to. Take one before a risky step.</p>
      </Dialog>
    );
  }
  async function submit(fields: Fields): Promise<void> {
    const done = await call("rollback", { ...target, checkpoint_id: fields.text("checkpoint") });
    report(`Rolled the variables ${done.files ? "and files " : ""}back to cell ${done.execution_count}.`, done);
  }
  return (
    <Form title="Roll back" verb="Roll back" danger submit={submit}>
      <p>The variables go back to what they were at a checkpoint. So do the files, if it has them.</p>
      <Loaded query={listed}>
        {() => (
          <Field label="Checkpoint">
            <select name="checkpoint">
              {checkpoints?.map(({ checkpoint_id, execution_count, created_at }) => (
                <option key={checkpoint_id} value={checkpoint_id}>
                  After cell {execution_count}, at {moment(created_at)}
                </option>
              ))}
            </select>
          </Field>
        )}
      </Loaded>
    </Form>
  );
}

function OpenInLab({ target }: { target: Target }) {
  const command = `cellblock attach ${target.sandbox_id}.${target.context_id} --lab`;
  return (
    <Dialog title="Open in JupyterLab" wide>
      <div class="stack">
        <p>
          JupyterLab runs on your own machine, and joins this very kernel with its history. On the broker's machine:
        </p>
        <Snippet text={command} />
        <p>From another:</p>
        <Snippet text={`CELLBLOCK_URL=${location.origin} CELLBLOCK_API_KEY=YOUR_KEY \\\n  ${command}`} />
      </div>
    </Dialog>
  );
}

export function ContextTools({ target, context }: { target: Target; context: api.Context }) {
  const isPython = context.language === "python";
  const showsVariables = !!setting("variables");
  const interrupt = async () => (await call("interrupt_context", target)).interrupted || tell("No cell was running.");
  const checkpoint = async () => report("Took a checkpoint of the variables.", await call("checkpoint", target));
  const download = async () =>
    save(`${target.context_id}.ipynb`, JSON.stringify(await call("get_notebook", target), null, 1));
  const restart = () =>
    confirm(
      `Restart ${target.context_id}?`,
      "Restart",
      "Its variables are lost, and the agent's next reply says so. Files stay.",
      () => call("restart_context", target),
    );
  return (
    <div class="row tools">
      <Button icon={Square} disabled={context.state !== "busy"} action={interrupt}>
        Interrupt
      </Button>
      <Button
        icon={Braces}
        disabled={!isPython}
        pressed={showsVariables}
        action={() => change({ variables: showsVariables ? null : "1" })}
      >
        Variables
      </Button>
      <Button icon={RotateCw} label="Restart" action={restart} />
      <Button icon={Flag} label="Take a checkpoint" disabled={!isPython} action={checkpoint} />
      <Button icon={Undo2} label="Roll back" disabled={!isPython} action={() => show(<RollBack target={target} />)} />
      <Button icon={BookOpen} label="Open in JupyterLab" action={() => show(<OpenInLab target={target} />)} />
      <Button icon={Download} label="Download as .ipynb" action={download} />
    </div>
  );
}

/** Listing them takes a turn in the context's queue, so it is done only while they are shown, and after a change. */
export function Variables({ target, change: lastChange }: { target: Target; change: unknown }) {
  const listed = useQuery((signal) => call("list_variables", { ...target, timeout_s: 3600 }, { signal }), [target]);
  useEffect(listed.reload, [lastChange]);
  return (
    <aside class="card variables" aria-label="Variables" tabIndex={0}>
      <Loaded query={listed}>
        {({ variables, truncated }) => (
          <>
            {variables.map(({ name, type, shape, length, preview }) => (
              <div key={name}>
                <b class="mono">{visible(name)}</b>
                <span class="faint">
                  {visible(type)} {shape ? shape.join(" × ") : length !== undefined && `of ${length}`}
                </span>
                <pre>{preview}</pre>
              </div>
            ))}
            {variables.length === 0 && <p class="none">No variables yet.</p>}
            {truncated && <p class="none">There are more than can be listed.</p>}
          </>
        )}
      </Loaded>
    </aside>
  );
}
