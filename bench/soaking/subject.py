"""What a client knows of one of its sandboxes, and so which answers can be true.

Every cell prints its own word and the variable `kept`, and then keeps its word there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .wire import expect

GONE = "None"


@dataclass
class Answer:
    """A cell's, from whichever door."""

    stdout: str
    text: str | None
    error: str
    says_lost: bool
    raw: Any
    # Jupyter's protocol tells only those who are attached at the time. The next reply of another door must say it.
    is_frontend: bool = False


def cell(word: str, then: str) -> str:
    return f"print({word!r}, globals().get('kept'), flush=True); kept = {word!r}\n{then}"


@dataclass
class Subject:
    id: str
    context: str
    calls_left: int
    user: str = ""  # Of Open WebUI, if it made the sandbox.
    token: str = ""  # E2B's.
    file: str = ""  # What the file `kept` holds, if that is known.
    values: set[str] = field(default_factory=lambda: {GONE})  # What the variable may hold, unless it is lost.
    is_owed_word_of_loss: bool = False
    # A frontend has its cell's reply before that call has its receipt, and a client that hangs up cannot know.
    may_have_open_call: bool = False
    is_in_step: bool = False  # Then it has heard of every loss so far.

    @property
    def path(self) -> str:
        return f"/v1/sandboxes/{self.id}"

    def may_have_run(self, word: str) -> None:
        self.values.add(word)
        self.is_in_step = False

    def check(self, word: str, answer: Answer) -> bool:
        """Returns whether the cell ran to its end."""
        died = answer.error.startswith("KernelDied")
        allowed = self.values | {GONE} if answer.says_lost or answer.is_frontend or died else self.values
        if died:
            expect(any(f"{word} {value}\n".startswith(answer.stdout) for value in allowed), word, self, answer)
            self.values = allowed if answer.says_lost or answer.is_frontend else self.values
            self.is_in_step = self.is_owed_word_of_loss = False
            return False
        found = next((value for value in allowed if answer.stdout == f"{word} {value}\n"), None)
        expect(found, "a wrong answer, or a loss that was not named", word, self, answer)
        if answer.is_frontend:
            self.is_owed_word_of_loss |= found not in self.values and not answer.says_lost
        else:
            expect(answer.says_lost or not self.is_owed_word_of_loss, "a loss was never named", self, answer)
            expect(found == GONE or not (answer.says_lost and self.is_in_step), "a false alarm", self, answer)
            self.is_owed_word_of_loss = False
        self.values, self.is_in_step = {word}, not answer.is_frontend
        return True
