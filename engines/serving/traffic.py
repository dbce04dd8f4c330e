"""From steps to latencies: prompts share steps with decoding, and wait when the cache is full."""

from typing import NamedTuple

from engines.serving.step_time import Step, StepTimer

ROUNDS = 10  # requests that each user sends, so the first tenth all arrive at once


class Traffic(NamedTuple):
    input_len: int
    output_len: int
    concurrency: int  # users, each of whom sends a request when the last has ended
    rounds: int = ROUNDS


class Latency(NamedTuple):
    """Means, as `vllm bench serve` reports them."""

    ttft_s: float
    tpot_s: float
    output_tokens_per_s: float  # of the whole server
    running: float  # requests, over all engines; any others wait
    parts: Step  # of `tpot_s`
    prefill_share: float  # of `tpot_s`, that other users' prompts add


def latency(timer: StepTimer, traffic: Traffic, room: float, request_s: float) -> Latency:
    """`room` is how many such requests one engine's cache holds."""
    deployment, (prompt, output, users, rounds) = timer.deployment, traffic
    engines, budget = min(deployment.dp, users), deployment.batched_tokens
    waiting, context = users / engines, prompt + output / 2
    lanes = min(deployment.pp, waiting)  # batches in flight, one in each stage
    # A step's tokens must also cover the prompts of those that take the finished ones' places.
    affordable = lanes * budget * output / (prompt + output)
    running = max(1, min(waiting, room, deployment.max_sequences, affordable))
    batch = max(1, running / lanes)
    # A full pipeline moves at the pace of its slowest stage.
    pace = max(1, timer.imbalance * lanes / deployment.pp)

    def step(*sizes: float) -> Step:
        return Step(*(pace * seconds for seconds in timer.step(*sizes)))

    alone = step(batch, context)
    chunk = max(1, budget - batch)

    def decoding(prompts: float) -> Step:
        """The mean step of a request, while so many prompts come in."""
        if prompts <= 0:
            return alone
        size = min(chunk, prompt * max(1, batch / output))
        share = min(1, prompts * prompt / lanes / size / output)
        # A prompt holds up every engine, and every batch behind it in a pipeline.
        held_up = 1 - (1 - share) ** (engines * lanes)
        prefilling = engines * share / (1 - (1 - share) ** engines or 1)
        mixed = step(batch, context, size, prompt, prefilling)
        return Step(*(a + held_up * (m - a) for a, m in zip(alone, mixed, strict=True)))

    steady = decoding(running - 1)
    tpot_s = sum(steady)
    steps = max(1, prompt / chunk)
    own_s = steps * sum(timer.step(batch - 1, context, prompt / steps, prompt))
    own_s /= min(steps, deployment.pp) ** 0.5  # a long prompt's chunks overlap in a pipeline
    # It waits for the step under way, and for one that has been scheduled already.
    busy = 1 - sum(alone) / tpot_s
    ahead_s = (sum(alone) + busy * own_s / 2) * (running > 1)
    service_s = own_s + ahead_s + (output - 1) * tpot_s
    queued_s = (waiting / running - 1) * service_s if waiting > running else 0

    # At the start all users arrive at once, and their prompts fill whole steps.
    size = min(max(1, budget - batch / 2), running * prompt)
    full_step_s = sum(step(batch / 2, prompt, size, prompt, engines))
    fill_s = running * prompt / size * full_step_s / lanes
    first_s = max(own_s, fill_s / 2 + fill_s * min(1, max(size, prompt) / running / prompt) / 2)
    late = max(0, 1 - running / waiting)
    first_s += late * (fill_s / 2 + queued_s / 2)
    ttft_s = request_s + (first_s + (rounds - 1) * (own_s + ahead_s + queued_s)) / rounds
    # The last requests see no prompts come after their own.
    parts = decoding((running - 1) * (1 - running / waiting / rounds / 2))
    tpot_s = sum(parts)
    total_s = (rounds * waiting / running - 1) * service_s + fill_s + (output - 1) * sum(alone)
    rate = users * rounds * output / (total_s + rounds * request_s)
    return Latency(ttft_s, tpot_s, rate, running * engines, parts, 1 - sum(alone) / tpot_s)
