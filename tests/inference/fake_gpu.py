"""A machine with a GPU, as far as our code can tell; the real onnxruntime computes on the CPU."""

from types import SimpleNamespace

from rcnn_deploy.inference import cuda, devices
from rcnn_deploy.inference.devices import CPU, CUDA, TENSORRT
from rcnn_deploy.inference.runtime import load_runtime


def install(monkeypatch):
    """Return the machine, in working order. A test breaks a part by setting its attribute."""
    runtime = load_runtime()
    machine = SimpleNamespace(
        built_with=[TENSORRT, CUDA, CPU],
        loadable=[TENSORRT, CUDA, CPU],
        driver=cuda.Driver((13, 0), 0, ("First GPU", "Second GPU")),
        libraries={"libcudart.so.13", "libcublas.so.13", "libcudnn.so.9"},
        packages={"onnxruntime-gpu": "1.32.0"},
        sessions=[],
        bound=[],
    )

    class InferenceSession(runtime.InferenceSession):
        def __init__(self, model, options, providers, enable_fallback):
            assert not enable_fallback
            super().__init__(model, options, providers=[CPU])
            self.asked = dict(providers)
            machine.sessions.append(self)

        def get_providers(self):
            return [name for name in self.asked if name in machine.loadable] or [CPU]

        def io_binding(self):
            binding = super().io_binding()
            bind = binding.bind_output
            binding.bind_output = lambda name, *place: (machine.bound.append(place), bind(name))
            return binding

    monkeypatch.setattr(runtime, "InferenceSession", InferenceSession)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: machine.built_with)
    monkeypatch.setattr(runtime, "cuda_version", "13.0")
    monkeypatch.setattr(runtime, "preload_dlls", lambda: print("Failed to load something"))
    monkeypatch.setattr(cuda, "read_driver", lambda: machine.driver)
    monkeypatch.setattr(cuda, "load_library", lambda name, _: name in machine.libraries)
    monkeypatch.setattr(cuda, "installed_versions", lambda *_: machine.packages)
    # Without the caches, so that nothing learnt here outlives the test.
    monkeypatch.setattr(cuda, "cuda_fault", cuda.cuda_fault.__wrapped__)
    monkeypatch.setattr(devices, "_say_once", devices._say_once.__wrapped__)
    return machine
