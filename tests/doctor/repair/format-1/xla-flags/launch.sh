# Written by ipygpu, which it does not need. `ipygpu fix --undo` removes it.
ipygpu_command=("$@")
set --
export CONDA_PREFIX=/envs/ml CONDA_DEFAULT_ENV=ml
export PATH="$CONDA_PREFIX/bin:$PATH"
eval "$(/envs/ml/bin/python -I -S -c '
import glob, json, os, shlex, sys
prefix = os.environ["CONDA_PREFIX"]
files = sorted(glob.glob(glob.escape(prefix) + "/etc/conda/env_vars.d/*"))
for file in [*files, prefix + "/conda-meta/state"]:
    if os.path.isfile(file):
        with open(file, encoding="utf-8") as text:
            values = json.load(text)
        for name, value in (values if file in files else values.get("env_vars", {})).items():
            if name.isidentifier() and value != "***unset***":
                sys.stdout.buffer.write(os.fsencode("export %s=%s\n" % (name, shlex.quote(str(value)))))
')"
for hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -r "$hook" ]; then . "$hook"; fi
done
export XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/cuda
export LD_LIBRARY_PATH=/opt/cuda/lib64"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "${ipygpu_command[@]}"
