qcc_module(canonicalize qcc_check)
