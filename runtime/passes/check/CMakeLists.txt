qcc_module(check qcc_evaluate qcc_task_metric)
