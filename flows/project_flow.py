"""A Prefect flow that needs no set-up: called with no server named, it brings its own."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, ParamSpec, cast

from prefect import Flow
from prefect.context import FlowRunContext

from churn_pipeline.errors import ChurnError
from churn_pipeline.flows.connection import (
    check_named_server,
    named_server,
    naming_server_faults,
    on_temporary_server,
    quiet_console,
)
from churn_pipeline.flows.local_server import stop_unused_temporary_server, temporary_server
from churn_pipeline.parallel import Result
from churn_pipeline.pipeline.preload import warm_up
from churn_pipeline.project import Project

Parameters = ParamSpec("Parameters")


class ProjectFlow(Flow[Parameters, Result]):
    """Deployments bypass `__call__`: they already have a server."""

    def __call__(self, project: str | Path, *args: Any, **kwargs: Any) -> Result:  # type: ignore[override]
        with ExitStack() as stack:
            stack.enter_context(quiet_console())
            if named_server():
                stop_unused_temporary_server()
                check_named_server()
                stack.enter_context(naming_server_faults())
            elif not FlowRunContext.get():  # a subflow stays on its parent's server
                start_server_and_load(Project.open(project))
                stack.enter_context(on_temporary_server())
            try:
                return cast(Result, super().__call__(str(project), *args, **kwargs))
            except ChurnError as fault:  # its message says it all, and Prefect's frames would bury it
                raise fault.with_traceback(None) from None


def start_server_and_load(project: Project) -> None:
    """The server starts in its own process, so this one loads data instead of waiting for it."""
    if not temporary_server().known_address:
        warm_up(project.folder)
