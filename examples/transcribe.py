"""Transcribes speech with Whisper's stock export. Cross-attention caches are computed once.

    pip install "optimum-onnx[onnxruntime]" soundfile
    optimum-cli export onnx --model openai/whisper-tiny whisper
    python examples/transcribe.py whisper speech.wav

It takes the audio in pieces of 30 seconds, each with a stream of its own.
"""

import argparse
from pathlib import Path

import abut
import numpy as np
import soundfile
from transformers import WhisperProcessor

PROMPT = "<|startoftranscript|><|{}|><|transcribe|><|notimestamps|>"
MOST_POSITIONS = 448


def greedy_tokens(step, encoded, prompt, end):
    """`step` takes the inputs that are no cache, and returns the logits."""
    pending = prompt
    for count in range(MOST_POSITIONS - len(prompt)):
        inputs = {
            "input_ids": np.array([pending]),
            "encoder_hidden_states": encoded,
            "use_cache_branch": np.array([count > 0]),
        }
        pending = [int(step(inputs)[0, -1].argmax())]
        if pending == [end]:
            return
        yield pending[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("audio")
    parser.add_argument("--language", default="en")
    options = parser.parse_args()
    processor = WhisperProcessor.from_pretrained(options.folder)
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    prompt = tokenizer.encode(PROMPT.format(options.language), add_special_tokens=False)
    with soundfile.SoundFile(options.audio) as audio:
        if (rate := audio.samplerate) != extractor.sampling_rate:
            parser.error(f"the audio has {rate} Hz, but the model takes {extractor.sampling_rate}")
        encoder = abut.compile(options.folder / "encoder_model.onnx")
        decoder = abut.compile(
            options.folder / "decoder_model_merged.onnx", state={"past_key_values.*": "present.*"}
        )
        for block in audio.blocks(extractor.n_samples, dtype="float32", always_2d=True):
            features = extractor(block.mean(axis=1), sampling_rate=rate, return_tensors="np")
            encoded = encoder(features.input_features)
            tokens = greedy_tokens(decoder.stream(), encoded, prompt, tokenizer.eos_token_id)
            print(tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False).strip())


if __name__ == "__main__":
    main()
