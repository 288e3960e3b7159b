"""The console's routes. Pages are rendered here and fetched again by the browser as they change."""

import gzip
import hashlib
import math
import re
import secrets
from collections import OrderedDict
from typing import Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from edge_agent.control_room.console import views
from edge_agent.control_room.console.bridges import neighbours
from edge_agent.control_room.console.fleet_table import FleetTable
from edge_agent.control_room.console.periods import PagePeriod, period_of, record_of, stored_buckets
from edge_agent.control_room.console.rendering import TEMPLATES
from edge_agent.control_room.fleet import Fleet
from edge_agent.control_room.gateway import Gateway
from edge_agent.control_room.operating import ask, operate
from edge_agent.control_room.view import AlarmRecord, GatewayView
from edge_agent.errors import UserError
from edge_agent.messages import Waveform
from edge_agent.reports.contents import Cover, render_report
from edge_agent.reports.document import packed_plotly
from edge_agent.reports.plots import history_charts
from edge_agent.reports.waveforms import read_waveform, waveform_charts
from edge_agent.reports.wording import moment

_KEPT_WAVEFORMS = 8


class _Order(BaseModel):
    """What an operator asks of an alarm."""

    action: Literal["acknowledge", "shelve", "unshelve", "reset"]
    by: str = Field(default="", max_length=100)
    note: str = Field(default="", max_length=2000)
    duration_s: float | None = Field(default=None, gt=0, allow_inf_nan=False)


def make_pages(fleet: Fleet) -> Starlette:
    """The routes, with no check of who asks."""
    pages = _Pages(fleet)
    routes = [
        Route("/", pages.fleet),
        Route("/bridge", pages.bridge),
        Route("/alarm", pages.alarm),
        Route("/charts", pages.charts),
        Route("/report", pages.report),
        Route("/spreadsheet", pages.spreadsheet),
        Route("/command", pages.command, methods=["POST"]),
        Route("/waveform", pages.waveform, methods=["POST"]),
        Route("/evidence", pages.evidence, methods=["POST"]),
        Route("/plotly.js", _plotly),
        Mount(
            "/static",
            StaticFiles(
                packages=[(name, "static") for name in (__package__, "edge_agent.reports")]
            ),
        ),
    ]
    handlers = {UserError: lambda _, error: PlainTextResponse(str(error), 409)}
    return Starlette(routes=routes, exception_handlers=handlers)


def _tag(content: bytes) -> str:
    return f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _unchanged(request: Request, tag: str) -> bool:
    return request.headers.get("if-none-match") == tag


def _render(name: str, context: views.Context) -> str:
    return TEMPLATES.get_template(f"{name}.html").render(context)


def _html(request: Request, page: str, tag: str | None = None) -> Response:
    content = page.encode(errors="replace")
    headers = {"etag": tag or _tag(content)}
    if _unchanged(request, headers["etag"]):
        return Response(status_code=304, headers=headers)
    if len(content) > 20_000 and "gzip" in request.headers.get("accept-encoding", ""):
        content, headers["content-encoding"] = gzip.compress(content, 1), "gzip"
    return HTMLResponse(content, headers=headers)


def _download(content: bytes, name: str, period: PagePeriod, suffix: str) -> Response:
    days = (moment(time_s)[:10] for time_s in period.stretch_s)
    stem = re.sub(r"[^\w.]+", "-", "-".join((name, *days)), flags=re.ASCII).strip("-.")
    headers = {"content-disposition": f'attachment; filename="{stem}.{suffix}"'}
    return Response(content, headers=headers, media_type=f"text/{suffix}")


def _plotly(_request: Request) -> Response:
    headers = {"content-encoding": "gzip", "cache-control": "private, max-age=86400"}
    return Response(packed_plotly(), headers=headers, media_type="text/javascript")


class _Pages:
    """Starlette runs each plain method on a worker thread."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._table = fleet, FleetTable(fleet)
        self._run = secrets.token_hex(4)
        self._waveforms: OrderedDict[str, Waveform] = OrderedDict()

    def _gateway(self, request: Request) -> Gateway:
        gateway = self._fleet.find(request.query_params.get("gateway", ""))
        if gateway is None:
            raise HTTPException(404, "This console has not heard of that gateway.")
        return gateway

    def _episode(self, request: Request) -> tuple[Gateway, AlarmRecord]:
        gateway, query = self._gateway(request), request.query_params
        with self._fleet.lock:
            found = self._fleet.episode(gateway, query.get("stream", ""), query.get("episode", ""))
        if found is None:
            raise HTTPException(404, "This console has no record of that alarm.")
        return gateway, found

    def _period(self, request: Request, gateway: Gateway) -> PagePeriod:
        with self._fleet.lock:
            return period_of(self._fleet, gateway, request.query_params)

    def _frame(self, request: Request) -> tuple[views.Context, list[GatewayView]]:
        console, gateways = self._fleet.views()
        frame = views.frame(self._fleet, [console, *gateways])
        frame |= {"user": request.user, "auth": request.auth}
        return frame | {"query": request.url.query, "asked": request.query_params}, gateways

    def fleet(self, request: Request) -> Response:
        fleet, table = self._fleet, self._table
        show, search = (request.query_params.get(name, "")[:200] for name in ("show", "search"))
        with fleet.lock:
            frame, gateways = self._frame(request)
            table.update(gateways)
            tag = _tag(
                repr((self._run, table.edition, frame, fleet.console.open_alarms())).encode()
            )
            if _unchanged(request, tag):
                return Response(status_code=304)
            context = views.fleet_view(fleet, table.rows(), show, search)
        return _html(request, _render("fleet", context | frame), tag)

    def bridge(self, request: Request) -> Response:
        with self._fleet.lock:
            context = views.bridge_view(self._fleet, self._gateway(request))
            page = _render("bridge", context | self._frame(request)[0])
        return _html(request, page)

    def alarm(self, request: Request) -> Response:
        with self._fleet.lock:
            context = views.alarm_view(self._fleet, *self._episode(request))
            page = _render("alarm", context | self._frame(request)[0])
        return _html(request, page)

    def charts(self, request: Request) -> Response:
        gateway = self._gateway(request)
        period = self._period(request, gateway)
        # The console's own alarms change no revision.
        with self._fleet.lock:
            seen = self._run, gateway.revision, period, [a.id for a in gateway.open_alarms()]
        if _unchanged(request, tag := _tag(repr(seen).encode())):
            return Response(status_code=304)
        elements = history_charts(record_of(self._fleet, gateway, period), exact=period.ended)
        return _html(request, _render("charts", {"elements": list(elements)}), tag)

    def report(self, request: Request) -> Response:
        """On the whole bridge, over the period of the gateway that was asked for."""
        gateway = self._gateway(request)
        period = self._period(request, gateway)
        with self._fleet.lock:
            gateways = neighbours(self._fleet, gateway)
            made_from = [views.provenance(each) for each in gateways]
        records = [record_of(self._fleet, each, period, whole=True) for each in gateways]
        problems = [damage] if (damage := self._fleet.history.damage) else []
        cover = Cover(made_from, "The console gives each gateway's rows as a CSV.", problems)
        return _download(render_report(records, cover), gateway.site, period, "html")

    def spreadsheet(self, request: Request) -> Response:
        from edge_agent.reports.spreadsheet import bucket_spreadsheet

        gateway = self._gateway(request)
        period = self._period(request, gateway)
        record = record_of(self._fleet, gateway, period, whole=True)
        content = bucket_spreadsheet(record, stored_buckets(self._fleet, gateway, period))
        return _download(content, f"{gateway.site}-{gateway.name}", period, "csv")

    async def command(self, request: Request) -> Response:
        try:
            order = _Order.model_validate_json(await request.body())
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"])) or "command"
            return PlainTextResponse(f"{where}: {problem['msg']}", 400)
        return PlainTextResponse(await run_in_threadpool(self._operate, request, order))

    def _operate(self, request: Request, order: _Order) -> str:
        gateway, episode = self._episode(request)
        by = request.user or order.by
        return operate(
            self._fleet, gateway, episode.alarm, order.action, by, order.note, order.duration_s
        )

    def waveform(self, request: Request) -> Response:
        """An alarm's waveform or the latest one; with ``kept``, one that was fetched before."""
        query = request.query_params
        kept, name = query.get("kept", ""), query.get("channel")
        if "episode" in query:
            name = name or self._episode(request)[1].alarm.channel
        if (waveform := self._waveforms.get(kept)) is None:
            if "episode" in query:
                data = self._ask_for_evidence(request, whole=False)
            else:
                fields = {"action": "snapshot", "by": request.user or "console"}
                _, data = ask(self._fleet, self._gateway(request), **fields)
            kept, waveform = secrets.token_hex(8), read_waveform(data)
            with self._fleet.lock:
                self._waveforms[kept] = waveform
                if len(self._waveforms) > _KEPT_WAVEFORMS:
                    self._waveforms.popitem(last=False)
        context = {"waveform": waveform, "name": name, "kept": kept}
        elements = list(waveform_charts(waveform, name, _zoom_s(request)))
        return _html(request, _render("waveform", context | {"elements": elements}))

    def evidence(self, request: Request) -> Response:
        return Response(self._ask_for_evidence(request, whole=True), media_type="application/zip")

    def _ask_for_evidence(self, request: Request, *, whole: bool) -> bytes:
        gateway, (alarm, *_) = self._episode(request)
        fields = {"action": "evidence", "by": request.user or "console", "whole": whole}
        return ask(self._fleet, gateway, **fields, alarm=alarm.name, episode=alarm.episode)[1]


def _zoom_s(request: Request) -> tuple[float, float] | None:
    try:
        start_s, end_s = (float(request.query_params[key]) for key in ("from_s", "to_s"))
    except (KeyError, ValueError):
        return None
    return (start_s, end_s) if -math.inf < start_s < end_s < math.inf else None
