import type { api } from "cellblock";
import { Package, Plus, Trash2 } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { epoch, type BrokerEvent } from "../broker/live";
import { after, useQuery } from "../broker/query";
import { call, isAdmin } from "../broker/session";
import { Check, confirm, Field, type Fields, Form, show } from "../ui/dialog";
import { bytes, count, moment } from "../ui/format";
import { Badge, Button, Empty, Facts, Filter, filterOf, Heading, Loaded, Loading, Problem, Table } from "../ui/parts";
import { go, linkTo, place, setting } from "../ui/place";

const LOG_CHARACTERS = 256 * 1024;

const isAboutEnvironments = (event: BrokerEvent) =>
  event.type === "environment" || after("create_environment", "delete_environment").when(event);

function State({ state }: Pick<api.Environment, "state">) {
  return (
    <Badge tone={({ building: "info", ready: "good", failed: "bad" } as const)[state]} pulses={state === "building"}>
      {state}
    </Badge>
  );
}

function NewEnvironment() {
  async function submit(fields: Fields): Promise<void> {
    const file = fields.data.get("file") as File;
    const { name } = await call("create_environment", {
      name: fields.text("name") ?? "",
      packages: fields
        .text("packages")
        ?.split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
      files: file.name ? [{ name: file.name, content: await textOf(file) }] : undefined,
      conda: !!fields.text("conda") || undefined,
      python: fields.text("python"),
      image: fields.text("image"),
    });
    go(linkTo(["environments", name]));
  }
  return (
    <Form title="New environment" verb="Build" wide submit={submit}>
      <div class="pair">
        <Field label="Name" hint="“data” alone builds the usual set for analysis.">
          <input name="name" required autocomplete="off" />
        </Field>
        <Field label="Python version">
          <input name="python" placeholder="The host's" autocomplete="off" />
        </Field>
      </div>
      <Field label="Packages" hint="One on each line.">
        <textarea name="packages" class="mono" rows={4} spellcheck={false} placeholder={"polars\nscikit-learn>=1.5"} />
      </Field>
      <Check name="conda">Install from conda-forge</Check>
      <div class="pair">
        <Field label="Or a file" hint="requirements.txt, pyproject.toml or environment.yml">
          <input name="file" type="file" />
        </Field>
        <Field label="Or a container image">
          <input name="image" placeholder="docker://…" autocomplete="off" />
        </Field>
      </div>
    </Form>
  );
}

/** PowerShell saves `pip freeze` as UTF-16. */
async function textOf(file: File): Promise<string> {
  const content = new Uint8Array(await file.arrayBuffer());
  return new TextDecoder(content[0] === 0xff ? "utf-16le" : content[0] === 0xfe ? "utf-16be" : "utf-8").decode(content);
}

function askToDelete(name: string): void {
  confirm(`Delete ${name}?`, "Delete", "No new sandbox can use it, and a build that is under way stops.", async () => {
    await call("delete_environment", { name });
    go(linkTo(["environments"]));
  });
}

/** While it is being built, each request waits a moment for the end, and brings what the log has gained. */
function useEnvironment(name: string): { environment?: api.Environment; error?: Error } {
  const [state, setState] = useState({});
  useEffect(() => {
    const stop = new AbortController();
    async function followBuild(): Promise<void> {
      let environment = await call("get_environment", { name }, { signal: stop.signal });
      for (setState({ environment }); environment.state === "building"; setState({ environment })) {
        const next = await call(
          "get_environment",
          { name, wait_s: 0.5, log_from: environment.log_end },
          { signal: stop.signal },
        );
        environment = { ...next, log: (environment.log + next.log).slice(-LOG_CHARACTERS) };
      }
    }
    followBuild().catch((error: Error) => stop.signal.aborted || setState({ error }));
    return () => stop.abort();
  }, [name, epoch.value]);
  return state;
}

function BuildLog({ log }: { log: string }) {
  const element = useRef<HTMLPreElement>(null);
  useEffect(() => element.current?.scrollTo(0, element.current.scrollHeight), [log]);
  return (
    <section class="stack">
      <h2>Build log</h2>
      <pre ref={element} class="card log" role="log" aria-live="off" tabIndex={0}>
        {log}
      </pre>
    </section>
  );
}

function OneEnvironment({ name }: { name: string }) {
  const { environment, error } = useEnvironment(name);
  if (!environment) return <div class="page">{error ? <Problem message={error.message} /> : <Loading />}</div>;
  const { state, cause, kind, python, size_bytes, created_at, log, packages } = environment;
  const matches = filterOf(setting("q"));
  return (
    <div class="page">
      <Heading
        title={
          <>
            {name} <State state={state} />
          </>
        }
      >
        {isAdmin.value && (
          <Button icon={Trash2} action={() => askToDelete(name)}>
            Delete
          </Button>
        )}
      </Heading>
      {cause && <Problem message={cause} />}
      {state === "ready" && (
        <section class="card stack">
          <Facts
            of={{
              Kind: kind,
              Python: python,
              Size: size_bytes && bytes(size_bytes),
              Built: created_at && moment(created_at),
            }}
          />
        </section>
      )}
      {log && <BuildLog log={log} />}
      {packages.length > 0 && (
        <section class="stack">
          <div class="row">
            <h2 class="grows">{count(packages.length, "package")}</h2>
            <Filter label="Filter packages" />
          </div>
          <ul class="card packages">
            {packages
              .filter((each) => matches(each.name))
              .map((each) => (
                <li key={each.name}>
                  {each.name} <span class="faint">{each.version}</span>
                </li>
              ))}
          </ul>
        </section>
      )}
    </div>
  );
}

function AllEnvironments() {
  const listed = useQuery(() => call("list_environments"), [], { when: isAboutEnvironments });
  return (
    <div class="page">
      <Heading title="Environments" about="Named sets of software that sandboxes can start with.">
        {isAdmin.value && (
          <Button kind="primary" icon={Plus} action={() => show(<NewEnvironment />)}>
            New environment
          </Button>
        )}
      </Heading>
      <Loaded query={listed}>
        {({ environments }) =>
          environments.length === 0 ? (
            <Empty icon={Package} title="No environments yet">
              <p>Sandboxes use the host's own Python and packages.</p>
            </Empty>
          ) : (
            <Table columns={["Name", "State", "Kind", "Python", ">Size", ">Built", ""]}>
              {environments.map(({ name, state, kind, python, size_bytes, created_at }) => (
                <tr key={name}>
                  <td>
                    <a href={linkTo(["environments", name])}>{name}</a>
                  </td>
                  <td>
                    <State state={state} />
                  </td>
                  <td>{kind}</td>
                  <td>{python}</td>
                  <td class="number">{size_bytes && bytes(size_bytes)}</td>
                  <td class="number faint">{created_at && moment(created_at)}</td>
                  <td class="actions">
                    {isAdmin.value && (
                      <Button icon={Trash2} label={`Delete ${name}`} action={() => askToDelete(name)} />
                    )}
                  </td>
                </tr>
              ))}
            </Table>
          )
        }
      </Loaded>
    </div>
  );
}

export function Environments() {
  const name = place.value.path[1];
  return name ? <OneEnvironment name={name} /> : <AllEnvironments />;
}
