"""Compiles programs for AArch64, links them statically, and runs them under qemu."""

import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from abut.tools.compile import main
from calling import run

CC, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
IS_INSTALLED = bool(shutil.which(CC) and shutil.which(QEMU))
_START = """#include <stdio.h>
#include <stdlib.h>
#include "model.h"
#define CHECK(call) if ((status = call)) return puts(model_status_message(status)), 3
static void *from(const char *name, long size) {
  void *data = malloc(size + 1);
  FILE *file = fopen(name, "rb");
  if (file) fread(data, 1, size, file), fclose(file);
  return data;
}
static void to(const char *name, void *data, long size) {
  FILE *file = fopen(name, "wb");
  fwrite(data, 1, size, file), fclose(file);
}
int main(void) {
  int status;
  int64_t bytes, threads = 3;
"""


class Emulated:
    """`source` is MLIR text or a path. The flags are those of `abut-compile`."""

    def __init__(self, source, *flags, cpu="neoverse-n1"):
        self._temporary = tempfile.TemporaryDirectory()
        self.folder, self.cpu = Path(self._temporary.name), cpu
        if isinstance(source, str):
            (self.folder / "model.mlir").write_text(source)
            source = self.folder / "model.mlir"
        target = ["--target", "aarch64-linux-gnu", "--cpu", cpu]
        assert main([str(source), *target, *flags, "-o", str(self.folder / "model.o")]) == 0
        self.header = (self.folder / "model.h").read_text()

    def assembly(self):
        return run("aarch64-linux-gnu-objdump", "-d", self.folder / "model.o").stdout

    def run(self, calls, cpu=None, status=0):
        """Each call is its arguments, and arrays like its results. Returns each one's results."""
        has_stream = "model_step(" in self.header
        lines = ["struct model_stream *stream; CHECK(model_stream_new(&stream));"] * has_stream
        for n, (inputs, outputs) in enumerate(calls):
            lines.append("{")
            for role, arrays in (("arg", inputs), ("result", outputs)):
                for i, array in enumerate(map(np.asarray, arrays)):
                    if role == "arg":
                        (self.folder / f"{role}{i}.{n}").write_bytes(array.tobytes())
                    lines.append(f'void *{role}{i} = from("{role}{i}.{n}", {array.nbytes});')
                    lines += [f"long {role}{i}_dim{d} = {x};" for d, x in enumerate(array.shape)]
            if has_stream:
                lines.append(self._call("step"))
            else:
                lines += [self._call("workspace_size"), "void *workspace = malloc(bytes);"]
                lines.append(self._call("run"))
            lines += [f'to("out{i}.{n}", result{i}, {x.nbytes});' for i, x in enumerate(outputs)]
            lines.append("}")
        (self.folder / "main.c").write_text(_START + "\n".join(lines) + "}")
        run(CC, "-static", "main.c", "model.o", "-lm", "-lpthread", cwd=self.folder)
        # The plainest CPU that LLVM names has no name in qemu.
        cpu = cpu or {"generic": "cortex-a53", "neoverse-v1": "max"}.get(self.cpu, self.cpu)
        done = run(QEMU, "-cpu", cpu, "a.out", cwd=self.folder, status=status)
        if status:
            return done.stdout
        return [
            [
                np.fromfile(self.folder / f"out{i}.{n}", like.dtype).reshape(like.shape)
                for i, like in enumerate(outputs)
            ]
            for n, (_, outputs) in enumerate(calls)
        ]

    def _call(self, stem):
        declared = re.search(rf"int model_{stem}\((.*?)\);", self.header, re.DOTALL)[1]
        names = ", ".join(re.findall(r"\w+(?=,|$)", declared)).replace("bytes", "&bytes")
        return f"CHECK(model_{stem}({names}));"
