"""The service whole: it takes the state folder, starts the threads, and answers local requests."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import structlog
from pydantic import ValidationError

from edge_agent.clock import SYSTEM_CLOCK, Clock
from edge_agent.errors import UserError, printable
from edge_agent.logs import log_to_stderr
from edge_agent.messages import Command
from edge_agent.service.configuration import Configuration, Configurator, is_live
from edge_agent.service.control import ControlServer, Json
from edge_agent.service.engine import Engine
from edge_agent.service.events import AskDetector, EngineEvent, Operate, Request, Swap
from edge_agent.service.notify import notify
from edge_agent.settings import Settings, load_settings
from edge_agent.sources.contract import Source
from edge_agent.store.folder import folder_for, owning
from edge_agent.uplink.client import make_client
from edge_agent.uplink.commands import describe
from edge_agent.uplink.connection import Connection
from edge_agent.workers import Inbox, Worker

log = structlog.get_logger()

MAX_ARGUMENT_BYTES = 32_000_000
_ANSWER_S = 25.0
_SWAP_S = 300.0
_MOST_WAITING_COMMANDS = 100
_FIXED_WHILE_RUNNING = ("site", "gateway", "state_dir", "live")
_LOCAL_ACTIONS = ("acknowledge", "shelve", "unshelve", "reset", "resend")


class Service:
    """One gateway. It installs no signal handlers, so several can run in one process.

    ``sources`` take the place of the settings' own. ``config`` is the file that ``reload`` reads.
    With ``fresh``, a replay or simulation forgets the alarms and the learning of earlier runs.
    """

    def __init__(
        self,
        settings: Settings,
        sources: Source | Sequence[Source] | None = None,
        *,
        config: Path | None = None,
        fresh: bool = False,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._sources = tuple(sources if isinstance(sources, Sequence) else filter(None, [sources]))
        live = is_live(settings, self._sources)
        if fresh and live:
            raise UserError("--fresh is for replays and simulations; use edge-agent alarms reset")
        self.folder = folder_for(settings.state_dir, live=live, config=config)
        self.ready = threading.Event()
        """Set once it measures and takes commands, whether or not the broker is there."""
        self._settings, self._config, self._fresh, self._clock = settings, config, fresh, clock
        self._inbox = Inbox[EngineEvent](_MOST_WAITING_COMMANDS)
        self._configurator = Configurator(self.folder)
        self._reloader = _Reloader(self, clock)
        self._changing = threading.Lock()

    @contextmanager
    def opened(
        self,
        connect: Callable[..., Connection] = Connection,
        start: Callable[[Worker[Any]], None] = Worker.start,
    ) -> Iterator[Engine]:
        """Hold the folder, and give the other workers to ``start``. The engine is the caller's."""
        with owning(self.folder), ExitStack() as on_failure:
            configuration = self._configurator.at_start(self._settings, self._sources)
            on_failure.callback(configuration.assembly.table.close)
            self._engine = Engine(
                self.folder,
                configuration,
                self._inbox,
                fresh=self._fresh,
                clock=self._clock,
                connect=connect,
                start=start,
            )
            on_failure.pop_all()
            try:
                yield self._engine
            finally:
                self._engine.release()

    def run(self) -> None:
        """Until ``stop``, or until sources that end have ended and the outbox is sent."""
        make_client(self._settings.mqtt, "")
        with self.opened() as engine, ExitStack() as stack:
            try:
                stack.enter_context(closing(ControlServer(self.folder, self.answer)))
            except OSError as error:
                log.error("local commands will not work", reason=error.strerror)
            self._reloader.start()
            stack.callback(self._reloader.close, 0)
            log.info("ready", state=str(self.folder), model=self._in_force.model_name)
            notify("READY=1")
            self.ready.set()
            engine.run()
            notify("STOPPING=1")
        if backlog := engine.delivery.outbox.backlog:
            log.info("unsent messages are kept for the next start", messages=backlog)
        if engine.failure:
            raise engine.failure
        if engine.ended and (troubles := [each.trouble for each in engine.readers if each.trouble]):
            raise UserError("; ".join(troubles))

    def stop(self) -> None:
        """Safe from any thread and from a signal handler, before ``run`` too."""
        self._inbox.close()

    def reload(self) -> None:
        """Read the settings again, in the background. Safe from a signal handler."""
        self._reloader.inbox.put(_Reload())

    def reload_now(self) -> None:
        with self._changing:
            notify("RELOADING=1")
            try:
                self._swap(Swap(self._reloaded(), "settings", "the settings were reloaded"))
                refusal = None
            except Exception as error:  # noqa: BLE001 - no edit may stop a running gateway
                log.error("the old settings stay in force", reason=str(error))
                refusal = f"The new settings were refused, and the old ones stay: {error}"
            self._engine.supervisor.refused_settings = refusal
            notify("READY=1")

    def answer(self, request: Json, file: BinaryIO | None = None) -> Json:
        """A local request's answer; see ``control``."""
        match request:
            case {"request": "status"}:
                delivery, readers = self._engine.delivery, self._engine.readers
                stale_after_s = self._in_force.settings.alarms.stale_after_s
                return {
                    "status": delivery.report.status().model_dump(mode="json"),
                    "offline": delivery.offline,
                    "current": [row.payload for row in dict(delivery.outbox.current).values()],
                    "models": self._in_force.choice.model_dump(),
                    "doubt": delivery.doubt,
                    "sources": [each.shortfall(stale_after_s) for each in readers],
                }
            case {"request": "command", "command": dict() as fields}:
                return {"detail": self._ask(Operate(_local_command(fields)))}
            case {
                "request": "detector",
                "detector": str(name),
                "action": str(action),
                "by": str(by),
            }:
                read_only = bool(request.get("read_only"))
                asked = AskDetector(name, action, _text(file), printable(by[:100]), read_only)
                return {"detail": self._ask(asked)}
            case {"request": "switch" | "shadow" | "rollback" as action, "by": str(by)}:
                name = Path(printable(request.get("name"))).name
                return {"detail": self._change_model(action, file, name, printable(by[:100]))}
        raise UserError("the running service does not know this request; restart it")

    @property
    def _in_force(self) -> Configuration:
        return self._engine.publisher.configuration

    def _ask(self, request: Request, timeout_s: float = _ANSWER_S) -> str:
        self._inbox.put(request)
        try:
            reply = request.client.result(timeout_s)
        except TimeoutError:
            outcome = "nothing was done" if request.client.cancel() else "check the outcome"
            raise UserError(f"the service is too busy to answer; {outcome}") from None
        if not reply.ok:
            raise UserError(reply.detail)
        return reply.detail

    def _reloaded(self) -> Configuration:
        now = self._in_force
        old = now.settings
        new = load_settings(self._config) if self._config else old
        for key in _FIXED_WHILE_RUNNING:
            if getattr(new, key) != getattr(old, key):
                raise UserError(f"{key.replace('live', 'source.type')}: restart to change it")
        if self._engine.ended and new.source != old.source:
            raise UserError("source: the data has ended; restart to change it")
        make_client(new.mqtt, "")
        configuration = self._configurator.reloaded(new, self._sources or _unchanged(now, new))
        if new.log_level != old.log_level:
            log_to_stderr(new.log_level)
        if configuration.deciding != now.deciding:
            return configuration
        # Keeping the pipeline keeps its half-filled windows, and a healthy state.
        configuration.assembly.table.close()
        now.hashes.update(configuration.hashes)
        return replace(configuration, assembly=now.assembly)

    def _swap(self, swap: Swap) -> None:
        tables = {each.assembly.table for each in (self._in_force, swap.configuration)}
        try:
            self._ask(swap, _SWAP_S)
        finally:
            for table in tables - {self._in_force.assembly.table}:
                table.close()

    def _change_model(self, action: str, file: BinaryIO | None, name: str, by: str) -> str:
        with self._changing:
            new = self._configurator.changed(self._in_force, action, file, name)
            shadow = new.choice.shadow
            detail = {
                "switch": f"switched to {new.model_name}",
                "rollback": f"rolled back to {new.model_name}",
                "shadow": f"trying {shadow.name} in shadow" if shadow else "the shadow was removed",
            }[action]
            self._swap(Swap(new, "model", detail, by))
        return detail


class _Reload:
    """The settings have changed."""


class _Reloader(Worker[_Reload]):
    """Loading a model takes seconds, which neither the pipeline nor a signal handler has."""

    def __init__(self, service: Service, clock: Clock) -> None:
        super().__init__("reload", clock, Inbox())
        self._service = service

    def handle(self, event: _Reload) -> None:
        self._service.reload_now()


def _unchanged(now: Configuration, new: Settings) -> Sequence[Source | None]:
    """The sources that go on through a reload. Replays go on together, or all start again."""
    if not now.live:
        return now.assembly.sources if new.source == now.settings.source else ()
    running = dict(enumerate(zip(now.settings.sources, now.assembly.sources, strict=True)))
    # Which of a file's columns are channels depends on the limits and the model.
    return [
        running[index][1]
        if index in running and running[index][0] == section and section.type != "folder"
        else None
        for index, section in enumerate(new.sources)
    ]


def _local_command(fields: Json) -> Command:
    try:
        command = Command.model_validate(fields)
    except ValidationError as error:
        raise UserError(describe(error)) from None
    if command.action not in _LOCAL_ACTIONS:
        raise UserError(f"{command.action} is answered over MQTT only")
    return command


def _text(file: BinaryIO | None) -> str:
    data = file.read(MAX_ARGUMENT_BYTES + 1) if file else b""
    if len(data) > MAX_ARGUMENT_BYTES:
        raise UserError(f"the file is over {MAX_ARGUMENT_BYTES // 10**6} MB")
    return data.decode(errors="replace")
