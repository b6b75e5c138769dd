"""The routes. They take kernel ids, and never a path or a command."""

from __future__ import annotations

import asyncio
import json

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from tornado import web

from ipygpu.errors import IpygpuError
from ipygpu.monitor.history import DAY
from ipygpu.monitor.samples import SCHEMA
from ipygpu.monitor.service import Service
from ipygpu.system.tasks import spawn


class _Handler(APIHandler):
    auth_resource = "kernels"

    def initialize(self, service: Service) -> None:
        self.service = service

    def pid_of(self, kernel_id: str) -> int | None:
        if kernel_id not in self.kernel_manager:
            raise web.HTTPError(404, "There is no such kernel. It may have been shut down.")
        return self.service.kernels.pid_of(kernel_id)


class _Polled(_Handler):
    _track_activity = False  # or an open tab would keep the server from being culled


class Sample(_Polled):
    @web.authenticated
    @authorized(action="read")
    async def get(self) -> None:
        self.finish(await self.service.sample(passive=self.get_query_argument("passive", "0") == "1"))


class History(_Polled):
    @web.authenticated
    @authorized(action="read")
    async def get(self) -> None:
        seconds = self.get_query_argument("seconds", "600")
        if not (seconds.isdecimal() and len(seconds) < 6 and 1 <= int(seconds) <= DAY):
            raise web.HTTPError(400, f"seconds must be a whole number from 1 to {DAY}")
        self.finish(self.service.history(int(seconds)))


class KernelList(_Polled):
    @web.authenticated
    @authorized(action="read")
    async def get(self) -> None:
        owners = await self.service.kernels.owners()
        kernels = [{"pid": pid, **vars(owner)} for pid, owner in owners.items()]
        self.finish(json.dumps({"schema": SCHEMA, "kernels": kernels}))


class Survivors(_Handler):
    @web.authenticated
    @authorized(action="read")
    async def get(self, kernel_id: str) -> None:
        pid = self.pid_of(kernel_id)
        processes = await asyncio.wrap_future(spawn(lambda: self.service.survivors(pid))) if pid else []
        self.finish(json.dumps({"schema": SCHEMA, "processes": processes}))


class KernelAction(_Handler):
    @web.authenticated
    @authorized(action="execute")
    async def post(self, kernel_id: str, action: str) -> None:
        from ipygpu.doctor import server_kernels

        pid = self.pid_of(kernel_id)
        work = server_kernels.check if action == "check" else server_kernels.save
        try:
            self.finish(json.dumps(await asyncio.wrap_future(spawn(lambda: work(pid)))))
        except IpygpuError as error:
            self.set_status(409)
            self.finish(json.dumps({"message": str(error)}))


ROUTES: dict[str, type[APIHandler]] = {
    "sample": Sample,
    "history": History,
    "kernels": KernelList,
    r"kernels/([\w-]+)/survivors": Survivors,
    r"kernels/([\w-]+)/(check|save)": KernelAction,
}
