"""Data readers, and calibrators that run `qcc calibrate`."""

import abc
import base64
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from qcc import _commands
from qcc._errors import UsageError, warn_caller
from qcc._flags import File
from qcc._spool import Model
from qcc.onnxruntime._selection import Names, find_operator_tensors
from qcc.onnxruntime._tensors_data import CalibrationMethod as CalibrationMethod
from qcc.onnxruntime._tensors_data import Statistics, get_bounds
from qcc.onnxruntime._tensors_data import TensorData as TensorData
from qcc.onnxruntime._tensors_data import TensorsData as TensorsData
from qcc.onnxruntime._tensors_data import load_tensors_data as load_tensors_data
from qcc.onnxruntime._tensors_data import save_tensors_data as save_tensors_data
from qcc.onnxruntime.quant_utils import load_model

# Each is a name, or a name and its options.
Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class CalibrationDataReader(abc.ABC):
    """Any object with a `get_next` method is accepted, and so are the samples of `qcc.quantize`."""

    @abc.abstractmethod
    def get_next(self) -> Mapping[str, Any] | None:
        """An array for each input, or None after the last sample."""

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return self

    def __next__(self) -> Mapping[str, Any]:
        return next(iterate_samples(self))


def iterate_samples(reader: CalibrationDataReader) -> Iterator[Mapping[str, Any]]:
    while sample := reader.get_next():
        yield sample


def get_samples(reader: Any) -> Any:
    return iterate_samples(reader) if hasattr(reader, "get_next") else reader


def warn_about_providers(providers: Providers) -> None:
    names = [item if isinstance(item, str) else item[0] for item in providers or ()]
    if ignored := [name for name in names if name != "CPUExecutionProvider"]:
        warn_caller(f"qcc calibrates on CPUExecutionProvider, and not on {', '.join(ignored)}")


def get_method_name(method: CalibrationMethod, moving_average: bool) -> str:
    """The range of the Distribution method is the minimum and the maximum."""
    if method.name in ("Entropy", "Percentile"):
        return method.name.lower()
    return "moving-average" if moving_average and method.name == "MinMax" else "minmax"


class CalibraterBase:
    """qcc needs no augmented model and chooses its own histogram bins, so it ignores those."""

    method = CalibrationMethod.MinMax

    def __init__(
        self,
        model_path: Model,
        op_types_to_calibrate: Names = None,
        augmented_model_path: File = "augmented_model.onnx",
        *,
        symmetric: bool = False,
        moving_average: bool = False,
        averaging_constant: float = 0.01,
        percentile: float = 99.999,
        per_channel: bool = False,
        **ignored: Any,
    ) -> None:
        if per_channel:
            raise UsageError("qcc does not support per_channel: it has one range per activation")
        self.model_path = model_path
        self.op_types_to_calibrate = op_types_to_calibrate
        self.symmetric = symmetric
        self.options: dict[str, Any] = {
            "plain": True,  # no channel is rescaled, so the ranges are those of the input model
            "method": get_method_name(self.method, moving_average),
            "define": {"averaging": averaging_constant, "percentile": percentile}
            | ({"activation_symmetric": True} if symmetric else {}),
        }
        self.ranges_path = Path(tempfile.mkdtemp(prefix="qcc-"), "ranges")
        weakref.finalize(self, shutil.rmtree, self.ranges_path.parent, ignore_errors=True)
        self.ranges: Mapping[str, Sequence[float]] | None = None

    def augment_graph(self) -> None:
        """Has no effect."""

    def create_inference_session(self) -> None:
        """Has no effect."""

    def set_execution_providers(self, execution_providers: Providers = None) -> None:
        warn_about_providers(execution_providers)

    def collect_data(self, data_reader: CalibrationDataReader) -> None:
        """Adds the statistics of the reader's samples to those of earlier calls."""
        merged_path = self.ranges_path.with_name("merged")
        self.ranges = _commands.calibrate(
            self.model_path,
            merged_path,
            calib=get_samples(data_reader),
            ranges=[] if self.ranges is None else [self.ranges_path],
            **self.options,
        ).ranges
        merged_path.replace(self.ranges_path)

    def compute_data(self) -> TensorsData:
        import numpy as np

        if self.ranges is None:
            raise UsageError("there are no statistics; call collect_data before compute_data")
        graph = load_model(self.model_path, weights=False).graph
        names = find_operator_tensors(graph, self.op_types_to_calibrate)
        ranges = {
            name: [min(low, -high), max(-low, high)] if self.symmetric else [low, high]
            for name, (low, high) in self.ranges.items()
            if name in names
        }
        # ONNX Runtime's min-max bounds have shape [1], and its other bounds are scalars.
        shape = (1,) if self.method is CalibrationMethod.MinMax else ()
        data = {
            name: tuple(np.full(shape, bound, np.float32) for bound in bounds)
            for name, bounds in ranges.items()
        }
        statistics = Statistics(
            base64.b64encode(self.ranges_path.read_bytes()).decode(),
            self.options,
            {name: get_bounds(bounds) for name, bounds in data.items()},
        )
        return TensorsData(self.method, data, statistics)


class MinMaxCalibrater(CalibraterBase):
    method = CalibrationMethod.MinMax


class EntropyCalibrater(CalibraterBase):
    method = CalibrationMethod.Entropy


class PercentileCalibrater(CalibraterBase):
    method = CalibrationMethod.Percentile


class DistributionCalibrater(CalibraterBase):
    method = CalibrationMethod.Distribution


CALIBRATORS = {
    calibrator.method.name: calibrator
    for calibrator in (
        MinMaxCalibrater,
        EntropyCalibrater,
        PercentileCalibrater,
        DistributionCalibrater,
    )
}


def create_calibrator(
    model: Model,
    op_types_to_calibrate: Names = None,
    augmented_model_path: File = "augmented_model.onnx",
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    use_external_data_format: bool = False,
    providers: Providers = None,
    extra_options: Mapping[str, Any] | None = None,
) -> CalibraterBase:
    warn_about_providers(providers)
    options = {"symmetric": calibrate_method.name == "Percentile", **(extra_options or {})}
    return CALIBRATORS[calibrate_method.name](model, op_types_to_calibrate, **options)
