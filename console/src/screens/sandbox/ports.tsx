import type { api } from "cellblock";
import { ExternalLink, Globe, Plus, X } from "lucide-preact";
import { after, useQuery } from "../../broker/query";
import { call } from "../../broker/session";
import { Check, confirm, Field, Form, show } from "../../ui/dialog";
import { Badge, Button, CopyButton, Empty, Loaded, Table } from "../../ui/parts";

export function Ports({ sandbox: { sandbox_id } }: { sandbox: api.Sandbox }) {
  const listed = useQuery(() => call("list_ports", { sandbox_id }), [], after("expose_port", "close_port"));
  const form = (
    <Form
      title="Expose a port"
      verb="Expose"
      submit={(fields) =>
        call("expose_port", { sandbox_id, port: fields.number("port") ?? 0, public: !!fields.text("public") })
      }
    >
      <Field label="Port" hint="Where a server in the sandbox listens.">
        <input name="port" type="number" min={1} max={65535} required />
      </Field>
      <Check name="public">Let in anyone who has the address, with no token</Check>
    </Form>
  );
  const expose = (
    <Button kind="primary" icon={Plus} action={() => show(form)}>
      Expose a port
    </Button>
  );
  const close = (port: number) =>
    confirm(`Close port ${port}?`, "Close it", "Its link stops working, and open requests end.", () =>
      call("close_port", { sandbox_id, port }),
    );
  return (
    <Loaded query={listed}>
      {({ ports }) =>
        ports.length === 0 ? (
          <Empty icon={Globe} title="No port is exposed">
            <p>Exposing one gives a server in the sandbox an address of its own.</p>
            {expose}
          </Empty>
        ) : (
          <>
            <Table columns={["Port", "Address", "Access", ""]}>
              {ports.map(({ port, url, link, public: isPublic }) => (
                <tr key={port}>
                  <td class="mono">{port}</td>
                  <td class="widest clipped">
                    <a class="entry" href={link} target="_blank" rel="noopener noreferrer">
                      <ExternalLink />
                      {url}
                    </a>
                  </td>
                  <td>
                    <Badge tone={isPublic ? "warn" : "quiet"}>{isPublic ? "public" : "with its token"}</Badge>
                  </td>
                  <td class="actions">
                    <CopyButton text={link} />
                    <Button icon={X} label={`Close port ${port}`} action={() => close(port)} />
                  </td>
                </tr>
              ))}
            </Table>
            <div class="row">{expose}</div>
          </>
        )
      }
    </Loaded>
  );
}
