"""A script's launches of vLLM: a profile for each server, and one for benchmarks that are alike."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from engines.errors import UserError
from engines.home import typed_path
from engines.jobs.words import Options, Word, option_words
from engines.shell import files
from engines.shell.commands import vllm
from engines.shell.launches import Launch, program_name
from engines.shell.shell import Shell
from engines.shell.unknowns import is_known
from engines.vllm import commands, config_file, model_list, models
from engines.vllm.models import FLAG_OF, READERS, Model, Point
from profiles.document import store
from profiles.document.values import Value, Values, as_text
from profiles.importing import launches as training
from profiles.importing import options
from profiles.importing.exported import Exported
from profiles.importing.flags import typed
from profiles.importing.resolving import ValueResolver
from profiles.importing.results import Imported
from profiles.importing.sizes import Ranks
from profiles.importing.writing import names_for
from profiles.kinds.vllm import import_list, import_load, listing

_LISTS = ("batches", "prompts", "completions")
_NEWER_NAMES = {"random-input-len": "input-len", "random-output-len": "output-len"}
_OF_A_SERVER = ("model", "served-model-name", "host", "port")
_DEFAULT_BATCH = "1000"  # vLLM's
_IN_THE_LAYOUT = re.compile(r"(?P<results>.+)/(?P<name>[^/]+)/(?P=name)_tp[^/]*\.txt", re.DOTALL)
_COUNT_VARIABLE = re.compile(r"--num[-_]prompts[\s=]+\$\{?(\w+)")


class _Call(NamedTuple):
    """One launch's arguments."""

    launch: Launch
    fields: dict[str, str]  # of a model, by their names in a list
    flags: dict[str, tuple[str, ...]]  # the other long options
    others: list[str]
    output: str


def imported(path: Path, text: str, shell: Shell, exported: Exported | None) -> list[Imported]:
    groups: dict[object, list[_Call]] = {}
    clients: dict[object, list[Launch]] = {}  # by the server that they follow
    server = None
    for number, launch in enumerate(shell.report.launches):
        command = launch.command
        if vllm.mode_of(command) == "load":
            if server is None:
                groups[server := number] = [_served_for(launch)]
            clients.setdefault(server, []).append(launch)
            continue
        server = number if vllm.mode_of(command) == "serve" else server
        alike = (command.python, command.script, launch.env, launch.cwd, launch.placement)
        key = repr(alike) if vllm.mode_of(command) == "sweep" else number
        groups.setdefault(key, []).append(_call(launch))
    return [
        _Importer(path, text, shell, calls, exported).profile(name, clients.get(key, []))
        for name, (key, calls) in zip(names_for(path, len(groups)), groups.items(), strict=True)
    ]


def _served_for(client: Launch) -> _Call:
    """Where the script measures a server that it does not start."""
    path = _call(client).fields.get("path")
    return _Call(client, {"path": path} if path else {}, {}, [], "")


def _call(launch: Launch) -> _Call:
    named, others = commands.split_flags(vllm.arguments_of(launch.command))
    flags = {name: tuple(map(as_text, words)) for name, words in named.items()}
    is_random = flags.get("dataset-name") == ("random",)
    if is_random:
        del flags["dataset-name"]
    flags |= {old: flags.pop(new) for new, old in _NEWER_NAMES.items() if new in flags}
    flags = {**_in_the_config(launch, flags), **flags}
    fields = {name: " ".join(flags[flag]) for name, flag in FLAG_OF.items() if flag in flags}
    # Any other stays a flag, as it was typed, for the verdict to judge.
    fields = {name: text for name, text in fields.items() if _means_the_same(name, text)}
    flags = {flag: words for flag, words in flags.items() if flag not in map(FLAG_OF.get, fields)}
    output = "".join(flags.pop("output-json", ()))
    if vllm.mode_of(launch.command) == "sweep":
        fields.setdefault("batches", _DEFAULT_BATCH)
    elif len(flags.get("served-model-name", ())) == 1:
        served = flags["served-model-name"][0]
        if is_known(served) and models.name_for(served) == served:
            fields["name"] = flags.pop("served-model-name")[0]
    if place := _IN_THE_LAYOUT.fullmatch(output):
        fields["name"] = place["name"]
    return _Call(launch, fields, flags, [*map(as_text, others)], output)


def _in_the_config(launch: Launch, flags: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """What the profile's own keys would otherwise overrule."""
    with suppress(UserError):
        if len(words := flags.get("config", ())) == 1 and is_known(*words):
            path = typed_path(words[0], Path(launch.cwd or ""))
            named = commands.split_flags(config_file.words_in(path))[0]
            return {n: (*map(as_text, named[n]),) for n in _OF_A_SERVER if n in named}
    return {}


def _means_the_same(name: str, text: str) -> bool:
    """As a model's field, which forgives what vLLM does not, and has no `auto` length."""
    if name in ("path", *_LISTS) or not text.strip() or not is_known(text):
        return True
    try:
        value = READERS[name](text)
    except ValueError:
        return False
    is_a_float = name != "gpu_memory_utilization" and "." in text
    return value == text if name == "dtype" else bool(value) and not (is_a_float or "," in text)


class _Importer:
    def __init__(
        self, path: Path, text: str, shell: Shell, calls: list[_Call], exported: Exported | None
    ) -> None:
        self._path, self._text, self._shell, self._exported = path, text, shell, exported
        # A line of a list that the script would stumble over makes a call with no model.
        self._calls = [call for call in calls if call.fields.get("path", "").strip()] or calls
        self._first = self._calls[0]
        self._resolver = ValueResolver(shell, self._first.launch.where)
        self._shared = {
            name: words
            for name, words in self._first.flags.items()
            if all(call.flags.get(name) == words for call in self._calls)
        }

    def profile(self, name: str, clients: list[Launch]) -> Imported:
        launch, resolver = self._first.launch, self._resolver
        is_sweep = vllm.mode_of(launch.command) == "sweep"
        listed, lacks = self._list() if is_sweep else (None, "")
        found = import_list.models_of(listed) if listed else {}
        called = [] if listed or lacks else self._models()
        values = import_list.HEAD | (
            self._sweep(bool(listed or lacks)) if is_sweep else self._server()
        )
        if clients:
            called[0], load = import_load.of(called[0], clients, resolver)
            values |= load
        values |= listing.values_of([*found.values(), *called])
        if FLAG_OF["tp"] in self._shared:  # which a model's own would overrule
            values = {key: value for key, value in values.items() if key[2:] != ("tp",)}
        values |= listing.flag_values(self._filled(self._shared))
        if others := self._first.others:
            values["extra_args",] = [*map(resolver.wanted, others)]
        env = training.environment(launch, resolver)
        values |= self._launch() | {("env", key): word for key, word in env.items()}
        values = dict(sorted(values.items(), key=lambda item: len(item[0]) > 1))
        lines, unresolved = import_list.lines_of(found), resolver.in_order()
        return Imported(name, launch.where, values, "", (), env, None, unresolved, lines, lacks)

    def _list(self) -> tuple[Path | None, str]:
        """The model list that the script reads or, if that is not here, what to do about it."""
        shell, is_unknown = self._shell, not is_known(self._first.fields.get("tp", ""))
        for read in shell.report.inputs:
            names = [
                n for n, v in shell.state.scopes[0].items() if v.text and self._is(v.text, read)
            ]
            if given := [
                shell.assumptions.answers[n] for n in names if n in shell.assumptions.answers
            ]:
                return typed_path(given[0]), ""
            if store.exists(Path(read)):
                text = files.text_of(shell, read)  # None if it is not UTF-8, which reading says
                if is_unknown if text is None else model_list.is_one(text, Path(read).suffix):
                    return Path(read), ""
            elif is_unknown and ";" in self._text:
                if store.exists(beside := self._path.with_name(Path(read).name)):
                    self._resolver.note(f"the list {read}, which is not here: {beside} was read")
                    return beside, ""
                how = f"--var {names[0]}=FILE names your copy" if names else "copy it beside this"
                lacks = f"the models of {read}, which is not here: {how}"
                self._resolver.note(lacks)
                return None, f"it needs {lacks}"
        return None, ""

    def _is(self, text: str, path: str) -> bool:
        return self._shell.path(text) == path

    def _models(self) -> list[Model]:
        """Calls that differ only in their point become one model, if its lists can say so."""
        points: dict[Model, dict[Point, None]] = {}
        whole = []
        for model in map(self._model, self._calls):
            if all(len(getattr(model, name)) == 1 for name in _LISTS):
                bare = replace(model, batches=(), prompts=(), completions=())
                points.setdefault(bare, {}).update(dict.fromkeys(model.points(paired=False)))
            else:
                whole.append(model)
        return [*whole, *(part for each in points.items() for part in _with_points(*each))]

    def _model(self, call: _Call) -> Model:
        resolver, where = self._resolver, call.launch.where
        if "path" not in call.fields:
            raise UserError(f"{where}: the command names no model")
        path = resolver.wanted(call.fields["path"].strip())
        own = {name: words for name, words in call.flags.items() if name not in self._shared}
        model = Model("", path, flags=tuple(option_words(self._filled(own))))
        for name, text in call.fields.items():
            if is_known(text):
                try:
                    model = replace(model, **{name: READERS[name](text)})
                except ValueError as error:
                    flag = f"--{FLAG_OF[name]}" if name in FLAG_OF else "the model's name"
                    raise UserError(f"{where}: {flag} {error}") from None
            elif name not in ("name", "path"):
                resolver.demanded(text, f"--{FLAG_OF[name]}")
        return model

    def _filled(self, flags: dict[str, tuple[str, ...]]) -> Options:
        return {name: tuple(map(self._resolver.wanted, words)) for name, words in flags.items()}

    def _sweep(self, is_listed: bool) -> Values:
        values: Values = {}
        if output := self._first.output:
            place = _IN_THE_LAYOUT.fullmatch(output)
            folder = place["results"] if place else output.rpartition("/")[0]
            if not place:
                self._resolver.note(f"--output-json {output}: a result goes to NAME/NAME_tpN.txt")
            if results := folder and self._resolver.optional(folder):
                values["sweep", "results"] = results
        if script := vllm.script_of(self._first.launch.command):
            values["sweep", "script"] = self._resolver.wanted(script)
            if self._passes_lists(is_listed):
                way = "paired" if self._exported and " paired' " in self._text else "crossed"
                values |= {("sweep", "takes_lists"): True, ("sweep", "lengths"): way}
        return values

    def _passes_lists(self, is_listed: bool) -> bool:
        """A list that is not here shows nothing, but the script does: it has no loop for them."""
        if any(" " in call.fields.get(name, "").strip() for call in self._calls for name in _LISTS):
            return True
        variable = _COUNT_VARIABLE.search(self._text) if is_listed else None
        return bool(variable and not re.search(rf"\bfor\s+{variable[1]}\b", self._text))

    def _server(self) -> Values:
        values: Values = {("mode",): "serve"}
        if vllm.mode_of(self._first.launch.command) == "load":
            self._resolver.note("the server that it measures: this profile starts one of its own")
        elif "host" not in self._shared:
            self._resolver.note(
                "vLLM's default of accepting other hosts: set serve.host to 0.0.0.0"
            )
        for name in ("host", "port"):
            words = self._shared.get(name, ())
            if len(words) == 1 and is_known(*words) and (name == "host" or _is_a_port(*words)):
                values["serve", name] = typed(self._shared.pop(name)[0])
        return values

    def _launch(self) -> Values:
        launch, resolver, exported = self._first.launch, self._resolver, self._exported
        in_slurm = launch.placement.sbatch is not None
        ranks = Ranks("none", 1, 1, 1)
        is_ours = bool(exported)
        tables = options.of_slurm(launch, ranks, resolver, is_exported=is_ours) if in_slurm else {}
        gpus = (launch.placement.sbatch or {}).get("gpus-per-node")
        is_derived = gpus and ("launch", "slurm", "gpus-per-node") not in tables
        settings: dict[str, Value | None] = {
            "backend": "slurm" if in_slurm else None,
            "procs_per_node": typed(gpus) if is_derived else None,
            "python": self._python(),
            "wrapper": [*map(resolver.wanted, launch.placement.wrapper)],
            "cwd": training.folder(launch, resolver, is_exported=is_ours),
        }
        settings["setup"] = [*(exported.setup if exported else ()), *launch.setup, *resolver.setup]
        return {("launch", name): value for name, value in settings.items() if value} | tables

    def _python(self) -> Word | None:
        program = self._first.launch.command.python[0]
        if program_name(program) == "vllm":
            program = program.removesuffix("vllm") + "python" if "/" in program else ""
        return self._resolver.wanted(program) if program else None


def _is_a_port(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,5}", text)) and 0 < int(text) < 2**16


def _with_points(model: Model, points: dict[Point, None]) -> list[Model]:
    def listing_all(some: list[Point]) -> Model:
        batches, prompts, completions = (tuple(dict.fromkeys(v)) for v in zip(*some, strict=True))
        return replace(model, batches=batches, prompts=prompts, completions=completions)

    one = listing_all([*points])
    if len(one.batches) * len(one.prompts) * len(one.completions) == len(points):
        return [one]
    by_lengths: dict[tuple[int, ...], list[Point]] = {}
    for point in points:
        by_lengths.setdefault(point[1:], []).append(point)
    return [*map(listing_all, by_lengths.values())]
