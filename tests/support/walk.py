"""Visits every route, question and command as whoever runs this, and prints each reply.

They are all found in the program itself, so a new one is walked without being listed here.

    python -m tests.support.walk PORT SUBJECT...
"""

import json
import pkgutil
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import get_args
from urllib.parse import quote

from click.testing import CliRunner
from msgspec import structs

from jobtail import api
from jobtail.api.question import find_question
from jobtail.api.remote import ASK_PATH
from jobtail.cli import main
from jobtail.model.errors import RequestError
from jobtail.model.filter import JobId
from jobtail.web import Readouts, Site

COUNTS = ("limit", "failures")


def addresses(subjects):
    for route in (
        Site(Readouts(bytes, bytes, str, str), None, Path(), None, None).application().router.routes()
    ):
        path = route.resource.canonical
        if route.method == "POST" and not path.startswith(ASK_PATH):
            yield path, "", "{}"
        elif route.method == "GET" and "{" in path:
            yield from ((path.partition("{")[0] + quote(subject), subject, None) for subject in subjects)
        elif route.method == "GET":
            yield path, "", None
            for subject in subjects:
                yield f"{path}?{'job' if subject.isdecimal() else 'search'}={quote(subject)}", subject, None


def questions(subjects):
    """With every flag set, and each subject in the filter and in each field that can take it."""
    for module in pkgutil.iter_modules(api.__path__):
        with suppress(RequestError):
            fields = structs.fields(find_question(module.name).request)
            flags = {field.name: True for field in fields if field.type is bool}
            flags |= {field.name: 50 for field in fields if field.required and field.name in COUNTS}
            bodies = [("", {}), ("", flags)]
            for subject in subjects:
                job = {"id": subject} if subject.isdecimal() else None
                bodies.append(
                    (subject, {**flags, "wanted": {"jobs": [job]} if job else {"names": [subject]}})
                )
                for field in fields:
                    kinds = (field.type, *get_args(field.type))
                    if value := job if JobId in kinds else subject if str in kinds else None:
                        is_list = getattr(field.type, "__origin__", None) is tuple
                        bodies.append((subject, {**flags, field.name: [value] if is_list else value}))
            yield from ((ASK_PATH + module.name, subject, json.dumps(body)) for subject, body in bodies)


def commands(subjects):
    for name, command in main.commands.items():
        options = {spelling for option in command.params for spelling in option.opts}
        if "--server" in options:
            brief = ["--timeout", "0.1s"] * ("--timeout" in options)
            for subject in ("", *subjects):
                for form in ([], ["--json"])[: 1 + ("--json" in options)]:
                    yield [name, *filter(None, [subject]), *brief, *form], subject


def walk(port, subjects):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        for path, subject, body in (*addresses(subjects), *questions(subjects)):
            connection.request("GET" if body is None else "POST", path, body)
            reply = connection.getresponse()
            yield f"{path} {body or ''}".strip(), subject, reply.status, reply.read().decode()
    for words, subject in commands(subjects):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        yield " ".join(words), subject, result.exit_code, result.output
    typing = {"_JOBTAIL_COMPLETE": "bash_complete", "COMP_WORDS": "jobtail why ", "COMP_CWORD": "2"}
    yield "completion", "", 0, CliRunner().invoke(main, env=typing, prog_name="jobtail").output


if __name__ == "__main__":
    json.dump(list(walk(int(sys.argv[1]), sys.argv[2:])), sys.stdout)
