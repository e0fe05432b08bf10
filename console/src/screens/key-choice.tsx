import { keyNames } from "../broker/live";
import { isAdmin } from "../broker/session";
import { change, setting } from "../ui/place";

/** Lets an admin choose whose things a screen shows. It is the URL's setting `key_id`. */
export function KeyChoice({ otherwise }: { otherwise: string }) {
  if (!isAdmin.value) return null;
  return (
    <select
      aria-label="Key"
      value={setting("key_id")}
      onChange={(event) => change({ key_id: event.currentTarget.value, cursor: null })}
    >
      <option value="">{otherwise}</option>
      {[...keyNames.value].map(([id, name]) => (
        <option key={id} value={id}>
          {name}
        </option>
      ))}
    </select>
  );
}
