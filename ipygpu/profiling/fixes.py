"""What to try, for each kind of bottleneck."""

from __future__ import annotations

from ipygpu.findings import Fix

# By topic, then framework. Keras takes its backend's.
FIXES: dict[str, dict[str | None, Fix]] = {
    "input": {
        "tensorflow": Fix(
            "Prepare batches in parallel and ahead of time. If they fit in memory, add .cache() after the costly part. "
            "Python code in the pipeline (py_function, a generator) runs one call at a time.",
            ("dataset = dataset.map(prepare, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)",),
        ),
        "torch": Fix(
            "Load batches in more worker processes, up to one for each free core. If they are all busy, make each "
            "sample cheaper: decode and resize once, ahead of time.",
            ("DataLoader(dataset, batch_size, num_workers=4, persistent_workers=True, pin_memory=True)",),
        ),
        None: Fix(
            "Prepare the next batch while this one is computed: in worker processes, or with a prefetching loader."
        ),
    },
    "transfer": {
        "tensorflow": Fix("Send less: keep images as uint8 until they are on the GPU, and avoid .numpy() in the loop."),
        "torch": Fix(
            "Pin the batches so that copies overlap with work, and avoid .cpu() and .item() in the loop.",
            ("DataLoader(..., pin_memory=True)", "batch = batch.to('cuda', non_blocking=True)"),
        ),
        None: Fix("Put data that is reused on the device once, and fetch results outside the loop."),
    },
    "recompile": {
        "tensorflow": Fix(
            "Give every step the same shapes (pad, or batch with drop_remainder=True), pass tensors in place of Python "
            "numbers, and make each tf.function once, outside the loop."
        ),
        "torch": Fix(
            "Give every step the same shapes, or compile with dynamic=True. TORCH_LOGS=recompiles names the cause."
        ),
        None: Fix(
            "Give every step the same shapes and static arguments, and call jax.jit only once. To see why:",
            ("jax.config.update('jax_explain_cache_misses', True)",),
        ),
    },
    "compile": {None: Fix("This is paid once. Run the cell again, with the same model, to profile the steady work.")},
    "launches": {
        "tensorflow": Fix(
            "Give it more work for each Python call: a larger batch, @tf.function round a custom step, or for Keras:",
            ("model.compile(..., steps_per_execution=32, jit_compile=True)",),
        ),
        "torch": Fix(
            "Give it more work for each Python call: a larger batch, no .item() or print in the loop, or:",
            ("model = torch.compile(model, mode='reduce-overhead')",),
        ),
        None: Fix("Put the whole step under jax.jit, use a larger batch, and don't read results in the loop."),
    },
    "device": {
        "tensorflow": Fix(
            "Only less arithmetic or a faster GPU will help. Try mixed precision, before building the model:",
            ("keras.mixed_precision.set_global_policy('mixed_float16')",),
        ),
        "torch": Fix(
            "Only less arithmetic or a faster GPU will help. Try torch.compile, or mixed precision:",
            ("with torch.autocast('cuda', dtype=torch.bfloat16): ...",),
        ),
        None: Fix(
            "Only less arithmetic or a faster GPU will help. Try bfloat16 for the kernels at the top of the list."
        ),
    },
    "python": {
        None: Fix(
            "%%prun names the Python function. If it is what loads the batches, this shows it as input:",
            ("for batch in ipygpu.steps(batches): ...",),
        )
    },
    "cpu": {None: Fix("A GPU would help most. Otherwise, start with the operations at the top of the list.")},
}
