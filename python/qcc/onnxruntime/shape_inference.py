import copy

from qcc._errors import UsageError
from qcc._flags import File
from qcc._spool import Model
from qcc.onnxruntime.quant_utils import load_model


def quant_pre_process(
    input_model: "Model | None" = None,
    output_model_path: File | None = None,
    skip_optimization: bool = False,
    skip_onnx_shape: bool = False,
    skip_symbolic_shape: bool = False,
    auto_merge: bool = False,
    int_max: int = 2**31 - 1,
    guess_output_rank: bool = False,
    verbose: int = 0,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = False,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    *,
    input_model_path: File | None = None,
) -> None:
    """Saves the model unchanged, because qcc preprocesses every model when it quantizes it.

    The arguments that control shape inference and optimization have no effect.
    """
    import onnx

    source = input_model_path if input_model is None else input_model
    if source is None or output_model_path is None:
        raise UsageError("quant_pre_process needs input_model and output_model_path")
    model = load_model(source)
    # Saving with external data removes the weights from the ModelProto.
    if model is source and save_as_external_data:
        model = copy.deepcopy(model)
    onnx.save(
        model,
        output_model_path,
        save_as_external_data=save_as_external_data,
        all_tensors_to_one_file=all_tensors_to_one_file,
        location=external_data_location,
        size_threshold=external_data_size_threshold,
    )
