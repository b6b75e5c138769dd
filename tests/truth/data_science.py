"""An environment like a working data scientist's: over 300 packages, of which a dozen can use the GPU."""

from tests.truth import installs

GPU_PACKAGES = {
    "torch": "torch==2.14.1",
    "torchvision": "torchvision==0.29.1",
    "torchaudio": "torchaudio==2.11.0",
    "triton": "triton",
    "cupy": "cupy-cuda13x==14.2.0",
    "onnxruntime": "onnxruntime-gpu==1.32.0",
    "bitsandbytes": "bitsandbytes==0.51.0",
    "xgboost": "xgboost==3.2.0",  # it brings NCCL for CUDA 12, whose file has the place of PyTorch's
    "lightgbm": "lightgbm==4.7.0",
    "numba": "numba",
    "catboost": "catboost",
    "peft": "peft",
    "keras": "keras==3.16.0",
}
"""By the name that is imported."""
_OTHERS = """
    accelerate albumentations altair black bokeh boto3 dask[complete] datasets duckdb faiss-cpu geopandas h5py
    ipywidgets jupyterlab librosa lightning mlflow mypy netcdf4 nltk onnx opencv-python-headless openpyxl optuna pandas
    plotly polars psycopg2-binary pyarrow pytest scikit-image scikit-learn seaborn sentence-transformers shap spacy
    sqlalchemy statsmodels streamlit tensorboard timm torchmetrics transformers umap-learn wandb xarray
"""


def get():
    def build(prefix, requirements):
        installs.with_uv(prefix, "3.11", requirements)
        (nccl,) = prefix.glob("lib/*/site-packages/nvidia_nccl_cu13-*.dist-info")
        version = nccl.name.removesuffix(".dist-info").partition("-")[2]
        installs.add_with_uv(prefix, "--reinstall", "--no-deps", f"nvidia-nccl-cu13=={version}")  # so PyTorch's is last
        installs.compile_by_importing(prefix, "torch, torchvision, torchaudio, bitsandbytes")

    return installs.cached("data-science", build, [*GPU_PACKAGES.values(), *_OTHERS.split()])
