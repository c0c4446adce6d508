"""Speculative decoding with SmolLM2-135M-Instruct: the tokens of greedy decoding, in fewer steps.

    pip install "optimum-onnx[onnxruntime]"
    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python examples/speculate.py smollm2/model.onnx "Repeat this twice: to be, or not to be."

The draft is what followed the last two tokens when they occurred before. One step checks all of
it, and `truncate` takes the rejected part back out of the cache, which copies nothing.
"""

import argparse

import abut
import numpy as np

PROMPT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
DRAFT = 3
"""The most tokens that a step checks, besides the one that it is sure of."""


def draft_of(tokens):
    for at in reversed(range(len(tokens) - 2)):
        if tokens[at : at + 2] == tokens[-2:]:
            return tokens[at + 2 : at + 2 + DRAFT]
    return []


def decode(stream, prompt, draft_of=draft_of):
    """Yields the tokens of each step, on a stream that has seen nothing."""
    tokens, cached = list(prompt), 0
    while True:
        draft = draft_of(tokens)
        fed = tokens[cached:] + draft
        inputs = {
            "input_ids": np.array([fed]),
            "attention_mask": np.ones((1, cached + len(fed)), np.int64),
            "position_ids": np.arange(cached, cached + len(fed))[None],
        }
        greedy = stream(inputs)[0, -len(draft) - 1 :].argmax(-1).tolist()
        right = next((i for i, token in enumerate(draft) if token != greedy[i]), len(draft))
        stream.truncate(cached := len(tokens) + right)
        tokens += greedy[: right + 1]
        yield greedy[: right + 1]


def answer(steps, end, most):
    """The tokens before `end`, and how many steps gave them."""
    tokens, count = [], 0
    while end not in tokens and len(tokens) < most:
        tokens, count = tokens + next(steps), count + 1
    return tokens[: min([*tokens, end].index(end), most)], count


def main():
    from transformers import AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("question")
    parser.add_argument("--most", type=int, default=100, help="tokens in the answer")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    program = abut.compile(
        options.model,
        state={"past_key_values.*": "present.*"},
        outputs={"logits": np.s_[:, -DRAFT - 1 :]},
    )
    prompt = tokenizer.encode(PROMPT.format(options.question))
    limits = tokenizer.eos_token_id, options.most
    tokens, steps = answer(decode(program.stream(), prompt), *limits)
    plain, plain_steps = answer(decode(program.stream(), prompt, lambda _: []), *limits)
    print(tokenizer.decode(tokens))
    verdict = "the same tokens" if tokens == plain else "other tokens"
    print(f"{steps} steps; plain decoding gives {verdict} in {plain_steps}")


if __name__ == "__main__":
    main()
