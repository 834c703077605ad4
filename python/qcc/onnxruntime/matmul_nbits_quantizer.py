"""Weights in blocks of 2, 4 or 8 bits."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from qcc import _commands
from qcc._errors import UsageError
from qcc._flags import File
from qcc._results import Result
from qcc._spool import Model
from qcc.onnxruntime._rule_text import add_rules, format_tune_rule, merge_options
from qcc.onnxruntime._selection import Names, select_nodes
from qcc.onnxruntime.calibrate import CalibrationDataReader, get_samples
from qcc.onnxruntime.quant_utils import QuantFormat, load_model

if TYPE_CHECKING:
    import onnx

Axes = Iterable[tuple[str, int]] | Mapping[str, int] | None
BLOCK_AXES = {"MatMul": 0, "Gather": 1}
# For each key of `customized_weight_config`, the option and a function that converts the value.
CUSTOMIZED_OPTIONS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "bits": ("bits", int),
    "group_size": ("block_size", int),
    "scheme": ("symmetric", lambda scheme: scheme == "sym"),
}


class WeightOnlyQuantConfig:
    algorithm: ClassVar[str]
    quant_format: QuantFormat
    op_types_to_quantize: Names


@dataclass
class DefaultWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    algorithm = "DEFAULT"
    block_size: int = 128
    is_symmetric: bool = False
    accuracy_level: int | None = None
    quant_format: QuantFormat = QuantFormat.QOperator
    op_types_to_quantize: Names = None
    quant_axes: Axes = None
    bits: int = 4
    channel_wised_quantize: bool = False


@dataclass
class RTNWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    algorithm = "RTN"
    ratios: Mapping[str, float] | None = None
    quant_format: QuantFormat = QuantFormat.QOperator
    op_types_to_quantize: Names = None
    customized_weight_config: Mapping[str, Mapping[str, Any]] | None = None


class KQuantWeightOnlyQuantConfig(RTNWeightOnlyQuantConfig):
    """Selects qcc's search for the scale and zero point of each block."""

    algorithm = "k_quant"


@dataclass
class HQQWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    """Selects qcc's search for the scale and zero point of each block."""

    algorithm = "HQQ"
    block_size: int = 128
    bits: int = 4
    axis: int = 1
    quant_format: QuantFormat = QuantFormat.QOperator
    op_types_to_quantize: Names = None
    quant_axes: Axes = None


@dataclass
class GPTQWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    """Selects qcc's GPTQ, which ignores the fields from `percdamp` to `perchannel`."""

    algorithm = "GPTQ"
    calibration_data_reader: CalibrationDataReader | None = None
    percdamp: float = 0.01
    block_size: int = 128
    actorder: bool = False
    mse: bool = False
    perchannel: bool = True
    quant_format: QuantFormat = QuantFormat.QOperator
    op_types_to_quantize: Names = None


def check_config(config: WeightOnlyQuantConfig) -> None:
    """`config` may be ONNX Runtime's own, so this and the functions below test its attributes."""
    if getattr(config, "channel_wised_quantize", False):
        raise UsageError(
            "qcc does not support channel_wised_quantize: its blocks have a fixed size"
        )
    axes = dict(getattr(config, "quant_axes", None) or ())
    if not axes.items() <= BLOCK_AXES.items() or getattr(config, "axis", 1) != 1:
        raise UsageError(f"qcc does not support blocks on axes other than {BLOCK_AXES}")
    if set((getattr(config, "ratios", None) or {}).values()) - {1}:
        raise UsageError(
            "qcc does not support ratios; KQuantWeightOnlyQuantConfig() searches for the best "
            "range of each block"
        )


def get_algorithm_options(config: Any, defaults: DefaultWeightOnlyQuantConfig) -> dict[str, Any]:
    """`defaults` has the quantizer's own arguments, of which each algorithm reads some."""
    blocks = config if config.algorithm == "DEFAULT" else defaults
    options = {
        "bits": blocks.bits,
        "block_size": blocks.block_size,
        "symmetric": bool(blocks.is_symmetric),
        "define": {"accuracy_level": blocks.accuracy_level or 0},
    }
    match config.algorithm:
        case "DEFAULT" | "RTN":
            # Match ONNX Runtime's weights. A scale search is better only on average.
            return options | {"plain": True}
        case "k_quant":
            return options
        case "HQQ":
            return options | {
                "bits": config.bits,
                "block_size": config.block_size,
                "symmetric": False,
            }
        case "GPTQ" if config.calibration_data_reader is not None:
            return options | {"calib": get_samples(config.calibration_data_reader)}
        case "GPTQ":
            raise UsageError("GPTQWeightOnlyQuantConfig needs a calibration_data_reader")
    raise UsageError(f"qcc does not support the algorithm {config.algorithm!r}")


def format_customized_rules(config: WeightOnlyQuantConfig) -> Iterator[str]:
    nodes_by_settings = defaultdict(list)
    for node, entries in (getattr(config, "customized_weight_config", None) or {}).items():
        settings = tuple(
            (option, convert(entries[key]))
            for key, (option, convert) in CUSTOMIZED_OPTIONS.items()
            if key in entries
        )
        if settings:
            nodes_by_settings[settings].append(node)
    for index, (settings, nodes) in enumerate(nodes_by_settings.items()):
        yield format_tune_rule(f"_customized_{index}", ["MatMul", "Gemm"], nodes, dict(settings))


class QuantizedModel:
    """The result stays in a temporary directory, so saving it does not load the weights."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="qcc-"), "model.onnx")
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)

    @cached_property
    def model(self) -> "onnx.ModelProto":
        return load_model(self.path)

    def save_model_to_file(self, output_path: File, use_external_data_format: bool = False) -> None:
        import onnx

        from qcc import _protos

        data, new_data = Path(f"{self.path}.data"), Path(f"{output_path}.data")
        if not use_external_data_format:
            onnx.save(self.model, output_path)
        elif "model" in vars(self):  # the caller may have changed it
            copy = onnx.ModelProto()
            with new_data.open("wb") as file:
                _protos.copy_without_weights(self.model, copy, file)
            onnx.save(copy, output_path)
        else:
            model = load_model(self.path, weights=False)
            for tensor in _protos.walk_tensors(model):
                for entry in tensor.external_data:
                    if entry.key == "location":
                        entry.value = new_data.name
            if data.exists():
                shutil.copyfile(data, new_data)
            onnx.save(model, output_path)


class MatMulNBitsQuantizer:
    """After `process`, `model` is the result. It also takes the keywords of `qcc.quantize`."""

    model: QuantizedModel

    def __init__(
        self,
        model: Model,
        bits: int = 4,
        block_size: int = 128,
        is_symmetric: bool = False,
        accuracy_level: int | None = None,
        nodes_to_exclude: Names = None,
        nodes_to_include: Names = None,
        quant_format: QuantFormat = QuantFormat.QOperator,
        op_types_to_quantize: Names = None,
        quant_axes: Axes = None,
        channel_wised_quantize: bool = False,
        algo_config: WeightOnlyQuantConfig | None = None,
        **qcc_options: Any,
    ) -> None:
        defaults = DefaultWeightOnlyQuantConfig(
            block_size,
            is_symmetric,
            accuracy_level,
            quant_format,
            op_types_to_quantize,
            quant_axes,
            bits,
            channel_wised_quantize,
        )
        config = algo_config or defaults
        check_config(config)
        operators = config.op_types_to_quantize or ["MatMul"]
        self.source = model
        self.rules = list(format_customized_rules(config))
        self.options = merge_options(
            {
                "mode": "weights",
                "external_data": True,
                "define": {
                    "standard_ops": config.quant_format.name == "QDQ",
                    "head_bits": 8,
                    "f16_block_scales": False,
                },
            },
            get_algorithm_options(config, defaults),
            {} if qcc_options.get("calib") is None else {"plain": False},
            select_nodes(model, operators, extra_nodes=nodes_to_include, excluded=nodes_to_exclude),
            qcc_options,
        )

    def write_model(self, path: File) -> Result:
        with add_rules(self.options, self.rules) as flags:
            return _commands.quantize(self.source, path, **flags)

    def process(self) -> None:
        model = QuantizedModel()
        self.write_model(model.path)
        self.model = model
