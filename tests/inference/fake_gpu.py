"""A machine with a GPU, as far as our code can tell; the real onnxruntime computes on the CPU."""

import math
import threading
import weakref
from types import SimpleNamespace

from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.inference.runtime import cuda
from rcnn_deploy.inference.runtime.devices import CPU, CUDA, TENSORRT
from rcnn_deploy.inference.runtime.library import load_runtime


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
        captures=weakref.WeakSet(),
        engines=[],  # the graphs that TensorRT was given
        # "refused", "stale", "late", an option to refuse, or a function that spoils the outputs
        capture_fault=None,
        capture_edit=None,  # a function that changes the graph that is captured
        largest_capture=math.inf,  # the canvas pixels of a batch for which there is memory
        log_severity=2,
    )

    class InferenceSession(runtime.InferenceSession):
        def __init__(self, model, options, providers, enable_fallback):
            assert not enable_fallback
            self.asked = dict(providers)
            self.captured = self.asked.get(CUDA, {}).get("enable_cuda_graph") == "1"
            if self.captured and machine.capture_edit:
                model = machine.capture_edit(model)
            super().__init__(model, options, providers=[CPU])
            self.first_run = self.last_canvas = None
            machine.engines += [model] * (TENSORRT in self.asked)
            if self.captured and machine.capture_fault in ("refused", *self.asked[CUDA]):
                raise RuntimeError("This session cannot use the graph capture feature")
            if (
                self.captured
                and math.prod(self.get_inputs()[0].shape[:3]) > machine.largest_capture
            ):
                raise RuntimeError("Failed to allocate memory")
            (machine.captures.add if self.captured else machine.sessions.append)(self)

        def run_with_iobinding(self, binding):
            """A capture belongs to one thread, and to the buffers that it first saw."""
            if self.captured:
                places = {name: value.data_ptr() for name, value in binding.values.items()}
                now = (threading.get_ident(), places)
                replaying, self.first_run = bool(self.first_run), self.first_run or now
                assert now == self.first_run
                if replaying and machine.capture_fault == "stale":
                    return
                if machine.capture_fault == "late":
                    canvas = next(iter(binding.values.values()))
                    earlier, self.last_canvas = self.last_canvas, canvas.numpy().copy()
                    canvas.update_inplace(self.last_canvas if earlier is None else earlier)
            super().run_with_iobinding(binding)
            if callable(machine.capture_fault) and (self.captured or TENSORRT in self.asked):
                machine.capture_fault({name: v.numpy() for name, v in binding.values.items()})

        def get_providers(self):
            return [name for name in self.asked if name in machine.loadable] or [CPU]

        def io_binding(self):
            binding = super().io_binding()
            bind = binding.bind_output
            binding.bind_output = lambda name, *place: (machine.bound.append(place), bind(name))
            values = binding.values = {}
            for method in ("bind_ortvalue_input", "bind_ortvalue_output"):

                def noting(name, value, bind=getattr(binding, method)):  # noqa: B008
                    values[name] = value
                    bind(name, value)

                setattr(binding, method, noting)
            return binding

    on_host = runtime.OrtValue.ortvalue_from_numpy
    monkeypatch.setattr(runtime.OrtValue, "ortvalue_from_numpy", lambda values, *_: on_host(values))
    monkeypatch.setattr(runtime, "InferenceSession", InferenceSession)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: machine.built_with)
    monkeypatch.setattr(
        runtime,
        "set_default_logger_severity",
        lambda level: setattr(machine, "log_severity", level),
    )
    monkeypatch.setattr(runtime, "cuda_version", "13.0")
    monkeypatch.setattr(runtime, "preload_dlls", lambda: print("Failed to load something"))
    monkeypatch.setattr(cuda, "read_driver", lambda: machine.driver)
    monkeypatch.setattr(cuda, "load_library", lambda name, _: name in machine.libraries)
    monkeypatch.setattr(
        cuda,
        "installed_versions",
        lambda *names: {n: v for n, v in machine.packages.items() if n in names},
    )
    # Without the caches, so that nothing learnt here outlives the test.
    monkeypatch.setattr(cuda, "cuda_fault", cuda.cuda_fault.__wrapped__)
    warn_once.cache_clear()
    return machine
