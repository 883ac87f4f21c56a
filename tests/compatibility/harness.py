"""Calls a release through its public interfaces, to record its answers or to check them."""

import contextlib
import inspect
import json
import runpy
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import click
from click.testing import CliRunner

import tilewright


def invoke(main, line):
    """Run a command line in this process, and return click's result."""
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def list_flags(command, name="tilewright"):
    """Return the flags and arguments of every command, each with its choices."""
    flags = {
        spelling if isinstance(parameter, click.Option) else f"argument {index}": [
            *getattr(parameter.type, "choices", ())
        ]
        for index, parameter in enumerate(
            sorted(command.params, key=lambda parameter: isinstance(parameter, click.Option))
        )
        for spelling in (*parameter.opts, *parameter.secondary_opts)
    }
    found = {name: flags}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            found |= list_flags(command.get_command(context, child), f"{name} {child}")
    return found


def list_signatures():
    """Return the parameters of each public function and method, and None for other members."""
    found = {}
    for name in tilewright.__all__:
        value = getattr(tilewright, name)
        members = {name: value}
        if isinstance(value, type):
            own = (key for key in {*vars(value), *inspect.get_annotations(value)} if key[0] != "_")
            members = {f"{name}.{key}": getattr(value, key, None) for key in sorted(own)}
            members[name] = value.__init__ if name == "Workspace" else None
        for key, member in members.items():
            found[key] = _parameters(member) if inspect.isfunction(member) else None
    return found


def _parameters(function):
    return {
        name: {
            "position": None if each.kind >= each.KEYWORD_ONLY else position,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for position, (name, each) in enumerate(inspect.signature(function).parameters.items())
    }


def list_picks(policy, sizes):
    """Return a policy's ranked list at each set of sizes."""
    return [policy.top(3, **dict(zip(policy.dims, each, strict=False))) for each in sizes]


def launch_example_kernel(lengths):
    """Load `double.py` afresh, as a new process would, and return its config at each length."""
    module, picks = runpy.run_path("double.py"), []
    for length in lengths:
        module["run"](*module["inputs"](length, "cpu"))
        picks.append(module["kernel"].best_config.all_kwargs())
    return module["kernel"], picks


def list_dagster_names(definitions):
    """Return the names that a deployment's run configs, selections and alerts refer to."""
    repository = definitions.get_repository_def()
    jobs = [job for job in repository.get_all_jobs() if not job.name.startswith("__")]
    graph = repository.asset_graph
    names = {
        "assets": [key.to_user_string() for key in graph.get_all_asset_keys()],
        "checks": [key.to_user_string() for key in graph.asset_check_keys],
        "jobs": [job.name for job in jobs],
        "schedules": [schedule.name for schedule in repository.schedule_defs],
        "sensors": [sensor.name for sensor in repository.sensor_defs],
        "resources": list(definitions.resources),
        "config": [
            path
            for job in jobs
            for section in ("ops", "resources")
            for path in _config_paths(
                job.run_config_schema.config_type.fields[section], f"{job.name}.{section}"
            )
        ],
    }
    return {kind: sorted(found) for kind, found in names.items()}


def _config_paths(field, prefix):
    children = getattr(field.config_type, "fields", None)
    if children is None and ".config." in prefix:
        yield prefix
    for name, child in (children or {}).items():
        yield from _config_paths(child, f"{prefix}.{name}")


@contextlib.contextmanager
def webhook():
    """Serve a webhook on loopback. Yields its URL and the list of messages that it receives."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", messages
        finally:
            server.shutdown()
