qcc_module(calibrate qcc_execute)
