qcc_module(pipeline qcc_solve qcc_measure qcc_guard qcc_onnx)
