"""Chats with SmolLM2-135M-Instruct from its stock export. A token writes only its own cache rows.

    pip install "optimum-onnx[onnxruntime]"
    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python examples/chat.py smollm2/model.onnx "What is the capital of France?" "And of Peru?"

Without questions, it reads them from standard input, one on each line.
"""

import argparse
import sys

import abut
import numpy as np
from transformers import AutoTokenizer, TextStreamer

SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>\n"


class Chat:
    def __init__(self, step, tokenizer):
        """`step` takes the inputs that are no cache, and returns the logits."""
        self.step, self.tokenizer, self.length = step, tokenizer, 0
        self.pending = tokenizer.encode(SYSTEM)

    def next_token(self):
        """A prompt and a single token go the same way."""
        start, self.length = self.length, self.length + len(self.pending)
        inputs = {
            "input_ids": np.array([self.pending]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
        }
        self.pending = [int(self.step(inputs)[0, -1].argmax())]
        return self.pending[0]

    def answer(self, question, most):
        """Yields greedy tokens as they come."""
        self.pending += self.tokenizer.encode(TURN.format(question))
        for _ in range(most):
            if (token := self.next_token()) == self.tokenizer.eos_token_id:
                self.pending = []
                break
            yield token
        self.pending += self.tokenizer.encode(END)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--most", type=int, default=200, help="tokens in an answer")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    program = abut.compile(options.model, state={"past_key_values.*": "present.*"})
    # Exports with GroupQueryAttention work out the positions themselves, and take none.
    stream, taken = program.stream(), {each.name for each in program.inputs}
    chat = Chat(lambda inputs: stream({k: v for k, v in inputs.items() if k in taken}), tokenizer)
    for question in options.questions or sys.stdin:
        printer = TextStreamer(tokenizer)
        for token in chat.answer(question.strip(), options.most):
            printer.put(np.array([token]))
        printer.end()


if __name__ == "__main__":
    main()
