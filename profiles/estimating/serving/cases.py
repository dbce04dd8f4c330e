"""One model of a vLLM profile, on some GPU and under some traffic."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from engines.errors import UserError
from engines.findings import Fix
from engines.jobs.words import Word, option_words
from engines.models import checkpoints, hub, reading
from engines.models.checkpoints import Checkpoint
from engines.serving import rules, search
from engines.serving.deployment import SHARE
from engines.serving.estimate import Estimate
from engines.serving.rules import Launch
from engines.serving.search import Layout, Limits, Outcome
from engines.serving.traffic import Traffic
from engines.serving.tuning import UNSCALED, Scales
from engines.simulator.hardware import DEFAULT_GPU, Gpu
from engines.vllm import commands
from engines.vllm.arguments import Fault
from engines.vllm.models import Model, name_for
from profiles.core import launching
from profiles.core.profile import Profile
from profiles.core.registry import VLLM
from profiles.document import store
from profiles.document.values import Values
from profiles.estimating.serving import calibrations
from profiles.kinds.simulation import definitions
from profiles.kinds.vllm import judging, placing
from profiles.kinds.vllm.spec import VllmSpec

_NOT_MODELLED = "speculative-config enable-lora kv-transfer-config enable-eplb enable-dbo".split()
_NOT_MODELLED += "prefill-context-parallel-size hf-config-path kv-offloading-size".split()
_CANNOT_BE_BUILT = ("heads", "widths", "stages", "dcp")
_SHOWN_ANYWAY = ("weights", "kv-cache")
_PCIE_GB_S = 31  # between GPUs of which nothing else is known
_MOST = 10**8  # tokens or users


class Refused(UserError):
    """The layout does not divide the model."""


@dataclass(frozen=True)
class Case:
    profile: Profile
    spec: VllmSpec
    key: str
    launch: Launch
    calibration: str | None
    scales: Scales
    own_notes: tuple[str, ...]
    knows_speed: bool = True  # of a GPU that moetui lacks, only the memory may be given

    @property
    def model(self) -> Model:
        return self.spec.models[self.key]

    @property
    def limits(self) -> Limits:
        return Limits(self.spec.load.ttft_ms, self.spec.load.tpot_ms)

    @cached_property
    def estimate(self) -> Estimate:
        """Raises Refused."""
        for fault in rules.faults(self.launch):
            if fault.rule in _CANNOT_BE_BUILT:
                raise Refused(f"{self.model.name}: {fault.message}")
        assert self.launch.estimate
        return replace(self.launch.estimate, scales=self.scales)

    @property
    def notes(self) -> list[str]:
        faults = [each for each in rules.faults(self.launch) if each.rule not in _SHOWN_ANYWAY]
        return [*map(_note, faults), *self.lasting_notes]

    @property
    def lasting_notes(self) -> list[str]:
        """Those that hold whatever the layout."""
        given = self.launch.arguments
        notes = [*map(_note, given.faults)]
        used = (flag for flag in _NOT_MODELLED if given.values.get(flag, False) is not False)
        notes += [f"--{flag} is not modelled" for flag in used]
        notes += [f"{word} may hold flags, and is left out" for word in given.unknown]
        if given.get("cpu-offload-gb"):
            notes.append("the time to fetch offloaded weights is not modelled")
        takes_all = given.release.flag("--enable-extensible-kv-cache")
        if takes_all and SHARE not in given.values:
            share = f"{self.launch.deployment.share:g}"
            larger = "unless you set it, vLLM 0.35 and later may make the cache larger"
            notes.append(f"--{SHARE} is taken as {share}; {larger}")
        return [*notes, *self.own_notes]

    def traffic(
        self,
        input_len: int | None = None,
        output_len: int | None = None,
        concurrency: int | None = None,
    ) -> Traffic | None:
        """What is not given comes from the model's first lengths and largest batch.

        None without lengths. A concurrency of 0 is none. Raises UserError.
        """
        model, asked = self.model, (input_len, output_len, concurrency)
        if not all(1 <= count <= _MOST for count in asked if count is not None):
            raise UserError(f"lengths and concurrency must be from 1 to {_MOST:,}")
        if not self.knows_speed:
            if any(asked):
                self.require_speed()
            return None
        prompt = input_len or next(iter(model.prompts), None)
        output = output_len or next(iter(model.completions), None)
        if not (prompt and output):
            if any(asked):
                raise UserError("give both --input-len and --output-len")
            return None
        if prompt + output > (longest := self.launch.deployment.max_length):
            lengths = f"{prompt} + {output} tokens"
            raise UserError(f"{model.name}: {lengths} are above max_model_len {longest}")
        users = concurrency or max(model.batches, default=0)
        return Traffic(prompt, output, users, self.spec.load.rounds)

    def require_speed(self) -> None:
        if not self.knows_speed:
            keys = "simulator.bf16_tflops and simulator.memory_gb_s"
            raise UserError(
                f"moetui does not know how fast a {self.launch.gpu.name} is: set {keys}"
            )

    def search(self, gpus: int, traffic: Traffic, limits: Limits) -> Outcome:
        return search.search(self.launch, gpus, traffic, limits, self.scales)

    def words_with(self, layout: Layout) -> list[Word]:
        """All the flags of a server with this layout."""
        named, others = commands.split_flags(judging.words_of(self.spec, self.model))
        gone = {name for flag in layout.change for name in self.launch.arguments.spellings(flag)}
        sizes = {n: () if v is True else (v,) for n, v in layout.change.items() if v is not None}
        kept = {name: words for name, words in named.items() if name not in gone}
        return [*option_words({**sizes, **kept}), *others]

    def fix_for(self, layout: Layout) -> Fix:
        """Raises UserError."""
        if not (fix := placing.fix_of(self.spec, self.key, self.launch.arguments, layout.change)):
            raise UserError("extra_args holds the layout beside variables: move it to [vllm] first")
        sizes, is_alone = layout.estimate.deployment, len(self.spec.active) == 1
        return {
            **fix,
            **(placing.room_for(self.spec, sizes.gpus, sizes.dp, exactly=is_alone) or {}),
        }


def _note(fault: Fault) -> str:
    return f"vLLM would refuse: {fault.message}" if fault.severity == "error" else fault.message


def server_of(model: str) -> Profile:
    """With vLLM's defaults, for a folder, its config.json or a name on Hugging Face."""
    path = str(Path(model).absolute().parent) if Path(model).name == "config.json" else model
    values: Values = {("kind",): VLLM.name, ("mode",): "serve", ("model", "1", "path"): path}
    return Profile(name_for(path), values, {})


def of(
    profile: Profile,
    gpu: str | None = None,
    calibration: str | None = None,
    *,
    key: str | None = None,
    may_download: bool = True,
) -> list[Case]:
    """For each model that the job would load, or the one with `key`. Raises UserError."""
    spec = profile.spec()
    assert isinstance(spec, VllmSpec)
    if not spec.active:
        raise UserError(f"{profile.name} has no model")
    calibration = calibration or spec.simulator.calibration
    stored = calibrations.load(calibration) if calibration else None
    device, knows_speed = _gpu(spec, gpu, stored.gpu if stored else None)
    release = judging.release_of(spec)
    cases, chosen = [], {key: spec.models[key]} if key and key in spec.models else spec.active
    for own, model in chosen.items():
        checkpoint = _checkpoint(spec, model, may_download)
        launch = judging.launch_of(spec, model, checkpoint, release, device)
        assert launch.subject
        if not (served := launch.subject.served):
            raise UserError(f"{checkpoint.folder / 'config.json'}: {launch.subject.problem}")
        notes = [f"the figures of {device.name} are unverified"] * (not device.verified)
        if stored and stored.gpu != device.name:
            notes.append(f"calibration {calibration} was made on {stored.gpu}")
        if stored and served.model.family not in stored.families:
            notes.append(f"calibration {calibration} is of another model")
        scales, server = stored.scales if stored else UNSCALED, replace(launch, is_offline=False)
        cases.append(Case(profile, spec, own, server, calibration, scales, (*notes,), knows_speed))
    return cases


def _gpu(spec: VllmSpec, asked: str | None, calibrated: str | None) -> tuple[Gpu, bool]:
    """And whether its speed is known."""
    name, figures, knows_speed = asked or spec.simulator.gpu or calibrated, spec.simulator, True
    usual = definitions.gpu(DEFAULT_GPU)
    try:
        gpu = definitions.gpu(name) if name else judging.known_gpu(spec) or usual
    except UserError as error:
        if not (name and (spec.gpu_gib or figures.memory_gib)):
            raise UserError(f"{error}. For the memory alone, gpu_gib is enough") from None
        gpu = replace(usual, name=name, fp8_tflops=None, scale_up_gb_s=_PCIE_GB_S)
        knows_speed = bool(figures.bf16_tflops and figures.memory_gb_s)
    gpu = definitions.with_figures(gpu, figures)
    return replace(gpu, memory_gib=spec.gpu_gib or gpu.memory_gib), knows_speed


def _checkpoint(spec: VllmSpec, model: Model, may_download: bool) -> Checkpoint:
    path, cwd = model.path, launching.working_folder(spec)
    if found := judging.checkpoint_of(spec, model):
        return found
    if not isinstance(path, str):
        raise UserError(f"{model.name}: only the job can tell where {path.template} is")
    is_a_name = "/" in path and hub.is_a_name(path) and not (cwd / path.split("/")[0]).exists()
    if is_a_name and not may_download:
        raise UserError(f"{path} is not here: `moetui estimate` fetches its config.json")
    if is_a_name and (found := checkpoints.find(str(hub.config_of(path).parent), cwd, {})):
        return found
    if store.exists(config := cwd / path / "config.json"):
        reading.entries_of(config)  # which says what is wrong with it
    raise UserError(f"{model.name}: {cwd / path} has no config.json that can be read")
