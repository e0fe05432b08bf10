"""One client: it makes mixed calls to a few sandboxes, and checks each answer against what must be true."""

from __future__ import annotations

import functools
import hashlib
import http.client
import itertools
import random
import re
from collections.abc import Callable

import websocket

from . import cells, errands
from .stage import Stage
from .subject import GONE, Subject, cell
from .wire import Refused, Wire, Wrong, expect

# While one is used the other is quiet, and so gets saved.
SANDBOXES_AT_ONCE = 2
OPEN_WEBUI_CONTEXT = f"chat-{hashlib.sha256(b'').hexdigest()[:16]}-python"
BLAMES_A_KILL = re.compile("SIGKILL|the process that was saving ended early")
FAILURES = (Refused, OSError, http.client.HTTPException, websocket.WebSocketException)
HANGS = (TimeoutError, websocket.WebSocketTimeoutException)

Act = Callable[[Wire, Subject, str], None]


class Client:
    def __init__(self, stage: Stage, seed: str, calls_per_sandbox: int) -> None:
        self.stage, self.chance, self.calls_per_sandbox = stage, random.Random(seed), calls_per_sandbox
        self.wire, self.epoch = Wire(stage), stage.epoch
        self.subjects: list[Subject] = []

        def through(door: cells.Door) -> Act:
            return functools.partial(self.run_cell, door)

        weights: dict[Act, float] = {
            through(cells.rest): 30,
            through(cells.stream): 10,
            through(cells.mcp): 12,
            through(cells.e2b): 10,
            through(cells.task): 2,
            through(cells.mcp_stdio): 0.05,
            self.run_as_open_webui: 12,
            self.run_as_frontend: 1,
            self.call_tool: 2,
            self.roll_back: 0.2,
            self.crash: 0.05,
            self.die_and_retry: 0.5,
            self.die_and_leave: 0.2,
            errands.write_file: 3,
            errands.read_file: 4,
            errands.read_file_as_e2b: 1,
            errands.follow_link: 0.5,
            errands.command: 2,
            errands.overrun: 0.1,
            errands.visit_port: 0.05,
            errands.sleep: 0.3,
            errands.job: 0.1,
            errands.piston: 0.1,
            errands.dify: 0.1,
            errands.sandbox_fusion: 0.1,
        }
        self.acts, self.cumulative_weights = list(weights), list(itertools.accumulate(weights.values()))

    def word(self) -> str:
        return f"w{self.chance.getrandbits(96):024x}"

    def exchange(self, door: cells.Door, wire: Wire, subject: Subject, word: str, then: str) -> str | None:
        """Returns the cell's result or error, or None if its kernel died."""
        try:
            answer = door(wire, subject, cell(word, then))
        except FAILURES:
            subject.may_have_run(word)
            raise
        if subject.check(word, answer):
            return answer.error or str(answer.text)
        expect("SIGKILL" in answer.error or "abort" in then or self.stage.epoch != self.epoch, answer)
        self.stage.count("Calls that a kill ended", "with their kernel")
        return None

    def run_cell(self, door: cells.Door, wire: Wire, subject: Subject, word: str) -> None:
        fails = self.chance.random() < 0.03
        outcome = self.exchange(door, wire, subject, word, "raise ValueError(kept)" if fails else "kept")
        expect(outcome in (f"ValueError: {word}" if fails else repr(word), None), word, outcome)

    def run_as_open_webui(self, wire: Wire, subject: Subject, word: str) -> None:
        self.run_cell(cells.open_webui if subject.user else cells.rest, wire, subject, word)

    def run_as_frontend(self, wire: Wire, subject: Subject, word: str) -> None:
        subject.may_have_open_call = True
        with cells.jupyter(wire, subject, f"{word}.ipynb") as door:
            for _ in range(self.chance.randint(1, 20)):
                self.run_cell(door, wire, subject, self.word())

    def call_tool(self, wire: Wire, subject: Subject, word: str) -> None:
        door = functools.partial(cells.stream, tools=[cells.SHOUT])
        outcome = self.exchange(door, wire, subject, word, "tools.shout(word=kept)")
        if outcome and outcome.startswith("ToolError"):
            raise Refused(outcome)
        expect(outcome in (repr(word.upper()), None), word, outcome)

    def roll_back(self, wire: Wire, subject: Subject, word: str) -> None:
        try:
            answer = cells.stream(wire, subject, cell(word, "raise ValueError(kept)"), rollback_on_error=True)
        except FAILURES:
            subject.may_have_run(word)
            raise
        codes = answer.raw["notice_codes"]
        before = set(subject.values)
        subject.is_in_step &= "rollback_failed" not in codes
        has_ended = subject.check(word, answer)
        if "rolled_back" in codes:
            subject.values = {answer.stdout.split()[1]} if has_ended else subject.values
        elif "rollback_failed" in codes:
            subject.values, subject.is_in_step = before | {GONE}, False
        else:
            expect("rollback_unavailable" in codes or not has_ended, answer)

    def crash(self, wire: Wire, subject: Subject, word: str) -> None:
        expect(self.exchange(cells.rest, wire, subject, word, "import os; os.abort()") is None, word)

    def die_and_retry(self, wire: Wire, subject: Subject, word: str) -> None:
        """A second run of the cell would find its own word."""

        def twice(wire: Wire, subject: Subject, code: str) -> cells.Answer:
            path, body, key = f"{subject.path}/run", cells.request(subject, code), {"Idempotency-Key": word}
            wire.die_during(path, body, key, self.chance.uniform(0.001, 0.05))
            return cells.answer_in(subject, wire.rest("POST", path, body, key))

        outcome = self.exchange(twice, wire, subject, word, "import time; time.sleep(0.025); kept")
        expect(outcome in (repr(word), None), word, outcome)

    def die_and_leave(self, wire: Wire, subject: Subject, word: str) -> None:
        """Unless the cell is interrupted, the next call hangs. A kill's reply may be the one that goes unread."""
        body = cells.request(subject, f"print({word!r}); import time; time.sleep(3000)", timeout_s=3000)
        subject.values.add(GONE)
        subject.may_have_open_call = True
        subject.is_in_step = subject.is_owed_word_of_loss = False
        wire.die_during(f"{subject.path}/run", body, {}, self.chance.uniform(0.001, 0.05))
        self.run_cell(cells.rest, wire, subject, word)

    def create(self, maker: str) -> None:
        subject = Subject("", "python", self.chance.randint(1, 2 * self.calls_per_sandbox))
        if maker == "Open WebUI":
            subject.user, subject.context = self.word(), OPEN_WEBUI_CONTEXT
            self.wire.call(maker, "GET", "/terminal/files/list", headers={"X-User-Id": subject.user})
            listed = self.wire.rest("GET", "/v1/sandboxes?limit=1000")["sandboxes"]
            subject.id = next(each["sandbox_id"] for each in listed if each["workspace"] == f"webui-{subject.user}")
        elif maker == "E2B":
            body = {"templateID": "code-interpreter-v1", "timeout": 86400}
            subject.id = self.wire.call(maker, "POST", "/e2b/sandboxes", body)["sandboxID"]
        else:
            subject.id = self.wire.rest("POST", "/v1/sandboxes", {})["sandbox_id"]
        connected = self.wire.call("E2B", "POST", f"/e2b/sandboxes/{subject.id}/connect", {"timeout": 86400})
        subject.token = connected["envdAccessToken"]
        self.wire.rest("POST", f"{subject.path}/run", cells.request(subject, "pass"))
        self.subjects.append(subject)
        self.stage.count("Sandboxes", "made")

    def delete(self, subject: Subject) -> None:
        self.subjects.remove(subject)
        self.wire.rest("DELETE", subject.path)
        if subject.user:
            self.wire.rest("DELETE", f"/v1/workspaces/webui-{subject.user}")

    def attempt(self, step: Callable[[], None]) -> bool:
        """False after a fault."""
        if (epoch := self.stage.await_service()) != self.epoch:
            self.wire.connection.close()
            self.wire, self.epoch = Wire(self.stage), epoch
            for subject in self.subjects:
                subject.file, subject.is_owed_word_of_loss = "", False
        try:
            step()
        except (Wrong, *FAILURES) as failure:
            self.wire.connection.close()
            may_be_excused = not isinstance(failure, (Wrong, *HANGS))
            if may_be_excused and self.stage.epoch != self.epoch:
                self.stage.count("Calls that a kill ended", "with their broker")
            elif may_be_excused and BLAMES_A_KILL.search(str(failure)):
                self.stage.count("Calls that a kill ended", "with a refusal that names it")
            else:
                self.stage.report(f"{failure!r} in {step}")
                return False
        return True

    def perform(self, act: Act, subject: Subject) -> None:
        if act is not errands.sleep:
            subject.may_have_open_call = False
        act(self.wire, subject, self.word())

    def do(self, act: Act, subject: Subject) -> None:
        subject.calls_left -= 1
        if not self.attempt(functools.partial(self.perform, act, subject)) or subject.calls_left <= 0:
            self.attempt(functools.partial(self.delete, subject))

    def finish(self) -> None:
        for subject in list(self.subjects):
            self.attempt(functools.partial(self.delete, subject))
        self.wire.connection.close()

    def try_everything(self) -> None:
        """After this, the broker has started and opened all that it does on first use."""
        for maker in ("REST", "E2B", "Open WebUI"):
            self.create(maker)
        for act, subject in itertools.product(self.acts, self.subjects[::2]):
            self.perform(act, subject)
            self.run_cell(cells.rest, self.wire, subject, self.word())
        self.finish()

    def work(self, is_over: Callable[[], bool]) -> None:
        while not is_over():
            if len(self.subjects) < SANDBOXES_AT_ONCE:
                self.attempt(functools.partial(self.create, self.chance.choice(("REST", "E2B", "Open WebUI"))))
                continue
            if self.chance.random() < 0.02:
                self.subjects.reverse()
            self.do(self.chance.choices(self.acts, cum_weights=self.cumulative_weights)[0], self.subjects[0])
        self.finish()
