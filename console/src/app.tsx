/** The frame around every screen. */
import {
  Box,
  Camera,
  ChartLine,
  CloudOff,
  KeyRound,
  LogOut,
  MapPinOff,
  Moon,
  Package,
  ScrollText,
  ShieldCheck,
  Sun,
} from "lucide-preact";
import { useEffect, useErrorBoundary, useLayoutEffect } from "preact/hooks";
import { approvals, connection, sandboxes } from "./broker/live";
import { isAdmin, session, signOut } from "./broker/session";
import { Approvals } from "./screens/approvals";
import { Audit } from "./screens/audit";
import { Environments } from "./screens/environments";
import { Keys } from "./screens/keys";
import { Overview } from "./screens/overview";
import { SandboxScreen } from "./screens/sandbox/screen";
import { Sandboxes } from "./screens/sandboxes";
import { SignIn } from "./screens/sign-in";
import { Snapshots } from "./screens/snapshots";
import { show, ShownDialog } from "./ui/dialog";
import { Button, Empty, Problem } from "./ui/parts";
import { go, linkTo, place } from "./ui/place";
import { switchTheme, theme } from "./ui/theme";
import { Toasts } from "./ui/toasts";

/** The key G and then a screen's `letter` go there. */
const SCREENS = [
  { name: "", title: "Overview", letter: "o", Icon: ChartLine, Screen: Overview },
  { name: "sandboxes", title: "Sandboxes", letter: "s", Icon: Box, Screen: Sandboxes },
  { name: "approvals", title: "Approvals", letter: "a", Icon: ShieldCheck, Screen: Approvals, isForAdmins: true },
  { name: "snapshots", title: "Snapshots", letter: "n", Icon: Camera, Screen: Snapshots },
  { name: "environments", title: "Environments", letter: "e", Icon: Package, Screen: Environments },
  { name: "keys", title: "Keys", letter: "k", Icon: KeyRound, Screen: Keys },
  { name: "audit", title: "Audit log", letter: "l", Icon: ScrollText, Screen: Audit },
];

function screens() {
  return SCREENS.filter(({ isForAdmins }) => isAdmin.value || !isForAdmins);
}

function currentScreen() {
  return screens().find(({ name }) => name === (place.value.path[0] ?? ""));
}

function useShortcuts(): void {
  useLayoutEffect(() => {
    let previous = "";
    function onKey(event: KeyboardEvent): void {
      const isTyping = (event.target as Element).closest("input, textarea, select, dialog, [contenteditable]");
      if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
      const wanted = previous === "g" && screens().find(({ letter }) => letter === event.key);
      const filter = event.key === "/" && document.querySelector<HTMLElement>("input[type=search]");
      previous = event.key;
      if (wanted) go(linkTo([wanted.name]));
      if (filter) filter.focus();
      if (wanted || filter) event.preventDefault();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}

function Navigation() {
  const waiting = approvals.value.length;
  const current = currentScreen();
  const title = [place.value.path[1] ?? current?.title, "cellblock"].filter(Boolean).join(" · ");
  useEffect(() => void (document.title = waiting > 0 ? `(${waiting}) ${title}` : title), [waiting, title]);
  return (
    <nav aria-label="Screens">
      {screens().map((screen) => (
        <a
          key={screen.name}
          href={linkTo([screen.name])}
          aria-current={screen === current ? "page" : undefined}
          title={`${screen.title}: G, then ${screen.letter.toUpperCase()}`}
        >
          <screen.Icon />
          <span>{screen.title}</span>
          {screen.name === "sandboxes" && !!sandboxes.value?.size && (
            <small>{sandboxes.value.size.toLocaleString()}</small>
          )}
          {screen.name === "approvals" && waiting > 0 && <small class="urgent">{waiting}</small>}
        </a>
      ))}
    </nav>
  );
}

function Sidebar() {
  const isDark = theme.value === "dark";
  return (
    <aside class="sidebar">
      <a class="brand" href={linkTo([])}>
        <img src="/console/icon.svg" alt="" />
        cellblock
      </a>
      <Navigation />
      <footer>
        <span class={`who ${connection.value.state}`} title={`Signed in with the key ${session.value?.key_id}`}>
          {session.value?.key_name}
        </span>
        <Button icon={isDark ? Sun : Moon} label={isDark ? "Light theme" : "Dark theme"} action={switchTheme} />
        <Button icon={LogOut} label="Sign out" action={signOut} />
      </footer>
    </aside>
  );
}

function Outage() {
  const now = connection.value;
  if (now.state !== "away" && now.state !== "refused") return null;
  return (
    <p class="outage" role="alert">
      <CloudOff />
      {now.state === "refused"
        ? `The broker refuses live updates: ${now.message}.`
        : "The broker is away. This is how things stood when it left, and the page will catch up when it is back."}
    </p>
  );
}

function CurrentScreen() {
  const [error] = useErrorBoundary() as [Error | undefined, unknown];
  const [name, sandboxId] = place.value.path;
  const screen = currentScreen();
  if (error) return <Problem message={`this screen could not be drawn: ${error.message}`} />;
  if (name === "sandboxes" && sandboxId) return <SandboxScreen id={sandboxId} />;
  return screen ? <screen.Screen /> : <Empty icon={MapPinOff} title="There is no such screen" />;
}

function Console() {
  useShortcuts();
  const screenKey = place.value.path.slice(0, 2).join("/");
  useEffect(() => () => show(null), []);
  return (
    <div class="console">
      <button class="skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <Sidebar />
      <div class="beside">
        <Outage />
        <main tabIndex={-1}>
          <CurrentScreen key={screenKey} />
        </main>
      </div>
      <ShownDialog />
      <Toasts />
    </div>
  );
}

export function App() {
  return session.value ? <Console key={session.value.session_id} /> : <SignIn />;
}
