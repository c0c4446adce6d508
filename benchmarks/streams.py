"""Steps of unedited models with state: abut's streams beside the ways to run them in its peers."""

import argparse
import os
import runpy
import shutil
import sys
import tempfile
from functools import partial
from itertools import count, cycle
from pathlib import Path

import models
import numpy as np
import report
from systems import onnxruntime_session, openvino_runner
from timing import MALLOC, alternating, in_new_process, loaded, worker

CACHE = ("past_key_values.", "present.")
STATE = {"smollm2": CACHE, "smollm2_genai": CACHE, "wavenet": ("state", "next")}
"""How the names of a model's states start, as inputs and as outputs."""
POSITIONS = (128, 1024, 4096)
SPARE_POSITIONS = 512
QUESTIONS = ("What is the capital of France?", "Write a short poem about it.")


def abut_stream(model, initial):
    import abut

    state = dict([[f"{prefix}*" for prefix in STATE[model]]])
    return abut.compile(models.path(model), state=state).stream(initial)


def by_hand(run, initial):
    """For models whose first result is followed by the states, in the order of the inputs."""
    state = dict(initial)

    def step(feed):
        result, *following = run(feed | state)
        state.update(zip(initial, following, strict=True))
        return result

    return step


def onnxruntime_steps(model, initial):
    session = onnxruntime_session(models.path(model))
    outputs = [session.get_outputs()[0].name, *(name.replace(*STATE[model]) for name in initial)]
    return by_hand(lambda feed: session.run(outputs, feed), initial)


def one_buffer_steps(model, initial):
    """GroupQueryAttention appends in place if a past and its present are bound to one buffer."""
    from onnxruntime import OrtValue

    session = onnxruntime_session(models.path(model))
    binding, room = session.io_binding(), [(0, 0), (0, 0), (0, SPARE_POSITIONS), (0, 0)]
    buffers = {n: OrtValue.ortvalue_from_numpy(np.pad(each, room)) for n, each in initial.items()}
    binding.bind_output("logits")
    for name, buffer in buffers.items():
        binding.bind_ortvalue_input(name, buffer)
        binding.bind_ortvalue_output(name.replace(*CACHE), buffer)

    def step(feed):
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    step.buffers = buffers  # The binding does not keep their arrays alive.
    return step


def openvino_steps(model, initial):
    # A step must not write over the results that it reads, so two requests take turns.
    runs = cycle(openvino_runner(models.path(model), requests=2)[0])
    return by_hand(lambda feed: next(runs)(feed), initial)


SYSTEMS = {
    "abut": abut_stream,
    "ONNX Runtime": onnxruntime_steps,
    "ONNX Runtime, one buffer": one_buffer_steps,
    "OpenVINO": openvino_steps,
}
PEERS = {
    "smollm2": ["ONNX Runtime", "OpenVINO"],
    "smollm2_genai": ["ONNX Runtime", "ONNX Runtime, one buffer"],
    "wavenet": ["ONNX Runtime", "OpenVINO"],
}


def cache_of(positions):
    names = [name for name in models.feeds("smollm2")[0] if name.startswith(CACHE[0])]
    rng = np.random.default_rng(0)
    return {n: rng.standard_normal((1, 3, positions, 64), np.float32) for n in names}


def token_feed(model, position):
    feed = {"input_ids": np.array([[1000]]), "attention_mask": np.ones((1, position + 1), np.int64)}
    return feed if "genai" in model else feed | {"position_ids": np.array([[position]])}


def load(system, model, positions):
    """Returns the result of the third step."""
    loaded.clear()
    if positions is None:
        state = models.feeds(model)[0]
        chunk, step = {"x": state.pop("x")}, SYSTEMS[system](model, state)
        loaded["call"] = lambda: step(chunk)
    else:
        step, places = SYSTEMS[system](model, cache_of(positions)), count(positions)
        loaded["call"] = lambda: step(token_feed(model, next(places)))
    return [loaded["call"]().copy() for _ in range(3)][-1]


def second_keys(model, positions):
    """The new keys of the second layer, by abut and by ONNX Runtime."""
    cache, feed = cache_of(positions), token_feed(model, positions)
    (stream := abut_stream(model, cache))(feed)
    (theirs,) = onnxruntime_session(models.path(model)).run([f"{CACHE[1]}1.key"], feed | cache)
    return stream.state[f"{CACHE[0]}1.key"][:, :, -1], theirs[:, :, -1]


def measure(workers, rounds, inexact, model, positions):
    """Returns each system's seconds, and adds the model to `inexact` if a result is too far off."""
    names = "abut", *PEERS[model]
    results = {name: workers[name].submit(load, name, model, positions).result() for name in names}
    pairs = {name: (each, results["ONNX Runtime"]) for name, each in results.items()}
    if "genai" in model:
        # Its later layers amplify the last bit, until ONNX Runtime's own logits move by units.
        pairs["abut"] = workers["abut"].submit(second_keys, model, positions).result()
    for name, (own, expected) in pairs.items():
        if not (error := np.abs(own - expected).max() / np.abs(expected).max()) <= 1e-3:
            print(f"{model}: {name} has an error of {error:.2g}", file=sys.stderr)
            inexact.append(model)
    return alternating({name: workers[name] for name in results}, rounds, 0.15)


def chat_tokens(system):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(models.SMOLLM2)
    step = SYSTEMS[system]("smollm2", cache_of(0))
    chat = runpy.run_path(str(models.ROOT / "examples/chat.py"))["Chat"](step, tokenizer)
    return [token for question in QUESTIONS for token in chat.answer(question, 100)]


def row(name, seconds, columns):
    own, peers = seconds["abut"], [seconds[each] for each in list(SYSTEMS)[1:] if each in seconds]
    others = [f"{seconds[each] / own:.2f}" if each in seconds else "" for each in columns]
    return [name, f"{own * 1e3:.3g}", f"**{min(peers) / own:.2f}**", *others]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", type=int, nargs="*", default=POSITIONS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chat", action="store_true", help="also compare a chat's tokens")
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options, llama = parser.parse_args(), shutil.which("llama-bench")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= MALLOC | {"ABUT_CACHE_DIR": folder, "ORT_DISABLE_TELEMETRY": "1"}
        workers, tokens, weights = {name: worker() for name in SYSTEMS}, {}, Path(folder, "a.gguf")
        timed = partial(measure, workers, options.rounds, inexact := [])
        if llama:
            import llama_cpp

            in_new_process(llama_cpp.write, weights)
        for positions in options.positions:
            tokens[positions] = timed("smollm2", positions)
            if llama:
                tokens[positions]["llama.cpp"] = llama_cpp.token_seconds(llama, weights, positions)
        times = {f"smollm2 after {n:,}": each for n, each in tokens.items()}
        for n in options.positions:
            times[f"smollm2_genai after {n:,}"] = timed("smollm2_genai", n)
        times["wavenet"] = timed("wavenet", None)
        if options.chat:
            own, peer = (workers[n].submit(chat_tokens, n).result() for n in list(SYSTEMS)[:2])
            assert own == peer, (own, peer)
            print(f"The chat gives the same {len(own)} greedy tokens as ONNX Runtime.")
    columns = [*list(SYSTEMS)[1:], *["llama.cpp"] * bool(llama)]
    rows = [row(name, seconds, columns) for name, seconds in times.items()]
    table = report.table(["", "abut, ms", "fastest runtime", *columns], rows)
    report.show({"streams": table}, options.publish)
    if options.publish:
        report.draw_tokens(tokens)
    if inexact:
        sys.exit(f"results are past their tolerance for {', '.join(inexact)}")


if __name__ == "__main__":
    main()
