#!/bin/sh
# Runs everything that requires a GPU: timings, a profile by kernel, the operators against their peers, the
# tests and compute-sanitizer. It installs nothing, and requires no ROS, Open3D or TensorRT.
#
# Usage: run_on_gpu.sh [OUTPUT_DIRECTORY]    (default: runs/gpu)
#   STEPS="tests memcheck"    runs only these steps
#   STEP_TIMEOUT=600          limits every step to this many seconds (default: 300, or 1800 with TensorRT)
# A failed step does not stop later steps. log.txt, summary.txt and the JSON files are written as steps run.
set -eu
output_directory=$(realpath -m "${1:-runs/gpu}")
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD:$PWD/engine:$PWD/plugins:$PWD/training${PYTHONPATH:+:$PYTHONPATH}"
export PYTHONUNBUFFERED=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

sanitizers="memcheck racecheck synccheck initcheck"
all_steps="targets default-cuda pcn-cuda default-tensorrt pcn-tensorrt profile operators tests $sanitizers"
contains_word() {
    case " $1 " in *" $2 "*) return 0 ;; *) return 1 ;; esac
}
for name in ${STEPS:-}; do
    if ! contains_word "$all_steps" "$name"; then
        echo "error: STEPS contains '$name', expected any of: $all_steps" >&2
        exit 1
    fi
done

backends=$(
    python - <<'PYTHON'
import sys

from pc_completion.backends import GPU_BACKENDS, get_unavailable_reason

if reason := get_unavailable_reason("cuda"):
    sys.exit(f"error: {reason}")
print(*(name for name in reversed(GPU_BACKENDS) if get_unavailable_reason(name) is None))
PYTHON
)
# Building a TensorRT engine can take minutes.
contains_word "$backends" tensorrt && default_timeout=1800 || default_timeout=300

temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
pcn_model=$temporary_directory/pcn.safetensors
mkdir -p "$output_directory"
log=$output_directory/log.txt summary=$output_directory/summary.txt
: >"$log"
: >"$summary"

is_selected() {
    contains_word "${STEPS:-$all_steps}" "$1"
}
# run_step NAME COMMAND...
run_step() {
    name=$1
    shift
    is_selected "$name" || return 0
    start=$(date +%s)
    {
        status=0
        timeout --foreground --kill-after 10 "${STEP_TIMEOUT:-$default_timeout}" "$@" 2>&1 || status=$?
        case $status in
        0) outcome=passed ;;
        124) outcome="FAILED (timeout)" ;;
        *) outcome="FAILED (exit status $status)" ;;
        esac
        echo "$name: $outcome, $(($(date +%s) - start)) s" >>"$summary"
    } | sed -u "s/^/[$name] /" | tee -a "$log"
}
# run_timing_step NAME COMMAND...
run_timing_step() {
    run_step "$@" --json "$output_directory/$1.json"
}

# Speed does not depend on the weights, so the CRA-PCN model is untrained. If this fails, so do its steps.
if is_selected targets || is_selected profile || is_selected pcn-cuda || is_selected pcn-tensorrt; then
    python - "$pcn_model" <<'PYTHON' 2>&1 | tee -a "$log"
import sys
from pathlib import Path

import torch

from pc_completion.model_file import Model, save_model
from pc_completion.networks import build_network

torch.manual_seed(0)
save_model(Model(build_network("cra-pcn", {})), Path(sys.argv[1]))
PYTHON
fi

run_timing_step targets python benchmarks/gpu_targets.py --pcn "$pcn_model" --backends $backends
for backend in $backends; do
    set -- python -m pc_completion_ros.cli benchmark --backend "$backend" --seconds 0.5
    run_timing_step "default-$backend" "$@"
    run_timing_step "pcn-$backend" "$@" --model "$pcn_model"
done
run_timing_step profile python benchmarks/gpu_targets.py --profile --pcn "$pcn_model" --backends $backends
run_timing_step operators python benchmarks/gpu_operators.py

run_step tests python -m pytest -q -rfEsP --continue-on-collection-errors -m gpu \
    tests/plugins tests/engine/backends tests/engine/profiling

# The sanitizers measure no time, so they run concurrently. With PyTorch's caching allocator disabled, every
# tensor is a separate allocation and an overrun is detected. Python can be slow to make its first CUDA call,
# and its libraries probe the driver with calls that are expected to fail.
for tool in $sanitizers; do
    run_step "$tool" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        --target-processes all --launch-timeout 0 --report-api-errors no \
        python -m pytest -q -p no:cacheprovider -m gpu tests/plugins &
done
wait

cat "$summary"
if [ ! -s "$summary" ]; then
    echo "error: no step ran: STEPS is '${STEPS:-}', and the available backends are: $backends" >&2
    exit 1
fi
! grep -q FAILED "$summary"
