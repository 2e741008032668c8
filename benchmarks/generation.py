"""Greedy generation with distilgpt2, beside ONNX Runtime and OpenVINO.

Each engine makes 32 tokens after a short prompt and after a long one. A time is the best round's,
without the prompt. `run` copies the cache for each token, and `run_with_ort_values` does not.
"""

import time

import numpy as np
import onnxruntime
import openvino
import zoo

import saturate.onnx

TOKENS, PROMPTS, ROUNDS = 32, (8, 900), 3


def with_arrays(session):
    return (lambda feed: session.run(None, feed)), np.asarray, np.asarray


def with_values(module, path):
    session = module.InferenceSession(path)

    def run(feed):
        return session.run_with_ort_values(None, feed)

    return session, (run, module.OrtValue.ortvalue_from_numpy, lambda value: value.numpy())


def with_openvino(path):
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return (lambda feed: request.infer(feed, share_inputs=True).to_tuple()), np.asarray, np.asarray


def generate(engine, example, prompt):
    """The tokens, and the seconds that they took."""
    run, wrap, unwrap = engine
    past = {name: wrap(x[:, :, :0].copy()) for name, x in example.items() if "past" in name}
    tokens, new, start = [], prompt, None
    while len(tokens) <= TOKENS:
        length = len(prompt) + len(tokens)
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - len(new), length)[None],
        }
        logits, *present = run({name: wrap(x) for name, x in feed.items()} | past)
        past, new = dict(zip(past, present, strict=True)), [unwrap(logits)[0, -1].argmax()]
        tokens += new
        start = start or time.perf_counter()
    return tokens, time.perf_counter() - start


def main():
    path, example = zoo.get("distilgpt2_dy")
    for length in PROMPTS:
        prompt = list(np.random.default_rng(0).integers(100, 20000, length))
        session, ours = with_values(saturate.onnx, path)
        engines = {
            "onnxruntime": with_values(onnxruntime, path)[1],
            "openvino": with_openvino(path),
            "saturate, run": with_arrays(saturate.onnx.InferenceSession(path)),
            "saturate, run_with_ort_values": ours,
        }
        best, wanted = dict.fromkeys(engines, np.inf), None
        for _ in range(ROUNDS + 1):  # the first one compiles
            for name, engine in engines.items():
                time.sleep(0.3)  # for the last engine's threads to stop spinning
                tokens, seconds = generate(engine, example, prompt)
                wanted = wanted or tokens
                assert tokens == wanted, f"{name} makes other tokens"
                best[name] = min(best[name], seconds)
        print(f"{TOKENS} tokens after {length}, in {session.optimized.compilations} plans")
        peer = min(best["onnxruntime"], best["openvino"])
        for name, seconds in best.items():
            print(f"  {name:30} {seconds * 1e3:6.0f} ms {peer / seconds:5.2f}x")


if __name__ == "__main__":
    main()
