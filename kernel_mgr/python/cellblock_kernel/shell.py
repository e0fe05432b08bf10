"""The IPython shell: how statements run, and how their failures are reported."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import os
import sys
from types import CodeType, ModuleType
from typing import Any, NoReturn

from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.autocall import IPyAutocall
from IPython.core.error import UsageError
from IPython.core.macro import Macro
from traitlets import Type

from . import (
    allow_list,
    call,
    chart_pictures,
    class_sources,
    commands,
    deferred_imports,
    interrupts,
    magics,
    packages,
    plots,
    script_end,
    spawn,
    syntax,
    tracebacks,
    user_site,
)
from .event_loop import EventLoop, forget_finished_loop, supply_loops
from .formatting import Formatter, ResultHook
from .fresh_imports import FreshImports

_MAGIC_CALLS = frozenset({"run_line_magic", "run_cell_magic"})
_NEEDS_CURRENT_LOOP = frozenset({"get_event_loop", "ensure_future", "gather", "Future"})
_NEEDS_RUNNING_LOOP = frozenset({"create_task", "get_running_loop"})
_RUNS_A_LOOP = frozenset({"run", "run_until_complete", "run_forever"})


def _exit(code: object = None) -> NoReturn:
    """Ends the cell. Unlike the built-in of the same name, it leaves standard input open."""
    raise SystemExit(code)


def _awaits(node: ast.AST) -> bool:
    if isinstance(node, (ast.Await, ast.AsyncFor, ast.AsyncWith)):
        return True
    return not isinstance(node, ast.AsyncFunctionDef) and any(map(_awaits, ast.iter_child_nodes(node)))


class Shell(ZMQInteractiveShell):
    displayhook_class = Type(ResultHook)

    # The request's `metadata.cellblock`; None for a frontend's cell.
    options: dict[str, Any] | None = None
    # The `error` content of the cell's last failure.
    failure: dict[str, Any] | None = None

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.event_loop = EventLoop()
        self.fresh_imports = FreshImports()
        self._cell_labels: dict[str, str] = {}
        self._cell_label = ""
        self._cell_awaits = self._may_await = False
        self.keepkernel_on_exit = True
        self.builtin_trap.auto_builtins.update(exit=_exit, quit=_exit)
        builtins.exit = builtins.quit = _exit  # type: ignore[assignment]
        self.events.trigger = self._trigger
        supply_loops()
        syntax.install(self)
        magics.install(self)
        commands.install(self)
        class_sources.install()
        packages.install()

    def begin_cell(self, options: Any) -> None:
        self.options = options if isinstance(options, dict) else None
        self.failure = None
        forget_finished_loop()
        if "_oh" not in self.user_ns:  # After globals().clear(), no value could be shown again.
            self.init_user_ns()
        self._cell_label = (self.options or {}).get("filename") or f"<cell {self.execution_count}>"
        self.display_formatter.extras = (self.options or {}).get("extras") or []
        self.display_formatter.last_chart = None
        is_one_reply = self.options is not None and not self.options.get("streams_results")
        self.kernel.wire.displays.begin_call(self.kernel.wire.limits.results_bytes if is_one_reply else None)

    def run_source(self, source: str, store_history: bool, silent: bool) -> None:
        source = source.removeprefix("\ufeff").replace("\r\n", "\n")
        if source.strip() in ("exit", "quit", "exit()", "quit()") and self.options is None:
            self.ask_exit()  # The console leaves; the kernel stays.
            return
        self._may_await = "await" in source or "async" in source
        is_file = bool(self.options and self.options.get("filename"))
        ending = script_end.finishing() if is_file else contextlib.nullcontext()
        with self.display_formatter.showing_saved_images(), ending:
            self.run_cell(source, store_history=store_history, silent=silent)

    def run_cell(self, *arguments: Any, **options: Any) -> Any:
        """A magic, such as `%%capture`, may run a cell within a cell."""
        try:
            with interrupts.Suspended():
                return super().run_cell(*arguments, **options)
        finally:
            plots.end_cell(self)

    def end_cell(self) -> None:
        if (error := packages.take_failed_install()) and self.failure is None:
            self._fail(error, None)
        user_site.refresh()
        spawn.release()
        chart_pictures.end_cell()
        self.kernel.wire.displays.end_call()

    def _trigger(self, event: str, *arguments: Any, **options: Any) -> None:
        """IPython would take an interrupt for a fault of the callback."""
        for callback in self.events.callbacks[event][:]:
            try:
                with interrupts.Resumed():
                    callback(*arguments, **options)
            except (Exception, KeyboardInterrupt) as error:
                if isinstance(error, Exception):
                    print(f"Error in callback {callback} (for {event}):")
                self._fail(error, None)

    def transform_cell(self, raw_cell: str) -> str:
        if syntax.is_plain(raw_cell) and not self.input_transformers_post:
            # Spares the cell a pass through a tokenizer written in Python. One line may still be a bare `ls`.
            cell = raw_cell.rstrip("\n")
            if not self._may_be_command(cell):
                return cell + "\n"
            with interrupts.Resumed():
                return self.prefilter_manager.prefilter_lines(cell) + "\n"
        with interrupts.Resumed():
            cell = super().transform_cell(raw_cell)
        syntax.refuse_late_cell_magic(cell)
        return cell

    def transform_ast(self, node: ast.Module) -> ast.Module:
        if not self.ast_transformers:
            return node
        with interrupts.Resumed():
            return super().transform_ast(node)

    def _may_be_command(self, cell: str) -> bool:
        if "\n" in cell:
            return False
        name = syntax.first_name(cell)
        is_special = issubclass(type(self.user_ns.get(name)), (Macro, IPyAutocall))
        return bool(self.autocall or self.prefilter_manager.transformers or is_special or self.find_magic(name))

    # Running statements.

    def should_run_async(self, *_arguments: Any, **_options: Any) -> bool:
        """Never as a whole: `run_code` puts just the statements that await on the loop."""
        return False

    async def run_ast_nodes(self, nodelist: list[ast.stmt], cell_name: str, *arguments: Any, **options: Any) -> bool:
        self._cell_labels[cell_name] = self._cell_label
        self._cell_awaits = self._may_await and any(map(_awaits, nodelist))
        if refusal := allow_list.first_refusal(nodelist):
            return self._fail(refusal, options.get("result"))
        return await super().run_ast_nodes(nodelist, cell_name, *arguments, **options)

    async def run_code(self, code_obj: CodeType, result: Any = None, *, async_: bool = False) -> bool:
        """Runs one top-level statement. True ends the cell."""
        earlier_failure = self.failure
        try:
            with self.fresh_imports.around(code_obj, self.user_ns):
                if async_:
                    with interrupts.Statement():
                        self.event_loop.run(eval(code_obj, self.user_global_ns, self.user_ns))
                else:
                    with self._loop_for(code_obj), interrupts.Statement():
                        exec(code_obj, self.user_global_ns, self.user_ns)
        except SystemExit as error:
            return error.code is None or (isinstance(error.code, int) and error.code == 0) or self._fail(error, result)
        except BaseException as error:
            return self._fail(error, result)
        finally:
            call.note_open_files(code_obj.co_names, self.user_ns)
            class_sources.note(code_obj, self.user_ns)
        return self.failure is not earlier_failure and not _MAGIC_CALLS.isdisjoint(code_obj.co_names)

    def _loop_for(self, code: CodeType) -> contextlib.AbstractContextManager[None]:
        names = code.co_names
        wanted = self._cell_awaits or not _NEEDS_RUNNING_LOOP.isdisjoint(names)
        if wanted and _RUNS_A_LOOP.isdisjoint(names):
            return self.event_loop.seeming_to_run()
        if not _NEEDS_CURRENT_LOOP.isdisjoint(names):
            self.event_loop.make_current()
        return contextlib.nullcontext()

    # Failures.

    def describe(self, error: BaseException) -> dict[str, Any]:
        return tracebacks.describe(error, self._cell_labels, self.kernel.wire.limits)

    def showtraceback(self, exc_tuple: Any = None, *_arguments: Any, **_options: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if error is None:
            error = getattr(sys, "last_value", None)
        if error is None:
            print("No traceback available to show.", file=sys.stderr)
        elif magics.would_swallow(sys._getframe(1)):
            raise error
        else:
            self._fail(error, None)

    def showsyntaxerror(self, *_arguments: Any, **_options: Any) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, SyntaxError) and error.filename and not os.path.exists(error.filename):
            self._cell_labels[error.filename] = self._cell_label
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def show_usage_error(self, exc: UsageError) -> None:
        self._fail(exc, None)

    def _fail(self, error: BaseException, result: Any) -> bool:
        with interrupts.Deferred():
            if result is not None:
                result.error_in_exec = error
            tracebacks.remember_for_debugger(error)
            self.failure = self.describe(error)
            packages.explain_failed_import(error)
            self.kernel.publish("error", self.failure, self.get_parent())
        if self.call_pdb and self.options is None:
            with interrupts.Resumed():
                self.debugger(force=True)
        return True

    # Where IPython's defaults do not suit.

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_completer(self) -> None:
        if not deferred_imports.is_deferred(sys.modules.get("IPython.core.completer")):
            super().init_completer()

    @functools.cached_property
    def Completer(self) -> Any:
        super().init_completer()
        return vars(self)["Completer"]

    def init_environment(self) -> None:
        """ipykernel would ask every program for colours."""

    def init_user_ns(self) -> None:
        super().init_user_ns()
        for name in ("exit", "quit", "open"):  # IPython's `open` refuses the standard descriptors.
            self.user_ns.pop(name, None)
        # `%reset` removes what every module has, and multiprocessing for one depends on it.
        for name, value in {**vars(ModuleType("__main__")), "__file__": ""}.items():
            self.user_ns_hidden[name] = self.user_ns.setdefault(name, value)

    def init_hooks(self) -> None:
        super().init_hooks()
        self.set_hook("show_in_pager", Shell._page, 1)

    def _page(self, data: Any, start: int = 0, screen_lines: int = 0) -> None:
        bundle = data if isinstance(data, dict) else {"text/plain": data}
        if self.options is None:
            self.payload_manager.write_payload({"source": "page", "data": bundle, "start": max(start, 0)})
        else:
            print(tracebacks.without_colours(bundle.get("text/plain", "")))

    def system(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = commands.run(self.var_expand(cmd, depth=1))

    system_piped = system_raw = system

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        self.user_ns["_exit_code"], output = commands.capture(self.var_expand(cmd, depth=depth + 1), split)
        return output

    def enable_matplotlib(self, gui: str | None = None) -> tuple[str | None, str]:
        """Plots are shown whatever `%matplotlib` names, and only a widget backend can do more."""
        if gui in ("widget", "ipympl") and self.options is None:
            return super().enable_matplotlib(gui)
        return gui, "agg"

    def _tee(self, channel: str) -> contextlib.AbstractContextManager[None]:
        """IPython 9 would keep a copy of everything printed, without limit."""
        return contextlib.nullcontext()

    def _format_exception_for_storage(self, exception: BaseException, *_arguments: Any, **_options: Any) -> Any:
        """IPython 9 would format each traceback a second time, slowly."""
        return {"ename": type(exception).__name__, "evalue": "", "traceback": []}
