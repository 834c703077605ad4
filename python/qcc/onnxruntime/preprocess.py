"""`python -m qcc.onnxruntime.preprocess --input MODEL --output MODEL`"""

import argparse

from qcc.onnxruntime.shape_inference import quant_pre_process

__all__ = ["quant_pre_process"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Saves the model unchanged, because qcc preprocesses it when it quantizes.",
        epilog="The flags that control shape inference and optimization have no effect.",
    )
    parser.add_argument("--input", required=True, dest="input_model")
    parser.add_argument("--output", required=True, dest="output_model_path")
    parser.add_argument("--save_as_external_data", action="store_true")
    parser.add_argument("--all_tensors_to_one_file", action="store_true")
    parser.add_argument("--external_data_location")
    parser.add_argument("--external_data_size_threshold", type=int, default=1024)
    quant_pre_process(**vars(parser.parse_known_args()[0]))


if __name__ == "__main__":
    main()
