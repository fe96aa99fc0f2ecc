#!/usr/bin/env bash
# Run the GPU tests, then the benchmarks, with the Python that is on the PATH.
#
#   benchmarks/gpu.sh DATA
#
# DATA is a directory from `fairseq-advreg prepare`. Nothing is downloaded or installed.
# PARALLEL runs start at a time (default 12). Each needs a core, and up to 6 GB on the GPU.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 DATA" >&2; exit 2; }
data=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
python -c 'import sys, torch; print(torch.cuda.get_device_name()) if torch.cuda.is_available() else sys.exit("torch sees no GPU")'

cache_directory=$(mktemp -d)
trap 'rm -rf "$cache_directory"' EXIT
export TORCHINDUCTOR_CACHE_DIR=$cache_directory/inductor TRITON_CACHE_DIR=$cache_directory/triton
python -m benchmarks.training_speed --compilation-gpu "$data"

# A failed test does not prevent the benchmark.
status=0
python -m pytest --quiet --numprocesses "${PARALLEL:-12}" -k cuda tests/devices tests/system/test_gpu_training.py || status=$?
python -m benchmarks.training_speed --transformer-gpu "$data" --rnnsearch-gpu "$data" --parallel "${PARALLEL:-12}"
exit "$status"
