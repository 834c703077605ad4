qcc_module(evaluate qcc_execute)
