"""Records how the driver behaves in each case where the tests rely on the stand-in. It runs on either driver."""

import json
import os
import subprocess
import sys
from ctypes import CDLL, byref, c_int, c_size_t, c_uint, c_ulonglong, c_void_p, create_string_buffer


def visible():
    cuda, count = CDLL("libcuda.so.1"), c_int()
    early = cuda.cuDeviceGetCount(byref(count))
    status = cuda.cuInit(0)
    cuda.cuDeviceGetCount(byref(count))
    os.environ["CUDA_VISIBLE_DEVICES"] = "" if count.value else "0"
    again = cuda.cuInit(0)
    return {"before cuInit": early, "cuInit": status, "devices": count.value, "cuInit after a change": again}


def nvml_answers():
    nvml, count, handle = CDLL("libnvidia-ml.so.1"), c_uint(), c_void_p()
    answers = {"a call before nvmlInit": nvml.nvmlDeviceGetCount_v2(byref(count))}
    nvml.nvmlInit_v2()
    nvml.nvmlDeviceGetCount_v2(byref(count))
    answers["count"] = count.value
    answers["an index too high"] = nvml.nvmlDeviceGetHandleByIndex_v2(count, byref(handle))
    nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(handle))
    answers["a buffer too small"] = nvml.nvmlDeviceGetUUID(handle, create_string_buffer(4), 4)
    answers["memory with no version"] = nvml.nvmlDeviceGetMemoryInfo_v2(handle, (c_ulonglong * 5)())
    old, new = (c_ulonglong * 3)(), (c_ulonglong * 5)(40 | 2 << 24)
    nvml.nvmlDeviceGetMemoryInfo(handle, old)
    nvml.nvmlDeviceGetMemoryInfo_v2(handle, new)
    answers["version 1 counts the reserve as used"] = abs(old[2] - new[4] - new[2]) < 2**24
    uuid = create_string_buffer(96)
    nvml.nvmlDeviceGetUUID(handle, uuid, c_size_t(96))
    nvml.nvmlShutdown()
    answers["a call after nvmlShutdown"] = nvml.nvmlDeviceGetCount_v2(byref(count))
    return answers, uuid.value.decode()


def main():
    if sys.argv[1:] == ["visible"]:
        print(json.dumps(visible()))
        return
    answers, uuid = nvml_answers()
    values = {value: value for value in ("", "-1", "0", "0,0", "0,99", "99,0", " 0", "0,junk", "junk", "all")}
    for name, value in (values | {"UUID": uuid, "a UUID's start": uuid[:12]}).items():
        done = subprocess.run(
            [sys.executable, __file__, "visible"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": value},
            capture_output=True,
            check=True,
        )
        answers[f"CUDA_VISIBLE_DEVICES={name}"] = json.loads(done.stdout)
    print("@ipygpu", json.dumps(answers))


if __name__ == "__main__":
    main()
