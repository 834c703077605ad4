qcc_module(execute qcc_backend qcc_dataset qcc_engine)
