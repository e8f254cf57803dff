# shellcheck shell=bash
# Part of ./dev: finds the programs for the checks and benchmarks that need a real GPU.

CUDA_MODULE=kernels/cuda/libpenstock-cuda.so
GPU_BENCHMARKS='link|resident|prefill|tree|experts|overlap|costs|kernels|predict|sweep'
PACK=${PENSTOCK_PACK:-build-pack/penstock-gpu.tar.gz}

has_gpu() { timeout -s KILL 30 nvidia-smi -L 2>/dev/null | grep '^GPU ' >/dev/null; }

# A llama-bench beside the pack, or in an archive there named peer.tar.*, is the peer.
find_peer() {
    local folder archive
    folder=$(dirname "$(realpath "$PACK")")
    for archive in "$folder"/peer.tar*; do
        [[ ! -f $archive ]] || python3 -m tarfile -e "$archive" "$unpacked/peer" >&2
    done
    find "$folder" "$unpacked" -maxdepth 4 -name llama-bench -xtype f -print -quit
}

# Sets $python, and the environment in which it finds the programs.
gpu_prepare() {
    if [[ ! -f $PACK ]]; then
        has_nvcc || die "nvcc was not found. Install the CUDA toolkit, or bring an archive made" \
            "elsewhere by './dev gpu pack'"
        prepare_benchmarks >&2
        python=$PWD/.venv/bin/python
        began=$(date +%s) # a build is no part of the nine minutes
        return
    fi
    unpacked=$(mktemp -d)
    trap 'rm -rf "$unpacked"' EXIT
    tar -xf "$PACK" -C "$unpacked"
    say "using $PACK, made from $(<"$unpacked/origin"); delete it to use a fresh build"
    python=python3
    export PENSTOCK_BUILD=$unpacked/build PYTHONPATH=$unpacked/python
    export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
    python3 -c 'import numpy' || die "the archive needs this machine's python3 to have numpy"
    PENSTOCK_PEER=${PENSTOCK_PEER-$(find_peer)}
    export PENSTOCK_PEER
}

gpu() {
    local simulated="" python began word words=()
    began=$(date +%s)
    for word in "$@"; do
        if [[ $word == --simulated ]]; then simulated=$word; else words+=("$word"); fi
    done
    set -- "${words[@]}"
    [[ $* =~ ^(|-.*|pack|test|sanitize|bench\ ($GPU_BENCHMARKS)(\ .*)?)$ ]] || misused

    if [[ $* == pack ]]; then
        has_nvcc || die "nvcc was not found, so there is no CUDA module to pack"
        prepare_benchmarks
        .venv/bin/python -m scripts.pack "$PACK"
        return
    fi
    [[ $simulated || $* =~ (^| )(-h|--help)$ ]] || has_gpu ||
        die "no NVIDIA GPU was found: 'nvidia-smi -L' lists none." \
            "'./dev gpu --simulated' rehearses these steps on the emulator"
    gpu_prepare
    [[ ! $simulated ]] || say "simulated: no time or rate below belongs to a GPU"
    local device=(--device "${simulated:+simulated-}cuda")
    case ${1-} in
    test | sanitize)
        PENSTOCK_PATHS_ON=all "$python" -m pytest -v "tests/e2e/gpu/step_$1.py" \
            ${simulated:+"$simulated"}
        ;;
    bench) run_benchmark "$python" "${@:2}" "${device[@]}" ;;
    *) run_benchmark "$python" gpu "$@" "${device[@]}" --began "$began" ;;
    esac
}
