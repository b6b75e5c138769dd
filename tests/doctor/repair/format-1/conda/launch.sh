# Written by ipygpu, which it does not need. `ipygpu fix --undo` removes it.
ipygpu_command=("$@")
set --
export CONDA_PREFIX=/srv/lab/ml CONDA_DEFAULT_ENV=ml
export PATH="$CONDA_PREFIX/bin:$PATH"
eval "$(/srv/lab/ml/bin/python -I -S -c '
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
export PATH=/srv/lab/ml/bin"${PATH:+:$PATH}"
export LD_LIBRARY_PATH=/srv/lab/home/.local/share/jupyter/kernels/ml-gpu/lib:/srv/driver/lib:/srv/lab/ml/lib/python3.11/site-packages/nvidia/cusolver/lib"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "${ipygpu_command[@]}"
