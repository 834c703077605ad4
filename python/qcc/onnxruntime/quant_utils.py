from enum import Enum
from typing import TYPE_CHECKING, TypeVar

from qcc._flags import File
from qcc._spool import Model
from qcc.onnxruntime._tensors_data import write_calibration_table as write_calibration_table

if TYPE_CHECKING:
    import onnx

EnumT = TypeVar("EnumT", bound=Enum)


class NamedEnum(Enum):
    """An enumeration that argparse can parse and list by member name."""

    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls: type[EnumT], name: str) -> EnumT:
        if name not in cls.__members__:
            raise ValueError(f"{cls.__name__} has no {name}")
        return cls[name]


class QuantType(NamedEnum):
    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6

    @property
    def tensor_type(self) -> int:
        """The `TensorProto` data type."""
        import onnx

        return int(onnx.TensorProto.DataType.Value(self.name.removeprefix("Q").upper()))


class QuantizationMode(NamedEnum):
    IntegerOps = 0
    QLinearOps = 1


class QuantFormat(NamedEnum):
    QOperator = 0
    QDQ = 1


# By name, so that the members of ONNX Runtime's own enumerations work too.
TYPE_NAMES = {
    "QInt8": "s8",
    "QUInt8": "u8",
    "QFLOAT8E4M3FN": "f8e4m3",
    "QInt16": "s16",
    "QUInt16": "u16",
    "QInt4": "s4",
    "QUInt4": "u4",
}


def load_model(model: Model, weights: bool = True) -> "onnx.ModelProto":
    import onnx

    if isinstance(model, onnx.ModelProto):
        return model
    return onnx.load(model, load_external_data=weights)


def load_model_with_shape_infer(model_path: File) -> "onnx.ModelProto":
    """Loads the model without shape inference, which qcc does itself."""
    return load_model(model_path)
