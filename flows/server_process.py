"""A Prefect server on loopback that lives as long as its standard input stays open.

The system closes that pipe however the parent ends, `kill -9` included. `local_server` is the parent's side.
"""

import asyncio
import gc
import os
import socket
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI


def exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


async def temporary_app() -> "FastAPI":
    """Only the routes that a flow run calls, on tables made without replaying Prefect's migrations."""
    from fastapi import FastAPI
    from prefect.server.api import flow_runs, flows
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():  # `create_all` trips on a repeated index name
            await connection.execute(CreateTable(table))
            for index in table.indexes:
                if index.unique:
                    await connection.execute(CreateIndex(index))
    app = FastAPI()
    for routes in (flows, flow_runs):
        app.include_router(routes.router, prefix="/api")
    await rehearse(app)
    return app


async def rehearse(app: "FastAPI") -> None:
    """The first requests take half a second, which is better spent while the parent is still busy."""
    import httpx

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/api") as api:
        flow = await api.post("/flows/", json={"name": "rehearsal"})
        await api.post("/flow_runs/", json={"flow_id": flow.json()["id"], "state": {"type": "PENDING"}})


async def full_app() -> "FastAPI":
    from prefect.server.api.server import create_app

    return create_app()


async def serve(kind: str, port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port))
    # Without this, each small reply waits 40 ms for the client's delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ["PREFECT_API_URL"] = os.environ["PREFECT_SERVER_UI_API_URL"] = f"{address}/api"

    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    import uvicorn

    app = await {"temporary": temporary_app, "full": full_app}[kind]()
    gc.freeze()
    gc.enable()

    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    serving = asyncio.create_task(server.serve([listener]))
    while not server.started and not serving.done():
        await asyncio.sleep(0.01)
    if server.started:
        print(address, flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on
    await serving


if __name__ == "__main__":
    threading.Thread(target=exit_with_parent, daemon=True).start()
    asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
