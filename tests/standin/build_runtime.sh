#!/bin/sh
# Usage: build_runtime.sh SITE OUT  -> OUT/libruntime.so and OUT/lib/{libcuda,libnvidia-ml}.so.1.
# SITE is the site-packages of a PyTorch for CUDA 13. Needs cc and nm.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
site=$1 out=$2
compile() { ${CC:-cc} -std=gnu11 -O1 -w -shared -fPIC -Wl,-Bsymbolic "$@"; }
mkdir -p "$out/lib"
# Every runtime and cuBLAS call that runtime.c does not define succeeds and does nothing.
nm -D --undefined-only "$site"/torch/lib/libtorch_cuda.so "$site"/torch/lib/libc10_cuda.so "$site"/torch/lib/libtorch_python.so |
    sed -nE 's/.* ((cuda|cublas)[A-Z][A-Za-z0-9_]*)@.*/\1/p' | sort -u | grep -vE '^cudaGetError(String|Name)$' |
    sed 's/.*/__attribute__((weak)) int &(void) { return 0; }/' > "$out/succeed.c"
# NVIDIA's runtime wheel lacks the folder crt/, which its headers include. Triton's wheel has it.
compile -I"$site/nvidia/cu13/include" -I"$site/triton/backends/nvidia/include" \
    -o "$out/libruntime.so" "$here/runtime.c" "$out/succeed.c" -ldl
compile -Wl,-soname,libcuda.so.1 -o "$out/lib/libcuda.so.1" "$here/driver_memory.c" -ldl
compile -Wl,-soname,libnvidia-ml.so.1 -DRUNTIME -o "$out/lib/libnvidia-ml.so.1" "$here/nvml.c"
