qcc_module(quant qcc_tensor)
