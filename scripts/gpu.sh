# shellcheck shell=bash
# Part of ./dev: the checks and benchmarks that need a real GPU.

CUDA_MODULE=kernels/cuda/libpenstock-cuda.so
GPU_BENCHMARKS='link|resident|prefill|tree|experts|overlap|kernels|predict|sweep'
PACK=${PENSTOCK_PACK:-build-pack/penstock-gpu.tar.gz}

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU '; }

# Sets $python, and the environment in which it finds the programs.
gpu_prepare() {
    if [[ ! -f $PACK ]]; then
        has_nvcc || die "nvcc was not found. Install the CUDA toolkit, or bring an archive made" \
            "elsewhere by './dev gpu pack'"
        prepare_benchmarks >&2
        python=$PWD/.venv/bin/python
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
}

gpu_step() {
    say "gpu $* ${simulated:+(simulated: no time or rate below belongs to a GPU)}"
    case $1 in
    test | sanitize)
        "$python" -m pytest -v "tests/e2e/gpu/step_$1.py" ${simulated:+"$simulated"}
        ;;
    bench) run_benchmark "$python" "${@:2}" --device "${simulated:+simulated-}cuda" ;;
    esac
}

gpu() {
    local simulated="" python step failed=()
    if [[ ${1-} == --simulated ]]; then
        simulated=$1
        shift
    fi
    [[ $* =~ ^(|pack|test|sanitize|bench\ ($GPU_BENCHMARKS)(\ .*)?)$ ]] || misused

    if [[ $* == pack ]]; then
        has_nvcc || die "nvcc was not found, so there is no CUDA module to pack"
        prepare_benchmarks
        .venv/bin/python -m scripts.pack "$PACK"
        return
    fi
    [[ $simulated ]] || has_gpu || die "no NVIDIA GPU was found: 'nvidia-smi -L' lists none." \
        "'./dev gpu --simulated' rehearses these steps on the emulator"
    gpu_prepare
    [[ $simulated ]] || nvidia-smi --format=csv \
        --query-gpu=name,driver_version,memory.total,pcie.link.gen.max,pcie.link.width.current
    if (($#)); then
        gpu_step "$@"
        return
    fi
    local steps=(test sanitize "bench "{kernels,resident,link,prefill,tree,experts,overlap,sweep})
    # A rehearsal has only tiny shapes.
    [[ $simulated ]] || steps+=("bench "{prefill,tree}" --shape 27b")
    for step in "${steps[@]}"; do
        # shellcheck disable=SC2086 # a step may be several words
        gpu_step $step || failed+=("'$step'")
    done
    ((${#failed[@]} == 0)) || die "these steps failed:" "${failed[@]}"
}
