"""A package named oneflow with just the functions that the hook calls, for tests that cannot afford the real one."""

import subprocess
import sys

_LIBRARY = r"""
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { void *data; size_t size; } Plan;

const char *_ZN7oneflow20GetOneFlowGitVersionEv(void) { return COMMIT; }
size_t _ZNK7oneflow4Plan12ByteSizeLongEv(Plan *plan) { return plan->size; }
bool _ZNK6google8protobuf11MessageLite16SerializeToArrayEPvi(Plan *plan, void *data, int size) {
  return memcpy(data, plan->data, size);
}
bool _ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi(Plan *plan, void *data, int size) {
  return plan->data = memcpy(malloc(size), data, plan->size = size);
}
#define POPULATE \
  _ZN7oneflow8PlanUtil19PopulateOpAttributeEPNS_4PlanERKN6google8protobuf3MapIlNS_19OpAttributeRefTableEEE
void POPULATE(Plan *plan, char *path) {
  FILE *file = fopen(path, "wb");
  fwrite(plan->data, 1, plan->size, file);
  fclose(file);
}
void start(void *data, int size, char *path) { POPULATE(&(Plan){data, size}, path); }
"""
_PACKAGE = """
import ctypes, gzip, pathlib

def start(path):
    data = gzip.decompress(pathlib.Path(path).read_bytes())
    here = pathlib.Path(__file__).parent
    ctypes.CDLL(str(here / "liboneflow.so")).start(data, len(data), bytes(here.parent / "started.pb"))
"""


def make_stand_in(folder, plan, version="0.9.0", commit="381b12c"):
    """Returns a command that starts the gzipped `plan`, with `folder` on PYTHONPATH. What it ran goes to started.pb."""
    (package := folder / "oneflow").mkdir()
    (package / "__init__.py").write_text(_PACKAGE)
    (package / "version.py").write_text(f"__version__ = {version!r}\n")
    build = ["cc", "-shared", "-fPIC", f'-DCOMMIT="{commit}"', "-o", package / "liboneflow.so", "-xc", "-"]
    subprocess.run(build, input=_LIBRARY, text=True, check=True)
    return [sys.executable, "-c", f"import oneflow; oneflow.start({str(plan)!r})"]
